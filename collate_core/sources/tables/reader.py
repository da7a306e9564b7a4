"""Steps from a table that can only be entered at its cuts."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from collate_core.spec import pulse
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import Source


class TableReader:
    """`part(n)` yields the rows from the n-th cut to the next, as arrays of (rows, values)."""

    def __init__(self, source: Source, part: Callable[[int], Iterator[np.ndarray]]) -> None:
        self._source, self._part = source, part
        self._firsts = [0, *(source.cuts or ())]
        self._number = -1  # of the part that `_batches` comes from
        self._batches: Iterator[np.ndarray] = iter(())
        self._first, self._held = 0, np.empty(0)

    def read(self, start: int, out: np.ndarray) -> None:
        rows = out.reshape(len(out), -1) if len(out) else out
        while len(rows):
            self._reach(start)
            held = self._held[start - self._first :][: len(rows)]
            rows[: len(held)] = held
            rows, start = rows[len(held) :], start + len(held)

    def _reach(self, step: int) -> None:
        number = bisect_right(self._firsts, step) - 1
        if number != self._number or step < self._first:
            self._number, self._first, self._held = number, self._firsts[number], np.empty(0)
            self._batches = self._part(number)
        while step >= self._first + len(self._held):
            pulse.beat()
            if (batch := next(self._batches, None)) is None:
                raise DataError(f"{self._source.file} ends before step {step:,} of {self._source.steps:,}", SKIP_HINT)
            self._first, self._held = self._first + len(self._held), batch

    def close(self) -> None:
        self._number, self._batches, self._held = -1, iter(()), np.empty(0)
