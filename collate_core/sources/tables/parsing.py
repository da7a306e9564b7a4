"""The values in a block of a text table."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
from msgspec import Struct
from pyarrow import csv

from collate_core.sources.tables.arrow import from_texts
from collate_core.sources.tables.blocks import Block
from collate_core.sources.tables.cells import MISSING, is_number, value_of
from collate_core.spec.errors import DataError

_SHORT_COLUMN_BYTES = 2048  # Arrow takes as long to set a column up as NumPy does to parse this much


class Dialect(Struct, frozen=True):
    separator: str
    decimal: str
    width: int  # cells in a row
    missing: str | None = None  # the user's word for a missing value
    ragged: bool = False  # a row may end early


@lru_cache(maxsize=64)
def _options(dialect: Dialect, numbers: tuple[int, ...], texts: tuple[int, ...], quotes: bool) -> tuple[object, ...]:
    pa.enable_signal_handlers(False)  # or each call starts a thread to watch for Ctrl-C
    names = list(map(str, range(dialect.width)))
    return (
        csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=names),
        # Not looking for quotes saves a sixth of the time.
        csv.ParseOptions(
            delimiter=dialect.separator, quote_char=quotes and '"', newlines_in_values=True, ignore_empty_lines=False
        ),
        csv.ConvertOptions(
            include_columns=[names[column] for column in (*numbers, *texts)],
            column_types={names[at]: pa.float64() for at in numbers} | {names[at]: pa.string() for at in texts},
            null_values=sorted({*MISSING, dialect.missing or ""}),
            decimal_point=dialect.decimal,
            check_utf8=False,
        ),
    )


def _by_arrow(
    data: bytes, rows: int, dialect: Dialect, numbers: tuple[int, ...], texts: tuple[int, ...]
) -> pa.RecordBatch:
    """None if Arrow refuses the rows. It cannot say which line is at fault, nor pass over stray spaces."""
    try:
        table = csv.read_csv(pa.BufferReader(data), *_options(dialect, numbers, texts, b'"' in data))
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0] if table.num_rows == rows else None


def _by_numpy(data: bytes, dialect: Dialect, columns: tuple[int, ...]) -> np.ndarray | None:
    """None unless the rows are plain: whole, unquoted, and with a number in each of these columns."""
    if dialect.decimal != "." or dialect.width == 1 or b'"' in data:
        return None
    lines, separator = data.splitlines(), dialect.separator.encode()
    if {line.count(separator) for line in lines} != {dialect.width - 1}:
        return None
    try:
        return np.loadtxt(
            lines, delimiter=dialect.separator, usecols=columns, comments=None, encoding="latin-1", ndmin=2
        )
    except ValueError:
        return None


def quick(
    data: bytes, rows: int, dialect: Dialect, numbers: tuple[int, ...], texts: tuple[int, ...] = ()
) -> tuple[np.ndarray, list[pa.Array]] | None:
    """The values of some columns and the cells of others, unless the rows have a flaw."""
    short = len(data) < _SHORT_COLUMN_BYTES * len(numbers)
    values = _by_numpy(data, dialect, numbers) if short else None if numbers else np.empty((rows, 0))
    if values is None and {*numbers} & {*texts}:
        if (alone := quick(data, rows, dialect, numbers)) is None:
            return None
        values = alone[0]
    if values is not None and not texts:
        return values, []
    wanted = numbers if values is None else ()
    if (batch := _by_arrow(data, rows, dialect, wanted, texts)) is None:
        return None
    if values is None:
        values = np.asarray(batch.select(range(len(numbers))).to_tensor(null_to_nan=True))
    return values, batch.columns[len(wanted) :]


def parse(
    block: Block, dialect: Dialect, numbers: tuple[int, ...], texts: tuple[int, ...], names: list[str]
) -> tuple[np.ndarray, list[pa.Array]]:
    """`names` are those of the `numbers`."""
    if parsed := quick(block.rows_alone(), len(block.starts), dialect, numbers, texts):
        return parsed
    rows = list(_rows(block, dialect, max(numbers + texts)))
    cells = [from_texts([row[column] for row in rows]) for column in texts]
    return _careful_numbers(rows, block, dialect, numbers, names), cells


def _careful_numbers(
    rows: list[list[str]], block: Block, dialect: Dialect, columns: tuple[int, ...], names: list[str]
) -> np.ndarray:
    values = np.empty((len(block.starts), len(columns)))
    for row, cells in enumerate(rows):
        numbers = [value_of("" if cells[at] == dialect.missing else cells[at], dialect.decimal) for at in columns]
        if None in numbers:
            bad = numbers.index(None)
            raise _not_a_number(block.place(row), cells[columns[bad]], names[bad], dialect.decimal)
        values[row] = numbers
    return values


def _rows(block: Block, dialect: Dialect, last_needed: int) -> Iterator[list[str]]:
    for row in range(len(block.starts)):
        cells = block.cells(row, dialect.separator)
        cells += [""] * (dialect.width - len(cells)) * dialect.ragged
        # A separator more or less at the end of a row moves no value.
        if any(cells[dialect.width :]) or len(cells) < max(last_needed + 1, dialect.width - 1):
            raise DataError(
                f"{block.place(row)} has {len(cells)} cells, but the table has {dialect.width} columns",
                "mend that row or remove it; a cell that holds the separator, as a decimal comma may, needs quotes",
            )
        yield cells


def _not_a_number(place: str, cell: str, column: str, decimal: str) -> DataError:
    found = f"{place} has {cell[:60]!r} in the column {column}"
    if is_number(cell):
        return DataError(
            f"{found}, where {'.' if decimal == ',' else ','!r} could mark decimals or thousands",
            "write every number with a decimal point, and without a mark for thousands",
        )
    return DataError(
        f"{found}, which is not a plain number",
        "write it as in -1234.5, give it to --missing-value if it marks a gap, remove the row if it holds units, "
        "or choose other columns with --key",
    )
