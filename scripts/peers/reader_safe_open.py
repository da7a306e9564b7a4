"""Plain `safe_open` under a DataLoader: one handle a shard, kept open, and one slice a sample."""

import numpy as np
from reader_harness import main, shards
from safetensors import safe_open
from safetensors.numpy import save_file
from torch.utils.data import DataLoader, Dataset


def write(samples, folder):
    for number, part in enumerate(shards(samples)):
        save_file({"x": np.array(part)}, folder / f"{number:05}.safetensors")


class Slices(Dataset):
    def __init__(self, folder):
        self.files = [safe_open(path, "pt") for path in sorted(folder.glob("*.safetensors"))]
        slices = [file.get_slice("x") for file in self.files]
        self.places = [(rows, row) for rows in slices for row in range(rows.get_shape()[0])]

    def __len__(self):
        return len(self.places)

    def __getitem__(self, index):
        rows, row = self.places[index]
        return rows[row]


def make_loader(folder, batch_size, options):
    return DataLoader(Slices(folder), batch_size, shuffle=True, **options)


if __name__ == "__main__":
    main(write, make_loader)
