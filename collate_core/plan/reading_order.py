"""The order in which sequences are read. A list may name the ranges of a file in any order, but a compressed file can
only be entered at a few places: so within each split, the ranges of one file are read together, from front to back.
"""

import numpy as np

from collate_core.plan.rows import Rows
from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing


def reading_order(samples: Samples, listing: Listing) -> np.ndarray:
    """Positions in the arrays of `samples`. Files keep the order in which they first appear."""
    sources = listing.sources(next(iter(listing.streams)), samples.line.tolist())
    numbers: dict[tuple[str, str | None], int] = {}
    files = [numbers.setdefault((source.file.path, source.file.key), len(numbers)) for source in sources]
    return np.lexsort(np.array([samples.begin, [source.index or 0 for source in sources], files, samples.split]))


class RowsInReadingOrder(Rows):
    """The same rows, with the samples numbered as they are read."""

    def __init__(self, rows: Rows, order: np.ndarray) -> None:
        super().__init__(rows.samples.reordered(order), rows.multiple)
        self._rows, self._order, self._places = rows, order, np.argsort(order)

    def of(self, samples: np.ndarray) -> np.ndarray:
        return self._rows.of(_renumbered(samples, self.samples, self._rows.samples, self._order))

    def holding(self, rows: np.ndarray) -> np.ndarray:
        return _renumbered(self._rows.holding(rows), self._rows.samples, self.samples, self._places)


def in_reading_order(rows: Rows, listing: Listing) -> Rows:
    order = reading_order(rows.samples, listing)
    return rows if (np.diff(order) > 0).all() else RowsInReadingOrder(rows, order)


def _renumbered(samples: np.ndarray, old: Samples, new: Samples, new_owners: np.ndarray) -> np.ndarray:
    owners = np.searchsorted(old.bounds, samples, "right") - 1
    return new.bounds[new_owners[owners]] + samples - old.bounds[owners]
