"""Reads any rising rows of an array, through a reader of consecutive ones."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

_GAP_BYTES = 1 << 14  # a shorter gap is quicker to read than to pass over
_SCRATCH_BYTES = 1 << 20


def read_rows(read: Callable[[int, np.ndarray], None], rows: np.ndarray | range, out: np.ndarray) -> None:
    if isinstance(rows, range):
        read(rows.start, out)
        return
    for start, stop in _stretches(rows, out[0].nbytes):
        first, own = int(rows[start]), rows[start:stop]
        if own[-1] + 1 - first == len(own) and (np.diff(own) == 1).all():
            read(first, out[start:stop])
        else:
            read(first, stretch := np.empty((own[-1] + 1 - first, *out.shape[1:]), out.dtype))
            np.take(stretch, own - first, axis=0, out=out[start:stop], mode="clip")


def _stretches(rows: np.ndarray, row_bytes: int) -> Iterator[tuple[int, int]]:
    far, most = np.flatnonzero(np.diff(rows) > 1 + _GAP_BYTES // row_bytes) + 1, max(1, _SCRATCH_BYTES // row_bytes)
    for start, end in pairwise([0, *far.tolist(), len(rows)]):
        while start < end:
            stop = start + int(rows[start:end].searchsorted(rows[start] + most))
            yield start, stop
            start = stop
