"""Consecutive rows or steps, which one read or write can serve."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def consecutive_runs(numbers: np.ndarray) -> Iterator[tuple[int, int]]:
    """Where each run starts and stops: 4, 5, 9 gives (0, 2) and (2, 3)."""
    return pairwise([0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)])
