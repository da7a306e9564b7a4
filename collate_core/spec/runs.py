"""Consecutive rows or steps, which one read or write can serve."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def consecutive_runs(numbers: np.ndarray) -> Iterator[tuple[int, int]]:
    """Where each run starts and stops: 4, 5, 9 gives (0, 2) and (2, 3)."""
    return pairwise([0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)])


def starts_of_equal(numbers: np.ndarray) -> np.ndarray:
    """Where each run of equal numbers starts: 4, 4, 9 gives 0 and 2."""
    starts = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], starts[1:])
    return np.flatnonzero(starts)


def bounds_of(counts: np.ndarray) -> np.ndarray:
    """Counts 2, 3 give 0, 2, 5."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def spread(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Every number of some ranges: 2 from 4 and 1 from 9 are 4, 5, 9."""
    bounds = bounds_of(counts)
    numbers = np.repeat(firsts - bounds[:-1], counts)
    numbers += np.arange(bounds[-1])
    return numbers
