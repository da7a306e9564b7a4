"""Consecutive rows or steps, which one read or write can serve."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def consecutive_runs(numbers: np.ndarray) -> Iterator[tuple[int, int]]:
    """Where each run starts and stops: 4, 5, 9 gives (0, 2) and (2, 3)."""
    return pairwise([0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)])


def starts_of_equal(numbers: np.ndarray) -> np.ndarray:
    """Where each run of equal numbers starts: 4, 4, 9 gives 0 and 2. None may be negative."""
    return np.flatnonzero(np.diff(numbers, prepend=-1))


def bounds_of(counts: np.ndarray) -> np.ndarray:
    """Counts 2, 3 give 0, 2, 5."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def spread(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Every number of some ranges: 2 from 4 and 1 from 9 are 4, 5, 9."""
    bounds = bounds_of(counts)
    return np.arange(bounds[-1]) + np.repeat(firsts - bounds[:-1], counts)
