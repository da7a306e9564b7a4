"""LitData on a local folder of uncompressed chunks."""

import os

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import numpy as np
import torch
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache
from reader_harness import main, shards


def write(samples, folder):
    cache = Cache(str(folder / "chunks"), chunk_size=len(shards(samples)[0]))
    for number, sample in enumerate(samples):
        cache[number] = torch.from_numpy(np.array(sample))
    cache.done()
    cache.merge()


def make_loader(folder, batch_size, options):
    return StreamingDataLoader(StreamingDataset(str(folder / "chunks"), shuffle=True), batch_size=batch_size, **options)


if __name__ == "__main__":
    main(write, make_loader)
