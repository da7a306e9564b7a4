"""A table's values as plain rows in a temporary file, so that its text is parsed only once."""

import tempfile
from bisect import bisect_right
from itertools import accumulate

import numpy as np

from collate_core.spec.sequences import Shelf, Spooled
from collate_core.system.descriptors import as_bytes, grow, read_exactly, write_exactly


class OwnShelf:
    """For a table that cannot be read in any other way, so it has no limit but the disk. One thread fills it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.descriptor, self._size = self._file.fileno(), 0

    def reserve(self, size: int) -> int:
        offset, self._size = self._size, self._size + size
        grow(self.descriptor, offset, size)
        return offset

    def __del__(self) -> None:
        self._file.close()


def shelve(shelf: Shelf | None, values: np.ndarray) -> int | None:
    """Where they went, if there was room."""
    if shelf is None or not values.size or (offset := shelf.reserve(values.nbytes)) is None:
        return None
    write_exactly(shelf.descriptor, as_bytes(values), offset)
    return offset


def spooled(shelf: Shelf | None, dtype: str, offsets: list[int | None], rows: list[int]) -> Spooled | None:
    if shelf is None or None in offsets:
        return None
    return Spooled(shelf.descriptor, dtype, [offset or 0 for offset in offsets], [0, *accumulate(rows)])


def rearranged(shelf: Shelf, spool: Spooled, width: int, rows: np.ndarray) -> Spooled | None:
    """These rows, in this order."""
    row = np.dtype(f"V{width * np.dtype(spool.dtype).itemsize}")
    if (offset := shelf.reserve(len(rows) * row.itemsize)) is None:
        return None
    places, reader = np.empty_like(rows), SpoolReader(spool)
    places[rows] = np.arange(len(rows))
    with open(shelf.descriptor, "r+b", closefd=False) as file:
        target = np.memmap(file, row, "r+", offset, len(rows))
    for start, stop in zip(spool.bounds, spool.bounds[1:], strict=False):
        reader.read(start, values := np.empty((stop - start, width), spool.dtype))
        target[places[start:stop]] = values.view(row)[:, 0]
    return Spooled(shelf.descriptor, spool.dtype, [offset], [0, len(rows)])


class SpoolReader:
    def __init__(self, spool: Spooled, shelf: Shelf | None = None) -> None:
        self._spool, self._shelf = spool, shelf  # which is held, to keep its file open

    def read(self, start: int, out: np.ndarray) -> None:
        spool = self._spool
        rest = values = out if out.dtype == spool.dtype else np.empty(out.shape, spool.dtype)
        while len(rest):
            part = bisect_right(spool.bounds, start) - 1
            piece, rest = np.split(rest, [spool.bounds[part + 1] - start])
            offset = spool.offsets[part] + (start - spool.bounds[part]) * piece[0].nbytes
            read_exactly(spool.descriptor, as_bytes(piece), offset)
            start += len(piece)
        if values is not out:
            out[...] = values

    def close(self) -> None:
        self._shelf = None
