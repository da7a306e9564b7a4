"""The order in which sequences are read. A list may name the ranges of a file in any order, but a compressed file can
only be entered at a few places: so within each split, the ranges of one file are read together, from front to back.
"""

import numpy as np

from collate_core.plan.rows import Rows
from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing
from collate_core.spec.runs import starts_of_equal


def in_reading_order(rows: Rows, listing: Listing) -> Rows:
    """Files keep the order in which they appear."""
    samples, pieces = rows.samples, next(iter(listing.recordings.pieces.values()))
    piece = pieces.bounds[listing.lines.recording[samples.line]]
    source, row = pieces.source[piece], pieces.first[piece] + samples.begin
    starts = starts_of_equal(source)[::-1]
    appears = np.zeros(len(listing.recordings.sources), np.int32)
    appears[source[starts]] = starts
    file = appears[source]
    back = (file[1:] < file[:-1]) | ((file[1:] == file[:-1]) & (row[1:] < row[:-1]))
    if not (back & (np.diff(samples.group) == 0)).any():
        return rows
    return RowsInReadingOrder(rows, np.lexsort((row, file, samples.group)))


class RowsInReadingOrder(Rows):
    """The same rows, with the samples numbered as they are read."""

    def __init__(self, rows: Rows, order: np.ndarray) -> None:
        super().__init__(rows.samples.taken(order), rows.multiple)
        self._rows, self._order, self._places = rows, order, np.argsort(order)

    def of(self, samples: np.ndarray) -> np.ndarray:
        return self._rows.of(_renumbered(samples, self.samples, self._rows.samples, self._order))

    def holding(self, rows: np.ndarray) -> np.ndarray:
        return _renumbered(self._rows.holding(rows), self._rows.samples, self.samples, self._places)


def _renumbered(samples: np.ndarray, old: Samples, new: Samples, new_owners: np.ndarray) -> np.ndarray:
    owners = np.searchsorted(old.bounds, samples, "right") - 1
    return new.bounds[new_owners[owners]] + samples - old.bounds[owners]
