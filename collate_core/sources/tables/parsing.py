"""The values in a block of a text table."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from collate_core.sources.tables.arrow import as_numpy, from_texts
from collate_core.sources.tables.blocks import Block, Dialect
from collate_core.sources.tables.cells import MISSING, is_number, value_of
from collate_core.spec.errors import DataError


def parse(
    block: Block, dialect: Dialect, numbers: tuple[int, ...], texts: tuple[int, ...], names: list[str]
) -> tuple[np.ndarray, list[pa.Array]]:
    """The values of some columns, which have these names, and the cells of others."""
    _check_widths(block, dialect, max(numbers + texts))
    values, left = block.numbers(wanted := np.array(numbers, np.int32), dialect.decimal)
    if left:
        rows, columns = np.divmod(np.flatnonzero(values == np.inf), len(numbers))
        cells, marks = block.texts(rows, wanted[columns]), (dialect.decimal, dialect.missing)
        values[rows, columns] = from_text(cells, *marks, lambda at: (block.place(rows[at]), names[columns[at]]))
    return values, [block.texts(np.arange(block.rows, dtype=np.int32), column) for column in texts]


def from_text(cells: pa.Array, decimal: str, word: str | None, where: Callable[[int], tuple[str, str]]) -> np.ndarray:
    """Slower than the kernel, but takes words for a missing value and any number, and names what is neither."""
    import pyarrow.compute as pc

    missing = pc.is_in(cells, from_texts([*MISSING, word or ""]))
    with suppress(pa.ArrowInvalid):  # which does not say what cell is at fault
        plain = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".") if decimal == "," else cells
        return as_numpy(pc.if_else(missing, from_texts(["nan"])[0], plain).cast(pa.float64()), "float64")
    texts = [cell.decode(errors="backslashreplace").strip() for cell in cells.view(pa.binary()).to_pylist()]
    values = [value_of("" if text == word else text, decimal) for text in texts]
    if None in values:
        place, column = where(bad := values.index(None))
        raise _not_a_number(place, texts[bad], column, decimal)
    return np.array(values)


def _check_widths(block: Block, dialect: Dialect, last_needed: int) -> None:
    # A separator more or less at the end of a row moves no value.
    fewest = 0 if dialect.ragged else max(last_needed + 1, dialect.width - 1)
    for row in np.flatnonzero((block.widths < fewest) | (block.widths > dialect.width)).tolist():
        if len(cells := block.cells(row)) < fewest or any(cells[dialect.width :]):
            raise DataError(
                f"{block.place(row)} has {len(cells)} cells, but the table has {dialect.width} columns",
                "mend that row or remove it; a cell that holds the separator, as a decimal comma may, needs quotes",
            )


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
