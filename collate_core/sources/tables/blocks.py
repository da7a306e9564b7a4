"""A text table in blocks of whole rows, which can be counted and parsed apart from each other."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np

from collate_core.sources.delimited import QUOTE_HINT, open_text, split_cells
from collate_core.sources.tables.inflating import TextFile
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown
from collate_core.system import pulse

BLOCK_BYTES = 1 << 21
_COLUMN_BYTES = 1 << 12
_PAGE_BYTES, _TAIL_BYTES = 1 << 12, 1 << 16
_LF, _CR, _QUOTE = b'\n\r"'
_SPACES = b" \t\r\n"


@dataclass(frozen=True)
class Block:
    path: str
    offset: int
    data: bytes
    size: int  # of its whole rows: the start of another may follow
    starts: np.ndarray  # of each row that is not empty
    ends: np.ndarray
    tidy: bool  # no row is left out
    empty: list[int]  # where the empty rows were, among all rows

    def rows_alone(self) -> bytes:
        if self.tidy:
            return self.data[: self.size]
        return b"".join([self.data[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)])

    def place(self, row: int) -> str:
        return place(self.path, self.offset + int(self.starts[row]))

    def cells(self, row: int, separator: str) -> list[str]:
        text = self.data[self.starts[row] : self.ends[row]].decode(errors="backslashreplace").strip(" \r\n")
        try:
            return split_cells(text, separator)
        except csv.Error:
            raise DataError(f"{self.place(row)} has a quote that does not end with its cell", QUOTE_HINT) from None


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


def read_blocks(file: TextFile, start: int, end: int, width: int, separator: str, blank: str | None) -> Iterator[Block]:
    """Blocks that follow each other from `start` to `end`.

    A row of nothing but spaces and `blank` is empty, and is left out. If `blank` is None, every row is kept.
    """
    # Small blocks stay in the cache, but parsing has a cost for each column of each block.
    wanted = usual = min(BLOCK_BYTES + max(width - 64, 0) * _COLUMN_BYTES, limits.LINE_BYTES // 2)
    while start < end:
        pulse.beat()
        data = file.read(start, min(wanted, end - start))
        block = cut_rows(file.path, start, data, separator, blank, final=len(data) < wanted or start + wanted == end)
        if block.size:
            yield block
            start, wanted = start + block.size, usual
        elif len(data) < wanted:  # the file has shrunk, which the caller's check of it reports
            return
        elif wanted > limits.LINE_BYTES:
            raise DataError(
                f"{place(file.path, start)} is longer than the limit of {limits.LINE_BYTES >> 20} MiB a line",
                "write one step a line, and close every quote",
            )
        else:
            wanted = min(4 * wanted, limits.LINE_BYTES + 1)


def cut_rows(path: str, offset: int, data: bytes, separator: str, blank: str | None, final: bool) -> Block:
    """The whole rows at the start of `data`. If it is `final`, its last row needs no line end."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == _LF
    if b"\r" in data:
        returns = np.flatnonzero(codes == _CR)
        is_end[returns[~is_end[np.minimum(returns + 1, len(data) - 1)]]] = True
    if final or data.endswith(b"\r"):  # the LF of a CRLF may be still to come
        is_end[-1:] = final
    ends = np.flatnonzero(is_end) + 1
    if b'"' in data and (np.searchsorted(np.flatnonzero(codes == _QUOTE), ends) & 1).any():
        ends = _outside_quotes(data, ends, separator)
        if final and (not len(ends) or ends[-1] < len(data)):
            row = place(path, offset + int(ends[-1:].sum()))
            raise DataError(f"{row} has a quote that does not end with its cell", QUOTE_HINT)
    starts = np.concatenate(([0], ends))[:-1]
    size = int(ends[-1]) if len(ends) else 0
    empty = [] if blank is None else _empty_rows(data, starts, ends, separator, blank)
    if empty:
        starts, ends = np.delete(starts, empty), np.delete(ends, empty)
    return Block(path, offset, data, size, starts, ends, not empty, empty)


def _empty_rows(data: bytes, starts: np.ndarray, ends: np.ndarray, separator: str, blank: str) -> list[int]:
    nothing = (_SPACES.replace(b"\t", b"") if separator == "\t" else _SPACES) + blank.encode()
    # An empty row starts, and goes on, with bytes of an empty row. Few others do.
    codes, is_nothing = np.frombuffer(data, np.uint8), _byte_table(nothing)
    doubtful = np.flatnonzero(is_nothing.take(codes.take(starts)))
    doubtful = doubtful[is_nothing[codes[np.minimum(starts[doubtful] + 1, ends[doubtful] - 1)]]]
    return [row for row in doubtful.tolist() if not data[starts[row] : ends[row]].strip(nothing)]


@cache
def _byte_table(members: bytes) -> np.ndarray:
    return np.isin(np.arange(256), list(members))


def _outside_quotes(data: bytes, ends: np.ndarray, separator: str) -> np.ndarray:
    """Without the line ends inside quoted cells. A quote opens one only at its start, unlike that in `5" disk`."""
    quoted = re.compile(rb'"(?<![^\r\n%s]")(?:[^"]++|"")*+("?)' % re.escape(separator).encode())
    # The closing quote is outside, since it may be the last byte of a file's last row.
    bounds = [at for cell in quoted.finditer(data) for at in (cell.start(), cell.start(1))]
    return ends[np.searchsorted(bounds, ends - 1, "right") % 2 == 0] if bounds else ends
