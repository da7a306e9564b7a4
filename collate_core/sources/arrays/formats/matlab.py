"""MATLAB files up to version 7, which are loaded whole. Those of 7.3 are HDF5."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.io import loadmat

from collate_core.sources.arrays.stored import Archive, Stored


def _entries(name: str, value: object) -> Iterator[tuple[str, Stored]]:
    """The fields of a struct are keyed as in `run/speed`."""
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _entries(f"{name}/{field}", value[field].item())
    elif isinstance(value, np.ndarray):
        # MATLAB has no scalars, so a 1 x 1 setting must not count among the arrays that could be meant.
        yield name, Stored(value.shape, value.dtype, value, coordinate=value.size == 1)


def _arrays(variables: dict[str, object]) -> dict[str, Stored]:
    return {key: entry for name, value in variables.items() if name[0] != "_" for key, entry in _entries(name, value)}


def open_archive(path: str) -> Archive:
    with open(path, "rb") as file, warnings.catch_warnings(record=True, action="always") as warned:
        # Without mat_dtype, a double that holds small whole numbers would come as the bytes that it is stored in.
        variables = loadmat(file, mat_dtype=True)
        # But it drops imaginary parts, with no more than a warning.
        stored = _arrays(loadmat(file)) if warned else {}
    return _arrays(variables) | {key: array for key, array in stored.items() if array.dtype.kind == "c"}
