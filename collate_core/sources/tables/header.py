"""Which of a text table's first rows are its title, its header and its data."""

import re
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from collate_core.sources.tables.cells import is_number, is_word
from collate_core.sources.tables.columns import Kind
from collate_core.sources.tables.dates import is_date
from collate_core.spec.errors import DataError

Verdict = Literal["yes", "maybe", "no"]
_UNIT = re.compile(r"|\(.*\)|\[.*\]")
_LONG_SCALE = 8  # this many numbers are hardly ever in order by chance


class Row(NamedTuple):
    line: int
    last_line: int  # a quoted cell may hold line ends
    cells: list[str]


def find_header(rows: list[Row], kinds: list[Kind], subject: str) -> tuple[list[str] | None, int]:
    """The names of the columns, if they have any, and how many of these rows come before the data."""
    above = next((count for count, row in enumerate(rows) if _is_data(row.cells, kinds)), len(rows))
    full = [count for count, row in enumerate(rows[:above]) if _could_name(row.cells, kinds)]
    # An empty line sets a title apart from the table.
    top = max((n for n in range(1, min(above + 1, len(rows))) if rows[n].line > rows[n - 1].last_line + 1), default=0)
    if not full:
        if _numbers_are_names(rows[above:], kinds, subject):
            return rows[above].cells, above + 1
        if above and _is_scale(rows[above - 1 :], kinds) != "no":  # a word beside the numbers settles it
            return rows[above - 1].cells, above
        for count, row in enumerate(rows[:above]):
            is_title = count < top or row.cells[0].startswith(("#", "`", "sep="))
            if not is_title or (len(row.cells) >= len(kinds) and any(map(is_number, row.cells))):
                raise DataError(
                    f"{subject} line {row.line} is neither a row of numbers nor a header for the {len(kinds)} columns "
                    f"below it: {' | '.join(row.cells)[:80]}",
                    "name every column or remove the line; decimal commas need quotes, or semicolons between cells",
                )
        return None, above
    # Group names repeat, and units come after the names.
    header = min(full, key=lambda count: (_doubts(rows[count].cells), count < top)) if len(full) > 1 else full[0]
    start = header + 1
    while start < above and (rows[start].cells[0].startswith("# ") or _is_units(rows[start].cells, kinds)):
        start += 1
    return rows[header].cells, start


def _is_units(cells: list[str], kinds: list[Kind]) -> bool:
    # Without dates, a row of words might as well be a step whose values failed: reading it will name them.
    if "date" in kinds:
        return not any(map(is_number, _of_kind("number", cells, kinds)))
    return all(map(_UNIT.fullmatch, cells))


def _of_kind(wanted: Kind, cells: list[str], kinds: list[Kind]) -> list[str]:
    return [cell for cell, kind in zip(cells, kinds, strict=False) if kind == wanted]


def _is_data(cells: list[str], kinds: list[Kind]) -> bool:
    numbers = _of_kind("number", cells, kinds)
    if "date" not in kinds:
        return not any(map(is_word, numbers)) and (any(numbers) or not any(map(is_word, cells)))
    date = next(iter(_of_kind("date", cells, kinds)), "")
    if is_date(date):  # alone on its line, it is part of a title
        return any(numbers) or len(cells) >= len(kinds)
    return not date and any(map(is_number, numbers)) and not _counts_from_zero(numbers)


def _could_name(cells: list[str], kinds: list[Kind]) -> bool:
    used = [position for position, kind in enumerate(kinds) if kind != "empty"] or [0]
    if len(cells) <= used[-1] or cells[0].startswith(("`", "sep=")):
        return False
    # The first column may be an index, which has no name.
    names = [cells[position] for position in used[1:] or used]
    if 2 * sum(map(bool, names)) <= len(names):
        return False
    over_numbers = _of_kind("number", cells, kinds)
    numbers = list(filter(is_number, over_numbers))
    if "date" in kinds or not numbers or (len(numbers) > 1 and _counts_from_zero(numbers)):
        return True
    return 2 * len(numbers) < len(over_numbers) and all(map(str.isdecimal, numbers))


def _doubts(cells: list[str]) -> int:
    """How many cells are empty, repeated or values."""
    return len(cells) - len({cell for cell in cells if is_word(cell) and not is_date(cell)})


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == list(map(str, range(len(cells))))


def _numbers_are_names(rows: list[Row], kinds: list[Kind], subject: str) -> bool:
    """Whether a first row of numbers is a header, such as the `0,1,2` that pandas writes."""
    if len(rows) < 2:
        return False
    if _leaves_index_unnamed(rows, kinds):
        return True
    if any(map(is_date, _of_kind("date", rows[0].cells, kinds))):
        return False
    verdicts = _is_scale(rows, kinds), _is_numbering(rows, kinds)
    if "maybe" in verdicts and "yes" not in verdicts:
        raise DataError(
            f"{subject} line {rows[0].line} could be a header or the first step: {' | '.join(rows[0].cells)[:80]}",
            "give the columns names with letters, in that line or in a new one above it",
        )
    return "yes" in verdicts


def _leaves_index_unnamed(rows: list[Row], kinds: list[Kind]) -> bool:
    """Whether the first cell is empty, above dates, row names or rising row numbers."""
    corner, *names = rows[0].cells
    if corner or not names:
        return False
    if kinds[0] == "date" or _counts_from_zero(names):
        return True
    index = [row.cells[0] for row in rows[1:]]
    if len(index) < 2 or not all(index) or len(set(index)) < len(index):
        return False
    return kinds[0] == "text" or (all(map(str.isdecimal, index)) and all(a < b for a, b in pairwise(map(int, index))))


def _value(cell: str) -> float:
    return float(cell.replace(",", ".")) if is_number(cell) else np.nan


def _is_scale(rows: list[Row], kinds: list[Kind]) -> Verdict:
    """Whether the first row is a scale, such as wavelengths: numbers in order, and unlike the values below them."""
    first, *below = (_of_kind("number", row.cells, kinds) for row in rows)
    places = [place for place, cell in enumerate(first) if is_number(cell)]
    names = [_value(first[place]) for place in places]
    if len(names) < 3 or not _in_order(names):
        return "no"
    cells = [[row[place] for place in places] for row in below if len(row) > places[-1]]
    if len(cells) < 2:
        return "no"
    values = np.array([list(map(_value, row)) for row in cells])
    with np.errstate(all="ignore"):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        # How far each name is outside its column, in that column's ranges. A few rows say little about the range.
        distances = np.maximum(low - names, names - high) / (high - low) * min(len(values) / 40, 1)
        gaps = np.abs(np.diff(names))
        steady = gaps.max() <= 2 * gaps.min()
    far, long = 2 * np.count_nonzero(distances > 1) > len(names), len(names) >= _LONG_SCALE
    # One format for all rows, as np.savetxt has, speaks for a first step that is only unusual.
    spelled = [*(first[place] for place in places), *cells[0], *cells[1]]
    if len({len(cell.replace(",", ".").partition(".")[2]) for cell in spelled if is_number(cell)}) == 1:
        return "maybe" if far and long else "no"
    if far:
        return "yes" if steady and long else "maybe"
    return "maybe" if steady and long and not any(map(_in_order, values.tolist())) else "no"


def _in_order(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))


def _is_numbering(rows: list[Row], kinds: list[Kind]) -> Verdict:
    """Whether the first row holds whole numbers that count or identify the columns."""
    names = _of_kind("number", rows[0].cells, kinds)
    if not all(map(str.isdecimal, names)) or len(set(names)) < len(names):
        return "no"
    below = [_of_kind("number", row.cells, kinds) for row in rows[1:]]
    if not below[0]:
        return "no"
    fractions_below = not any(cell.lstrip("-").isdecimal() for row in below for cell in row)
    counts = _counts_from_zero(names)
    if counts and fractions_below and len(names) > 2:
        return "yes"
    # 0,1,2 over 3,4,5 or over 1,7,2 goes on counting, so it is data.
    goes_on = below[0][0] in ("1", str(len(names))) or len(names) == 1
    return "maybe" if (fractions_below and (counts or len(names) > 2)) or (counts and not goes_on) else "no"
