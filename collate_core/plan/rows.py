"""Which sample goes in which row. Rows are numbered through all groups, one group after another."""

from functools import cached_property

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.spec.options import PackOptions
from collate_core.spec.runs import bounds_of, spread

NO_ROW = -1


class Rows:
    def __init__(self, samples: Samples, multiple: int = 1, seed: int | None = None) -> None:
        """Each group keeps a multiple of `multiple` rows. With a seed, each is shuffled first."""
        self.samples, self.multiple, self._seed = samples, multiple, seed
        self.counts = np.diff(samples.group_bounds) // multiple * multiple

    @cached_property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.counts)

    def within(self, group: int) -> range:
        return range(*self.bounds[group : group + 2])

    @cached_property
    def _shuffled(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample at each place, and the place of each sample."""
        total = int(self.samples.bounds[-1])
        numbers: np.ndarray = np.arange(total, dtype=np.int32 if total < 2**31 else np.int64)
        order, places, bounds = numbers.copy(), np.empty_like(numbers), self.samples.group_bounds
        for group, (name, *_) in enumerate(self.samples.groups):
            # RandomState, unlike Generator, promises the same stream in every NumPy release.
            np.random.RandomState([self._seed or 0, *name.encode()]).shuffle(order[bounds[group] : bounds[group + 1]])
        places[order] = numbers
        return order, places

    def of(self, samples: np.ndarray) -> np.ndarray:
        """Each sample's row, or NO_ROW if it is dropped."""
        places = samples if self._seed is None else self._shuffled[1][samples].astype(np.int64)
        group = np.searchsorted(self.samples.group_bounds, places, "right") - 1
        within = places - self.samples.group_bounds[group]
        return np.where(within < self.counts[group], self.bounds[group] + within, NO_ROW)

    def holding(self, rows: np.ndarray) -> np.ndarray:
        """The sample in each row."""
        group = np.searchsorted(self.bounds, rows, "right") - 1
        places = rows - self.bounds[group] + self.samples.group_bounds[group]
        return places if self._seed is None else self._shuffled[0][places].astype(np.int64)


def as_packed(samples: Samples, options: PackOptions) -> Rows:
    return Rows(samples, options.batch_size if options.drop_last else 1, options.seed if options.shuffle else None)


class SurvivingRows(Rows):
    """The rows that are left, in their order, when some sequences are taken out of rows that are already written."""

    def __init__(self, written: Rows, lines: list[int]) -> None:
        super().__init__(written.samples, written.multiple)
        lost = np.flatnonzero(np.isin(self.samples.line, lines))
        gone = np.sort(written.of(spread(self.samples.bounds[lost], self.samples.count[lost])))
        gone = gone[gone != NO_ROW]
        self._written, self._survivors_before = written, gone - np.arange(len(gone))
        self._closed_bounds = written.bounds - np.searchsorted(gone, written.bounds)
        self.counts = np.diff(self._closed_bounds) // self.multiple * self.multiple

    def written_at(self, rows: np.ndarray) -> np.ndarray:
        group = np.searchsorted(self.bounds, rows, "right") - 1
        closed = rows - self.bounds[group] + self._closed_bounds[group]
        return closed + np.searchsorted(self._survivors_before, closed, "right")

    def holding(self, rows: np.ndarray) -> np.ndarray:
        return self._written.holding(self.written_at(rows))
