"""A text table in blocks of whole rows, which can be counted and parsed apart from each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from collate_core.engines.cpu.loader import kernel
from collate_core.sources.delimited import QUOTE_HINT, open_text
from collate_core.sources.tables.arrow import as_texts, cut_text
from collate_core.sources.tables.inflating import TextFile
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown
from collate_core.system import pulse

BLOCK_BYTES = 1 << 21
_PAGE_BYTES, _TAIL_BYTES = 1 << 12, 1 << 16
_MARGIN = 128  # of line ends after the text, into which the kernels may look
_LF = ord("\n")
_SPACES = b" \t\r\n"
_POWERS = np.array([float(10**power) for power in range(23)])


class Dialect(NamedTuple):
    separator: str
    decimal: str
    width: int  # cells in a row
    missing: str | None = None  # the user's word for a missing value
    ragged: bool = False  # a row may end early
    blank: str | None = None  # a row of nothing but spaces and these is left out; with None, no row is
    ended: bool = False  # semicolons only end rows


@dataclass(frozen=True)
class Block:
    path: str
    offset: int
    data: np.ndarray
    size: int  # of its whole rows: the start of another may follow
    starts: np.ndarray  # of each cell, and of the one to come
    firsts: np.ndarray  # the first cell of each row that is not empty
    widths: np.ndarray
    empty: np.ndarray  # among all rows, which ones are

    @property
    def rows(self) -> int:
        return len(self.firsts)

    def place(self, row: int) -> str:
        """The row after the last is where the block ends."""
        return place(self.path, self.offset + (int(self.starts[self.firsts[row]]) if row < self.rows else self.size))

    def numbers(self, columns: np.ndarray, decimal: str) -> tuple[np.ndarray, int]:
        """And how many cells are neither plain decimals nor empty. Those are infinite."""
        values, table = np.empty((self.rows, len(columns))), self._table(columns, ord(decimal), _POWERS.ctypes.data)
        return values, kernel("number")(table.ctypes.data, self.rows, values.ctypes.data)

    def texts(self, rows: np.ndarray, columns: np.ndarray | int) -> pa.Array:
        """Without quotes, or the spaces around them."""
        rows, columns = (np.ascontiguousarray(each, np.int32) for each in np.broadcast_arrays(rows, columns))
        offsets, room, size = np.zeros(len(rows) + 1, np.int32), len(self.data), -1
        while size < 0:  # a cell may be asked for twice
            out, table = np.empty(room, np.uint8), self._table(columns, rows.ctypes.data, room)
            size, room = kernel("gather")(table.ctypes.data, out.ctypes.data, offsets.ctypes.data), 2 * room
        return cut_text(out[:size], offsets)

    def cells(self, row: int) -> list[str]:
        return as_texts(self.texts(np.array([row]), np.arange(self.widths[row])))

    def _table(self, columns: np.ndarray, *more: int) -> np.ndarray:
        addresses = (each.ctypes.data for each in (self.data, self.starts, self.firsts, self.widths, columns))
        return np.array([*addresses, len(columns), *more])


def place(path: str, offset: int) -> str:
    """The file and line of a byte. Lines are only counted for an error."""
    with open_text(path, "latin-1") as file:
        lengths = accumulate(map(len, iter(lambda: file.readline(limits.LINE_BYTES), "")))
        return f"{shown(path)} line {next((n for n, end in enumerate(lengths, 1) if end > offset), 1)}"


def data_end(file: TextFile, start: int, separator: str) -> int:
    """Where the last row with anything in it ends. Spreadsheets leave rows of bare separators below their data."""
    end = file.size
    while end > start:
        first = max(start, end - _PAGE_BYTES)
        if kept := file.read(first, end - first).rstrip(_SPACES + b"`\x1a" + separator.encode()):
            last = first + len(kept)
            return last + len(re.split(rb"[\r\n]", file.read(last, _TAIL_BYTES), maxsplit=1)[0])
        end = first
    return start


def read_blocks(file: TextFile, start: int, end: int, dialect: Dialect) -> Iterator[Block]:
    """Blocks that follow each other from `start` to `end`."""
    wanted = BLOCK_BYTES
    while start < end:
        pulse.beat()
        block = read_block(file, start, min(wanted, end - start), dialect, final=start + wanted >= end)
        if block.size:
            yield block
            start += block.size
        elif start + wanted >= end:  # the file has shrunk, which the caller's check of it reports
            return
        elif wanted > limits.LINE_BYTES:
            raise DataError(
                f"{place(file.path, start)} is longer than the limit of {limits.LINE_BYTES >> 20} MiB a line",
                "write one step a line, and close every quote",
            )
        else:
            wanted = min(4 * wanted, limits.LINE_BYTES + 1)


def read_block(file: TextFile, offset: int, size: int, dialect: Dialect, final: bool) -> Block:
    """The whole rows at the start of these bytes. If they are `final`, the last row needs no line end."""
    data = np.empty(size + _MARGIN, np.uint8)
    data[(size := file.read_into(offset, data[:size])) :] = _LF
    if dialect.separator == " ":
        data[data == ord("\t")] = ord(" ")
    if dialect.ended:
        data[data == ord(";")] = ord(" ")
    block = _cut(file.path, offset, data, size, dialect, final, aligned=False)
    # Two spaces are around an empty cell only if that gives every row its cells.
    if dialect.separator == " " and (block.widths != dialect.width).any():
        return _cut(file.path, offset, data, size, dialect, final, aligned=True)
    return block


def _cut(path: str, offset: int, data: np.ndarray, size: int, dialect: Dialect, final: bool, aligned: bool) -> Block:
    length = size + int(final and data[size - 1] != _LF)
    (starts, firsts), empty = np.empty((2, length + 1), np.int32), np.empty(length, bool)
    table = np.array([*(each.ctypes.data for each in (data, starts, firsts, empty)), ord(dialect.separator), aligned])
    rows = kernel("cut")(table.ctypes.data, length, _nothing(dialect.separator, dialect.blank or "").ctypes.data)
    end = int(starts[firsts[max(rows, ~rows)]])
    if rows < 0 or (final and end < size):
        raise DataError(f"{place(path, offset + end)} has a quote that does not end with its cell", QUOTE_HINT)
    starts, firsts = starts[: firsts[rows] + 1].copy(), firsts[: rows + 1].copy()
    empty = empty[:rows] & (dialect.blank is not None)
    kept = ~empty if empty.any() else slice(None)
    return Block(path, offset, data, min(size, end), starts, firsts[:-1][kept], np.diff(firsts)[kept], empty)


@cache
def _nothing(separator: str, blank: str) -> np.ndarray:
    """For each byte, whether an empty row may hold it."""
    return np.isin(
        np.arange(256), list((_SPACES.replace(b"\t", b"") if separator == "\t" else _SPACES) + blank.encode())
    )
