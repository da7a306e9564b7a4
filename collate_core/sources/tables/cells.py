"""What the text in a cell, or in a column of cells, is."""

import math
import re
from collections.abc import Sequence
from itertools import chain

from collate_core.sources.tables.columns import Kind
from collate_core.sources.tables.dates import is_date

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None"])
_PLACEHOLDERS = MISSING | {"?", "-", "--", "."}  # they say nothing about the kind of their column
_NUMBER = r"[-+]?+(?:(?:[0-9]++[.,]?+[0-9]*+|[.,][0-9]++)(?:[eE][-+]?+[0-9]++)?+|(?i:inf(?:inity)?+|nan))"
_ONE_NUMBER = re.compile(_NUMBER)
_ALL_NUMBERS = re.compile(rf"(?:{_NUMBER}\n)++")
_WHOLE = r"(?:\d{1,3}(?:[,.'\s]\d{3})++|\d++)"
_FRACTION = _WHOLE + r"[.,]\d++"
# Such as $1,234.50, 12 % or 119.25-: meant as a number, so its column is reported and not passed over as text.
_DRESSED_NUMBER = re.compile(rf"[-+(\u2212]?[$€£¥]?\s?-?{_WHOLE}(?:[.,]\d++)?\s?[%$€£¥]?\)?|{_FRACTION}-")
# Unlike 2.5% or (0,1), never a column's name.
_ODD_NEGATIVE = re.compile(rf"{_FRACTION}-|\({_WHOLE}\.\d++\)|\u2212{_FRACTION}")
_IP_ADDRESS = re.compile(r"\d+(\.\d+){3}")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*+,[0-9]++(?:[eE][-+]?[0-9]++)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_ONE_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in _PLACEHOLDERS and not is_number(cell) and not _ODD_NEGATIVE.fullmatch(cell)


def value_of(cell: str, decimal: str) -> float | None:
    if cell in MISSING:
        return math.nan
    return float(cell.replace(",", ".")) if is_number(cell) and ("," if decimal == "." else ".") not in cell else None


def kind_of(cells: Sequence[str]) -> Kind:
    """Numbers with a stray word among them are still numbers: reading them names the word."""
    if _ALL_NUMBERS.fullmatch("\n".join(cells) + "\n"):
        return "number"
    values = [cell for cell in cells if cell not in _PLACEHOLDERS]
    if not values:
        return "empty"
    words = [cell for cell in values if not is_number(cell)]
    # A few from all over tell as much as all of them, and dates are slow to read.
    few = values[:: -(len(values) // 5 + 1)]
    if 2 * sum(is_date(cell) for cell in few if not is_number(cell)) >= len(few):
        return "date"
    words = [cell for cell in words if not _DRESSED_NUMBER.fullmatch(cell) or _IP_ADDRESS.fullmatch(cell)]
    numbers = len(values) - len(words)
    return "number" if numbers and (numbers >= len(words) or len(set(words)) <= 2) else "text"


def decimal_mark(columns: list[tuple[str, ...]], separator: str) -> str | None:
    """None if no number has a fraction. A mark that may stand for thousands is not chosen, so reading reports it."""
    points, commas = map("".join(chain(*columns)).count, ".,")
    if commas >= max(points, 1):
        # Semicolons between the cells show that 1,234 is no thousand.
        fractions = filter(_DECIMAL_COMMA.fullmatch, chain(*columns))
        return "," if any(separator == ";" or not _THOUSANDS.fullmatch(cell) for cell in fractions) else "."
    if points and separator == ";" and all(_THOUSANDS.fullmatch(cell) for cell in chain(*columns) if "." in cell):
        beside_whole_numbers = any("." in "".join(column) and any(map(str.isdecimal, column)) for column in columns)
        return "," if beside_whole_numbers else "."  # as in 731 and then 1.462
    return "." if points else None
