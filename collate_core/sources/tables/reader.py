"""Steps from a table that can only be entered at its cuts."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import Source
from collate_core.system import pulse


class TableReader:
    """`part(n)` yields the rows from the n-th cut to the next, as arrays of (rows, values)."""

    def __init__(self, source: Source, part: Callable[[int], Iterator[np.ndarray]]) -> None:
        self._source, self._part = source, part
        self._firsts = [0, *(source.cuts or ())]
        self._number = -1  # of the part that `_batches` comes from
        self._batches: Iterator[np.ndarray] = iter(())
        self._next = 0  # the step that `_batches` gives next
        self._held: deque[tuple[int, np.ndarray]] = deque(maxlen=2)  # two batches, for ranges that overlap

    def read(self, start: int, out: np.ndarray) -> None:
        rows = out.reshape(len(out), -1) if len(out) else out
        while len(rows):
            held = self._rows_from(start)[: len(rows)]
            rows[: len(held)] = held
            rows, start = rows[len(held) :], start + len(held)

    def _rows_from(self, step: int) -> np.ndarray:
        for first, batch in self._held:
            if first <= step < first + len(batch):
                return batch[step - first :]
        number = bisect_right(self._firsts, step) - 1
        if number != self._number or step < self._next:
            self._number, self._next, self._batches = number, self._firsts[number], self._part(number)
        for batch in self._batches:
            pulse.beat()
            self._held.append((first := self._next, batch))
            self._next += len(batch)
            if step < self._next:
                return batch[step - first :]
        raise DataError(f"{self._source.file} ends before step {step:,} of {self._source.steps:,}", SKIP_HINT)

    def close(self) -> None:
        self._number, self._batches = -1, iter(())
        self._held.clear()
