"""The values in a block of a text table."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
from msgspec import Struct
from pyarrow import csv

from collate_core.sources.tables.blocks import Block
from collate_core.sources.tables.cells import MISSING, is_number, value_of
from collate_core.spec.errors import DataError

_SHORT_COLUMN_BYTES = 2048  # Arrow takes as long to set a column up as NumPy does to parse this much


class Dialect(Struct, frozen=True):
    separator: str
    decimal: str
    width: int  # cells in a row
    missing: str | None = None  # the user's word for a missing value


@lru_cache(maxsize=64)
def _options(dialect: Dialect, columns: tuple[int, ...], numbers: bool, quotes: bool) -> tuple[object, ...]:
    pa.enable_signal_handlers(False)  # or each call starts a thread to watch for Ctrl-C
    names = list(map(str, range(dialect.width)))
    wanted = [names[column] for column in columns]
    return (
        csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=names),
        # Not looking for quotes saves a sixth of the time.
        csv.ParseOptions(
            delimiter=dialect.separator, quote_char=quotes and '"', newlines_in_values=True, ignore_empty_lines=False
        ),
        csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.float64() if numbers else pa.string()),
            null_values=sorted({*MISSING, dialect.missing or ""}),
            decimal_point=dialect.decimal,
        ),
    )


def _by_arrow(data: bytes, rows: int, dialect: Dialect, columns: tuple[int, ...], numbers: bool) -> pa.RecordBatch:
    """None if Arrow refuses the rows. It cannot say which line is at fault, nor pass over stray spaces."""
    try:
        table = csv.read_csv(pa.BufferReader(data), *_options(dialect, columns, numbers, b'"' in data))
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


def quick_numbers(data: bytes, rows: int, dialect: Dialect, columns: tuple[int, ...]) -> np.ndarray | None:
    if len(data) < _SHORT_COLUMN_BYTES * len(columns) and (values := _by_numpy(data, dialect, columns)) is not None:
        return values
    batch = _by_arrow(data, rows, dialect, columns, numbers=True)
    return None if batch is None else np.asarray(batch.to_tensor(null_to_nan=True))


def careful_numbers(block: Block, dialect: Dialect, columns: tuple[int, ...], names: list[str]) -> np.ndarray:
    values = np.empty((len(block.starts), len(columns)))
    for row, cells in enumerate(_rows(block, dialect, max(columns))):
        numbers = [value_of("" if cells[at] == dialect.missing else cells[at], dialect.decimal) for at in columns]
        if None in numbers:
            bad = numbers.index(None)
            raise _not_a_number(block.place(row), cells[columns[bad]], names[bad], dialect.decimal)
        values[row] = numbers
    return values


def texts(block: Block, dialect: Dialect, columns: tuple[int, ...]) -> list[list[str]]:
    """The cells of each of these columns."""
    batch = _by_arrow(block.rows_alone(), len(block.starts), dialect, columns, numbers=False)
    if batch is not None:
        return [[cell.strip(' \t"') for cell in column.to_pylist()] for column in batch.columns]
    rows = [[cells[column] for column in columns] for cells in _rows(block, dialect, max(columns))]
    return [list(column) for column in zip(*rows, strict=True)]


def padded_texts(block: Block, dialect: Dialect, columns: tuple[int, ...], longest: int) -> np.ndarray | None:
    """The bytes of these columns side by side, each filled up with spaces. None if a cell is over `longest`."""
    batch = _by_arrow(block.rows_alone(), len(block.starts), dialect, columns, numbers=False)
    if batch is None:
        return None
    parts = []
    for column in batch.columns:
        _, offsets, data = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1)
        lengths = np.diff(bounds)
        if (width := int(lengths.max()) + 1) > longest:
            return None
        codes = bytes_at(data.to_pybytes() + bytes(width), bounds[:-1], width).view(np.uint8).reshape(-1, width)
        parts.append(np.where(np.arange(width) < lengths[:, None], codes, ord(" ")))
    return np.hstack(parts)


def bytes_at(data: bytes, starts: np.ndarray, width: int) -> np.ndarray:
    at_every_byte = np.ndarray(len(data) - width + 1, f"S{width}", data, strides=(1,))
    return at_every_byte[starts]


def _rows(block: Block, dialect: Dialect, last_needed: int) -> Iterator[list[str]]:
    for row in range(len(block.starts)):
        cells = block.cells(row, dialect.separator)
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
