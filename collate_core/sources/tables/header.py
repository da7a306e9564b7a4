"""Which of a text table's first rows are its title, its header and its data."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from collate_core.sources.tables.cells import is_number, is_word
from collate_core.sources.tables.columns import Kind
from collate_core.sources.tables.dates import is_date
from collate_core.spec.errors import DataError

_UNIT = re.compile(r"|\(.*\)|\[.*\]")
_REMARK = re.compile(r"#([ a-z]|$)")  # unlike a spreadsheet's #DIV/0!
_LONG_SCALE = 8  # this many numbers are hardly ever in order by chance


class Row(NamedTuple):
    line: int
    last_line: int  # a quoted cell may hold line ends
    cells: list[str]


def find_header(rows: list[Row], kinds: list[Kind], subject: str, given: bool | None) -> tuple[list[str] | None, int]:
    """The names of the columns, if they have any, and how many of these rows come before the data.

    `given` is what --header says.
    """
    above = next((count for count, row in enumerate(rows) if _is_data(row.cells, kinds)), len(rows))
    full = [count for count, row in enumerate(rows[:above]) if _could_name(row.cells, kinds)]
    # An empty line sets a title apart from the table.
    top = max((n for n in range(1, min(above + 1, len(rows))) if rows[n].line > rows[n - 1].last_line + 1), default=0)
    if given is False:
        return None, min([above, *(count for count in full if count >= top)])
    if not full:
        # A word beside the numbers, as in `name,400,410,420`, keeps a header from looking like data.
        if above > top and (len(rows[above - 1].cells) >= len(kinds) if given else _is_scale(rows[above - 1 :], kinds)):
            return rows[above - 1].cells, above
        if above < len(rows) and (given or _numbers_are_names(rows[above:], kinds, subject)):
            return rows[above].cells, above + 1
        for count, row in enumerate(rows[:above]):
            is_title = count < top or row.cells[0].startswith(("#", "`", "sep="))
            if not is_title or (len(row.cells) >= len(kinds) and any(map(is_number, row.cells))):
                raise DataError(
                    f"{subject} line {row.line} is neither a row of numbers nor a header for the {len(kinds)} columns "
                    f"below it: {' | '.join(row.cells)[:80]}",
                    "remove the line, or add --header yes; decimal commas need quotes, or semicolons between cells",
                )
        return None, above
    # A title's commas make it too wide, group names repeat, and units come after the names.
    extra = {count: sum(map(bool, rows[count].cells[len(kinds) :])) for count in full}
    header = min(full, key=lambda n: (extra[n] > 1, len(full) > 1 and _doubts(rows[n].cells), n < top, extra[n]))
    named_again = header < above - 2 and above - 1 in full and not _doubts([*filter(None, rows[above - 1].cells)])
    if named_again and any(map(is_number, rows[above - 2].cells)):
        header = above - 1  # the names and values above it describe the file, as NSRDB's do
    start = header + 1
    while start < above and (_REMARK.match(rows[start].cells[0]) or _is_units(rows[start].cells, kinds)):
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
    names, *below = (_of_kind("number", row.cells, kinds) for row in rows)
    numbered = bool(below[0]) and all(map(str.isdecimal, names)) and len(set(names)) == len(names)
    over_fractions = not any(cell.lstrip("-").isdecimal() for row in below for cell in row)
    counts = numbered and _counts_from_zero(names)
    if counts and over_fractions and len(names) > 2:
        return True
    # 0,1,2 over 3,4,5 or over 1,7,2 goes on counting, so it is data.
    stops = counts and len(names) > 1 and below[0][0] not in ("1", str(len(names)))
    if stops or (numbered and over_fractions and (counts or len(names) > 2)) or _is_scale(rows, kinds):
        raise DataError(
            f"{subject} line {rows[0].line} could be a header or the first step: {' | '.join(rows[0].cells)[:80]}",
            "say which, with --header yes or --header no",
        )
    return False


def _leaves_index_unnamed(rows: list[Row], kinds: list[Kind]) -> bool:
    """Whether the first cell is empty, above dates, row names, rising row numbers, or the same ids as in its row."""
    corner, *names = rows[0].cells
    if corner or not names:
        return False
    index = [row.cells[0] for row in rows[1:]]
    if kinds[0] == "date" or _counts_from_zero(names) or (len(names) > 1 and index == names[: max(len(index), 2)]):
        return True
    if len(index) < 2 or not all(index) or len(set(index)) < len(index):
        return False
    return kinds[0] == "text" or (all(map(str.isdecimal, index)) and all(a < b for a, b in pairwise(map(int, index))))


def _value(cell: str) -> float:
    return float(cell.replace(",", ".")) if is_number(cell) else np.nan


def _is_scale(rows: list[Row], kinds: list[Kind]) -> bool:
    """Whether the first row could be a scale, such as wavelengths: numbers in order, and unlike the rows below."""
    first, *below = (_of_kind("number", row.cells, kinds) for row in rows)
    places = [place for place, cell in enumerate(first) if is_number(cell)]
    if len(places) < 3 or not _in_order([_value(first[place]) for place in places]):
        return False
    cells = [[row[place] for place in places] for row in (first, *below) if len(row) > places[-1]]
    if len(cells) < 3:
        return False
    names, *values = ([_value(cell) for cell in row] for row in cells)
    long = len(names) >= _LONG_SCALE
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    # A few rows say little about a column's range.
    far = np.median(np.maximum(low - names, names - high) > (high - low) * max(40 / len(values), 1)) == 1
    # One format for all rows, as np.savetxt has, speaks for a first step that is only unusual.
    decimals = {len(cell.replace(",", ".").partition(".")[2]) for row in cells[:3] for cell in row if is_number(cell)}
    return (far and (long or len(decimals) > 1)) or (long and not any(map(_in_order, values)))


def _in_order(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))
