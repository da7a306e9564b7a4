"""CSV and TSV files."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from collate_core.sources.tables import parsing
from collate_core.sources.tables.arrow import as_texts
from collate_core.sources.tables.blocks import Block, Dialect, data_end, read_block, read_blocks
from collate_core.sources.tables.cells import MISSING, is_number, kind_of
from collate_core.sources.tables.columns import Column
from collate_core.sources.tables.inflating import TextFile
from collate_core.sources.tables.reader import TableReader
from collate_core.sources.tables.sniffing import Sniffed, sniff
from collate_core.sources.tables.table import Chunk
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location, Reading, Source

_FRACTION_AFTER_COMMA = re.compile(rb"(?:^|;)-?\d++,\d++(?:[;\r]|$)", re.MULTILINE)
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")


class TextTable:
    def __init__(self, location: Location, reading: Reading) -> None:
        self._file, self._reading = TextFile(location), reading
        try:
            self._layout = layout = sniff(self._file, reading)
            self._end = data_end(self._file, layout.start, layout.separator)
            self._blank, self.decimal = _blank(layout), "."
            self._settle()
        except BaseException:
            self.close()
            raise
        # A column with a name and no values is a channel, so that files with and without them agree.
        inner = max((at for at, column in enumerate(layout.columns) if column.kind != "empty"), default=0)
        self.columns = [
            column._replace(kind="number")
            if column.kind == "empty" and (column.name if layout.named else at < inner)
            else column
            for at, column in enumerate(layout.columns)
        ]
        self.decimal = layout.decimal or "."

    @property
    def _dialect(self) -> Dialect:
        layout, reading = self._layout, self._reading
        rows = len(layout.columns), reading.missing_text, reading.by_rows, self._blank, layout.ended
        return Dialect(layout.separator, self.decimal, *rows)

    def sample(self, column: int) -> tuple[str, ...]:
        return self._layout.cells[column]

    def chunks(self, numbers: tuple[int, ...], others: tuple[int, ...]) -> Iterator[Callable[[], Chunk]]:
        names, dialect = [self.columns[at].name for at in numbers], self._dialect

        def read(block: Block) -> Chunk:
            return Chunk(*parsing.parse(block, dialect, numbers, others, names), block.place)

        return (partial(read, block) for block in self._blocks())

    def described(self, numbers: tuple[int, ...]) -> dict[str, Any]:
        details = {"dialect": list(self._dialect), "columns": list(numbers), "blocks": self._places}
        return {
            "dtype": "float64",
            "width": len(numbers),
            "channels": tuple(self.columns[at].name for at in numbers) if self._layout.named else (),
            "cuts": tuple(self._firsts[1:-1]),
            "notes": _header_notes(self._layout),
            "details": details,
        }

    def close(self) -> None:
        self._file.close()

    def _blocks(self) -> Iterator[Block]:
        layout, lines = self._layout, 0
        self._firsts, self._places = [0], list[list[int]]()
        for block in read_blocks(self._file, layout.start, self._end, self._dialect):
            if layout.double_spaced:
                _check_spacing(block, lines)
                lines += len(block.empty)
            if block.rows:
                self._places.append([block.offset, block.size])
                self._firsts.append(self._firsts[-1] + block.rows)
                yield block
                if block.offset + block.size == self._end:
                    _refuse_total(block)

    def _settle(self) -> None:
        """Learn what the first rows left open: the kind of a column that was empty, and the decimal mark."""
        layout, blocks = self._layout, self._blocks()
        while True:
            # The last column, if it has no name, only comes from a separator at the end of each row.
            empty = tuple(at for at, column in enumerate(layout.columns) if column.kind == "empty" and column.name)
            empty, marked = () if self._reading.by_rows else empty, layout.decimal or layout.separator != ";"
            if (marked and not empty) or (block := next(blocks, None)) is None:
                return
            if not marked and _FRACTION_AFTER_COMMA.search(block.data.data, 0, block.size):
                layout.decimal = ","
            for at, cells in zip(
                empty, parsing.parse(block, self._dialect, (), empty, [])[1] if empty else (), strict=True
            ):
                texts = [cell for cell in as_texts(cells) if cell not in MISSING and cell != self._reading.missing_text]
                if (kind := kind_of(texts[:100])) != "empty":
                    layout.columns[at] = Column(
                        layout.columns[at].name, kind if kind == "number" else "text", kind == "number"
                    )


def open_array(source: Source) -> TableReader:
    details = source.details
    dialect, columns = Dialect(*details["dialect"]), tuple(details["columns"])

    def values(number: int) -> Iterator[np.ndarray]:
        offset, size = details["blocks"][number]
        with closing(TextFile(source.file)) as file:
            block = read_block(file, offset, size, dialect, final=True)
        yield parsing.parse(block, dialect, columns, (), list(source.channels or map(str, columns)))[0]

    return TableReader(source, values)


def _blank(layout: Sniffed) -> str | None:
    """What an empty row may hold besides spaces. None if even an empty line is a step, of one missing value."""
    if len(layout.columns) == 1 and not layout.double_spaced:
        return None
    # Bare separators are an empty row if they lack a date or a name. Otherwise they are a step of missing values.
    labelled = any(column.kind in ("date", "text", "index") for column in layout.columns)
    return layout.separator + '"' if labelled else ""


def _check_spacing(block: Block, lines_before: int) -> None:
    """Empty lines can only be passed over for as long as every second line is one."""
    for odd in np.flatnonzero(block.empty != (lines_before + np.arange(len(block.empty))) % 2)[:1]:
        raise DataError(
            f"{block.place(int(odd - block.empty[:odd].sum()))} breaks the double spacing of the rows above it, "
            "so an empty line could be a missing value",
            "write each missing value as NaN, and remove the empty lines",
        )


def _header_notes(layout: Sniffed) -> tuple[str, ...]:
    if not layout.named:
        return ("no header was found, so the first row of numbers is step 0",)
    if all(column.kind != "date" for column in layout.columns) and any(
        is_number(column.name) for column in layout.columns
    ):
        return ("the first row of numbers was read as the header",)
    return ()


def _refuse_total(block: Block) -> None:
    last = block.rows - 1
    word = next(filter(None, block.cells(last)), "")
    if _TOTAL.fullmatch(word) and (last == 0 or word not in block.cells(last - 1)):
        raise DataError(
            f"{block.place(last)} starts with {word!r}, so it sums up the steps above it", "remove that row"
        )
