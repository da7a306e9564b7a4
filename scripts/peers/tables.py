#!/usr/bin/env python3
"""Fit and pack a folder of CSV files with a data-frame library, written with care.

    tables.py {polars,pyarrow,pandas} FOLDER OUT

Each file is parsed once, on all cores, without its date column, and kept in memory: float64 statistics a column, then
windows of 16 rows as float16.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WINDOW = 16
CORES = len(os.sched_getaffinity(0))


def numeric_names(path):
    with open(path) as file:
        return file.readline().strip().split(",")[1:]


def read_polars(path):
    import polars

    names = numeric_names(path)
    return polars.read_csv(path, columns=names, schema_overrides=dict.fromkeys(names, polars.Float64)).to_numpy()


def read_pyarrow(path):
    import pyarrow
    from pyarrow import csv

    pyarrow.set_cpu_count(CORES)
    names = numeric_names(path)
    options = csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pyarrow.float64()))
    return np.stack([column.to_numpy() for column in csv.read_csv(path, convert_options=options).columns]).T


def read_pandas(path):
    import pandas

    return pandas.read_csv(path, usecols=numeric_names(path), dtype="float64", engine="pyarrow").to_numpy()


if __name__ == "__main__":
    read, folder, out = globals()[f"read_{sys.argv[1]}"], Path(sys.argv[2]), Path(sys.argv[3])
    out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(CORES) as pool:
        tables = list(pool.map(read, sorted(folder.iterdir())))
        count = sum(map(len, tables))
        mean = sum(table.sum(0) for table in tables) / count
        std = np.sqrt(sum(np.einsum("ij,ij->j", table, table) for table in tables) / count - mean**2)

        def convert(rows):
            return ((rows - mean) / std).astype(np.float32).astype(np.float16, order="C")

        whole = [table[: len(table) // WINDOW * WINDOW] for table in tables]
        blocks = [table[start : start + 16384] for table in whole for start in range(0, len(table), 16384)]
        windows = np.concatenate(list(pool.map(convert, blocks))).reshape(-1, WINDOW, len(mean))
    save_file({"x": windows}, out / "0.safetensors")
    print(len(windows), "windows")
