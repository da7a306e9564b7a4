#!/usr/bin/env python3
"""Scale each series of a stacked table by its own mean and std, and cut windows, with Polars.

    series.py polars FOLDER OUT

The table is parsed once, and sorted only if its series are not already grouped. A hole stops the job.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import save_file

WINDOW = 16

if __name__ == "__main__":
    (path,), out = Path(sys.argv[2]).iterdir(), Path(sys.argv[3])
    out.mkdir(parents=True, exist_ok=True)
    table = pl.read_csv(path, schema={"unique_id": pl.String, "ds": pl.Date, "y": pl.Float64})
    runs = table["unique_id"].rle().struct.unnest()
    if runs["value"].n_unique() < len(runs):
        table = table.sort("unique_id", "ds")
        runs = table["unique_id"].rle().struct.unnest()
    lengths = runs["len"].to_numpy().astype(np.int64)
    starts, y = lengths.cumsum() - lengths, table["y"].to_numpy()
    steps = np.diff(table["ds"].to_physical().to_numpy())
    steps[starts[1:] - 1] = 1
    assert (steps == 1).all(), "a series has a hole, or is out of order"
    mean = np.add.reduceat(y, starts) / lengths
    centred = y - mean.repeat(lengths)
    std = np.sqrt(np.add.reduceat(centred * centred, starts) / lengths)
    centred /= std.repeat(lengths)
    counts = lengths // WINDOW
    sequence = np.arange(len(counts)).repeat(counts)
    start = (np.arange(len(sequence)) - (counts.cumsum() - counts)[sequence]) * WINDOW
    x = np.lib.stride_tricks.sliding_window_view(centred.astype(np.float32), WINDOW)[starts[sequence] + start]
    save_file({"x": x[..., None], "sequence": sequence, "start": start}, out / "0.safetensors")
    save_file({"mean": mean, "std": std}, out / "statistics.safetensors")
    print(len(x), "windows")
