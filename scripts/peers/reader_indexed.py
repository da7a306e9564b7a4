"""The best that a hand-written script can do: one mapped safetensors file, indexed a whole batch at a time."""

import numpy as np
import torch
from reader_harness import main
from safetensors import safe_open
from safetensors.numpy import save_file
from torch.utils.data import DataLoader, Dataset


def write(samples, folder):
    save_file({"x": np.array(samples)}, folder / "all.safetensors")


class Rows(Dataset):
    def __init__(self, folder):
        self.rows = safe_open(folder / "all.safetensors", "pt").get_tensor("x")

    def __len__(self):
        return len(self.rows)

    def __getitems__(self, indices):
        if self.rows.dtype == torch.uint8:
            return [self.rows[index] for index in indices]  # views, which normalizing reads in place
        return self.rows.index_select(0, torch.from_numpy(np.array(indices)))


def make_loader(folder, batch_size, options):
    return DataLoader(Rows(folder), batch_size, shuffle=True, **options)


if __name__ == "__main__":
    main(write, make_loader)
