"""Finds exact quantiles in bounded memory, by histograms of ever narrower ranges.

A quantile lies between the values of two neighbouring ranks. Each pass counts the values in the range that holds both,
in bins that also keep their least and greatest value. Either both ranks are in one bin, which is the next range, or
they are the greatest of one bin and the least of the next. Bins divide the floats' bits evenly, not their values, so
that outliers cannot slow the search.
"""

from typing import NamedTuple

import numpy as np

from collate_core.spec.errors import CollateError
from collate_core.spec.moments import Moments

BINS = 1 << 16  # shared by the quantiles that are still sought
_FEWEST_BINS = 4  # for each


class Search(NamedTuple):
    """Each array is (quantiles, cells), where a cell is a thing that keeps its own statistics."""

    low: np.ndarray
    high: np.ndarray
    rank: np.ndarray  # of the lower value, among those from `low` to `high`
    weight: np.ndarray  # of the upper value
    sought: np.ndarray  # once false, `low` and `high` are the two values

    @classmethod
    def start(cls, moments: Moments, shares: tuple[float, ...]) -> "Search":
        place = np.maximum(moments.total - 1, 0) * np.array(shares)[:, None]
        low, high = (np.where(moments.total > 0, end, np.zeros_like(place)) for end in (moments.low, moments.high))
        return cls(low, high, place.astype(np.int64), place % 1, low < high)

    @property
    def bins(self) -> int:
        return max(_FEWEST_BINS, BINS // max(1, int(self.sought.sum())))

    def narrowed(self, histogram: "Histogram") -> "Search":
        count, least, greatest = (each.reshape(-1, self.bins) for each in histogram.arrays)
        passed, rank, row = count.cumsum(1), self.rank[self.sought], np.arange(len(count))
        if (passed[:, -1] < rank + 2).any():
            raise CollateError("the inputs changed while their quantiles were sought", "run the command again")
        lower, upper = ((passed <= rank[:, None] + step).sum(1) for step in (0, 1))
        found, together = Search(*(each.copy() for each in self)), lower == upper
        found.low[self.sought] = np.where(together, least[row, lower], greatest[row, lower])
        found.high[self.sought] = np.where(together, greatest[row, upper], least[row, upper])
        found.rank[self.sought] = rank - (passed - count)[row, lower]
        found.sought[self.sought] = together & (found.low < found.high)[self.sought]
        return found

    def quantiles(self) -> np.ndarray:
        """Interpolated from the nearer value, as NumPy does."""
        gap = self.high - self.low
        return np.where(self.weight < 0.5, self.low + gap * self.weight, self.high - gap * (1 - self.weight))


class Histogram:
    """The bins of one pass. They merge exactly, in any order."""

    def __init__(self, search: Search) -> None:
        self._search, size = search, int(search.sought.sum()) * search.bins
        self.arrays = np.zeros(size, np.int64), np.full(size, np.inf), np.full(size, -np.inf)
        self._first = (search.sought.cumsum().reshape(search.sought.shape) - 1) * search.bins
        self._origin = _ordered_bits(search.low)
        self._width = (_ordered_bits(search.high) - self._origin) // np.uint64(search.bins) + np.uint64(1)

    def add(self, values: np.ndarray, cell: np.ndarray) -> None:
        """Float64 values, NaN where missing, and the cell of each in an array that broadcasts over them."""
        search, cells = self._search, np.broadcast_to(cell, values.shape)
        for quantile, low in enumerate(np.where(search.sought, search.low, np.inf)):
            inside = (values >= low[cell]) & (values <= search.high[quantile][cell])
            kept, mine = values[inside], cells[inside]
            bins = (_ordered_bits(kept) - self._origin[quantile][mine]) // self._width[quantile][mine]
            self._count(self._first[quantile][mine] + bins.view(np.int64), 1, kept, kept)

    def packed(self) -> bytes:
        used = np.flatnonzero(self.arrays[0])
        return np.array([used, *(each[used] for each in self.arrays)], np.float64).tobytes()

    def merge(self, packed: bytes) -> None:
        bins, count, least, greatest = np.frombuffer(packed).reshape(4, -1)
        self._count(bins.astype(np.int64), count.astype(np.int64), least, greatest)

    def _count(self, bins: np.ndarray, *entries: np.ndarray | int) -> None:
        for merge, array, entry in zip((np.add, np.minimum, np.maximum), self.arrays, entries, strict=True):
            merge.at(array, bins, entry)


def _ordered_bits(values: np.ndarray) -> np.ndarray:
    """Integers whose differences, modulo 2**64, rise as the floats do. Both zeros are 0."""
    bits = values.view(np.int64)
    sign = bits >> 63
    return (((bits & np.iinfo(np.int64).max) ^ sign) - sign).view(np.uint64)
