"""CSV and TSV files. Probing counts rows and checks dates; numbers are parsed only when they are read."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from collate_core.sources.tables import parsing
from collate_core.sources.tables.blocks import Block, cut_rows, data_end, place, read_blocks
from collate_core.sources.tables.cells import MISSING, is_number, kind_of
from collate_core.sources.tables.columns import Column, choose, table_source
from collate_core.sources.tables.dates import DateOrder, numeric_moment, written_moment
from collate_core.sources.tables.inflating import TextFile
from collate_core.sources.tables.parsing import Dialect
from collate_core.sources.tables.reader import TableReader
from collate_core.sources.tables.rising import check_dates
from collate_core.sources.tables.sniffing import Sniffed, sniff
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location, Reading, Source

_FRACTION_AFTER_COMMA = re.compile(rb"(?:^|;)-?\d++,\d++(?:[;\r]|$)", re.MULTILINE)
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")


def probe(location: Location, reading: Reading) -> Source:
    with closing(TextFile(location)) as file:
        return _probe(file, location, reading)


def _probe(file: TextFile, location: Location, reading: Reading) -> Source:
    layout = sniff(file, reading)
    separator, columns = layout.separator, layout.columns
    dialect = Dialect(separator, ".", len(columns), reading.missing_text)
    blank, order = _blank(layout), _date_order(layout)
    firsts, offsets, tidy, lines = [0], [], True, 0
    end = data_end(file, layout.start, separator)
    for block in read_blocks(file, layout.start, end, len(columns), separator, blank):
        tidy &= block.tidy
        if layout.double_spaced:
            _check_spacing(block, lines)
            lines += len(block.starts) + len(block.empty)
        if not len(block.starts):
            continue
        offsets.append((block.offset, block.size))
        firsts.append(firsts[-1] + len(block.starts))
        _settle(layout, block, dialect)
        if order:
            check_dates(order, block, dialect, tuple(layout.dates), numeric=columns[layout.dates[0]].readable)
        if block.offset + block.size == end:
            _refuse_total(block, separator)
    # A column with a name and no values is a channel, so that files with and without them agree.
    inner = max((position for position, column in enumerate(columns) if column.kind != "empty"), default=0)
    columns = [
        column._replace(kind="number")
        if column.kind == "empty" and (column.name if layout.named else at < inner)
        else column
        for at, column in enumerate(columns)
    ]
    chosen, notes = choose(columns, location, reading)
    details = {
        "dialect": [separator, layout.decimal or ".", len(columns), reading.missing_text],
        "columns": chosen,
        "blocks": [list(block) for block in offsets],
        "blank": blank,
        "tidy": tidy,
    }
    channels = tuple(columns[position].name for position in chosen) if layout.named else ()
    cuts = tuple(firsts[1:-1])
    return table_source(
        location,
        reading,
        firsts[-1],
        len(chosen),
        dtype="float64",
        channels=channels,
        cuts=cuts,
        notes=notes + _header_notes(layout),
        details=details,
    )


def open_array(source: Source) -> TableReader:
    details, path = source.details, source.file.path
    dialect, columns = Dialect(*details["dialect"]), tuple(details["columns"])
    firsts = [0, *(source.cuts or ()), source.steps]

    def values(number: int) -> Iterator[np.ndarray]:
        (offset, size), rows = details["blocks"][number], firsts[number + 1] - firsts[number]
        with closing(TextFile(source.file)) as file:
            data = file.read(offset, size)
        parsed = parsing.quick_numbers(data, rows, dialect, columns) if details["tidy"] else None
        if parsed is None:
            block = cut_rows(path, offset, data, dialect.separator, details["blank"], final=True)
            parsed = None if details["tidy"] else parsing.quick_numbers(block.rows_alone(), rows, dialect, columns)
            if parsed is None:
                parsed = parsing.careful_numbers(block, dialect, columns, list(source.channels or map(str, columns)))
        yield parsed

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
    expected = range(1 - lines_before % 2, len(block.starts) + len(block.empty), 2)
    if odd := set(expected).symmetric_difference(block.empty):
        row = min(odd) - bisect_left(block.empty, min(odd))
        offset = int(block.starts[row]) if row < len(block.starts) else block.size
        raise DataError(
            f"{place(block.path, block.offset + offset)} breaks the double spacing of the rows above it, "
            "so an empty line could be a missing value",
            "write each missing value as NaN, and remove the empty lines",
        )


def _settle(layout: Sniffed, block: Block, dialect: Dialect) -> None:
    """Learn what the first rows left open: the kind of a column that was empty, and the decimal mark."""
    if layout.decimal is None and layout.separator == ";" and b"," in block.data:
        layout.decimal = "," if _FRACTION_AFTER_COMMA.search(block.data, 0, block.size) else None
    # The last column, if it has no name, only comes from a separator at the end of each row.
    empty = tuple(at for at, column in enumerate(layout.columns) if column.kind == "empty" and column.name)
    if not empty:
        return
    for position, cells in zip(empty, parsing.texts(block, dialect, empty), strict=True):
        if (
            kind := kind_of([cell for cell in cells if cell not in MISSING and cell != dialect.missing][:100])
        ) != "empty":
            numeric = kind == "number"
            layout.columns[position] = Column(layout.columns[position].name, kind if numeric else "text", numeric)


def _header_notes(layout: Sniffed) -> tuple[str, ...]:
    if not layout.named:
        return ("no header was found, so the first row of numbers is step 0",)
    if not layout.dates and any(is_number(column.name) for column in layout.columns):
        return ("the first row of numbers was read as the header",)
    return ()


def _date_order(layout: Sniffed) -> DateOrder | None:
    if not layout.dates:
        return None
    column = layout.columns[layout.dates[0]]
    return DateOrder(column.name or "(unnamed)", numeric_moment if column.readable else written_moment)


def _refuse_total(block: Block, separator: str) -> None:
    last = len(block.starts) - 1
    word = next(filter(None, block.cells(last, separator)), "")
    if _TOTAL.fullmatch(word) and (last == 0 or word not in block.cells(last - 1, separator)):
        raise DataError(
            f"{block.place(last)} starts with {word!r}, so it sums up the steps above it", "remove that row"
        )
