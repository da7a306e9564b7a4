"""Checks the dates in a block of a text table. Reading one takes as long as parsing 30 numbers, so few are read."""

import re

import numpy as np

from collate_core.sources.tables import parsing
from collate_core.sources.tables.blocks import Block
from collate_core.sources.tables.dates import LONGEST, DateOrder
from collate_core.sources.tables.parsing import Dialect

_ISO_DATE = re.compile(
    rb'("?\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,12})?)?)?)((?:Z|[-+]\d\d:\d\d)?"?[\t;,|])'
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_NINE_FOR_A_DIGIT = bytes(9 * (code in b"0123456789") for code in range(256))
_ZERO, _FIVE, _COLON, _POINT = b"05:."


def check_dates(order: DateOrder, block: Block, dialect: Dialect, columns: tuple[int, ...], numeric: bool) -> None:
    if columns == (0,) and _starts_with_rising_iso_dates(block):
        rows = sorted({0, len(block.starts) - 1})
        order.check((block.cells(row, dialect.separator)[0] for row in rows), lambda at: block.place(rows[at]))
        return
    rises = (_rising_numbers if numeric else _rising_clocks)(block, dialect, columns)
    if rises is not None and rises.any():
        # Of a run of rows that plainly rise, only the two ends are read.
        block = block.only(~(np.append(False, rises) & np.append(rises, False)))
    order.check(map(" ".join, zip(*parsing.texts(block, dialect, columns), strict=True)), block.place)


def _starts_with_rising_iso_dates(block: Block) -> bool:
    """Dates of one width and one zone, year first, sort as their bytes do. That needs no parsing."""
    first = _ISO_DATE.match(block.data, int(block.starts[0]))
    if not first or block.starts[-1] + len(first[0]) > block.size:
        return False
    date, zone = first.groups()
    dates = parsing.bytes_at(block.data, block.starts, len(first[0]))
    # Each byte is that of the outline, or up to 9 more where the date has a digit.
    outline = np.frombuffer((date.translate(_DIGITS_TO_ZERO) + zone) * len(dates), np.uint8)
    leeway = np.frombuffer((date.translate(_NINE_FOR_A_DIGIT) + bytes(len(zone))) * len(dates), np.uint8)
    return bool((dates.view(np.uint8) - outline <= leeway).all() and (dates[1:] > dates[:-1]).all())


def _rising_numbers(block: Block, dialect: Dialect, columns: tuple[int, ...]) -> np.ndarray | None:
    """Whether each row is plainly later than the one before. Rounding may hide a rise, but never makes one."""
    values = parsing.quick_numbers(block.rows_alone(), len(block.starts), dialect, columns)
    return None if values is None else values[1:, 0] > values[:-1, 0]


def _rising_clocks(block: Block, dialect: Dialect, columns: tuple[int, ...]) -> np.ndarray | None:
    """The same, for dates that differ only in the digits of their time of day: `1/2/24 9:10` and `1/2/24 9:20`."""
    if b":" not in block.data or (cells := parsing.padded_texts(block, dialect, columns, LONGEST)) is None:
        return None
    codes = np.ascontiguousarray(cells.T)  # NumPy is quick along the last axis
    at, digit, colon = np.arange(len(codes), dtype=np.uint8)[:, None], codes - _ZERO < 10, codes == _COLON

    def first(mask: np.ndarray) -> np.ndarray:
        return (at | ~mask * np.uint8(255)).min(0)

    first_colon = first(colon)
    end = first((at > first_colon) & ~(digit | colon | (codes == _POINT)))
    # Digits sort as times do, except in the hour of 12:30 AM and the 7 of 10:75.
    twelve_hours = ((at > first_colon) & ((codes == ord("M")) | (codes == ord("m")))).any(0)
    clock = digit & (at < end) & ((at > first_colon) | ((at + 2 >= first_colon) & ~twelve_hours))
    clock[1:] &= ~(colon[:-1] & (codes[1:] > _FIVE))
    alike = ((codes[:, 1:] == codes[:, :-1]) | (clock[:, 1:] & clock[:, :-1])).all(0)
    texts = cells.view(f"S{len(codes)}")[:, 0]
    return alike & (texts[1:] > texts[:-1])
