"""WebDataset on local tar files of raw bytes, so that nothing is decoded."""

from functools import partial

import torch
import webdataset
from reader_harness import main, sample_form, shards
from torch.utils.data import DataLoader


def write(samples, folder):
    for number, part in enumerate(shards(samples)):
        with webdataset.TarWriter(str(folder / f"{number:05}.tar"), encoder=False) as tar:
            for row, sample in enumerate(part):
                tar.write({"__key__": f"{number}-{row}", "bin": sample.tobytes()})


def view(entry, shape, dtype):
    return torch.frombuffer(entry["bin"], dtype=getattr(torch, dtype)).view(shape)


def make_loader(folder, batch_size, options):
    paths = sorted(map(str, folder.glob("*.tar")))
    data = webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(4 * batch_size)
    return DataLoader(data.map(partial(view, **sample_form(folder))), batch_size, **options)


if __name__ == "__main__":
    main(write, make_loader)
