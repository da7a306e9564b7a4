"""Our own loader with its default settings, under the same clock as its peers. Needs collate_core."""

import json
import sys

from reader_harness import measure

from collate_core import open_pack


def batches(folder, batch_size):
    loader = open_pack(folder).loader(batch_size, shuffle=True)
    while True:
        for batch in loader:
            yield batch.x


if __name__ == "__main__":
    _, folder, batch_size, seconds, *_ = sys.argv[1:]
    print(json.dumps(measure(batches(folder, int(batch_size)), float(seconds)) | {"setting": {}}))
