"""The kernels that read delimited text. They may look at 64 bytes past its end."""

from typing import Any

import numpy as np
from numba import njit

from collate_core.engines.kernels import tables as at
from collate_core.engines.kernels.host import FUSES
from collate_core.engines.kernels.vectors import (
    add_product,
    copy_bytes,
    equal_bytes,
    first_lane,
    float64s,
    int64s,
    pointer_to,
)

_uint8s, _int32s = pointer_to("uint8"), pointer_to("int32")
_LF, _CR, _QUOTE, _SPACE, _TAB, _PLUS, _MINUS, _ZERO, _E = b'\n\r" \t+-0e'
_BLANKS = 1 << _SPACE | 1 << _TAB | 1 << _CR | 1 << _LF
_EXACT_DIGITS, _EXACT_POWER = 2**53, 22  # the most that a float64 holds without rounding
_MOST_DIGITS = 9 * 10**17  # to which an int64 can add another


def cut_kernel() -> Any:
    """Finds where each cell starts, which cell is each row's first, and which rows are empty. Returns the rows' count.

    As for the csv module, a quote opens a cell only at its start, unlike that in `5" disk`. One that has taken in a
    line end and closes in mid-cell was left open by mistake: the count then stops before its row, and is inverted.
    """

    def cut(table: int, size: int, nothing: int) -> int:
        plan = int64s(table)
        text, separator = _uint8s(plan[at.TEXT]), plan[at.SEPARATOR]
        starts, firsts, empty = _int32s(plan[at.STARTS]), _int32s(plan[at.FIRSTS]), _uint8s(plan[at.EMPTY])
        cell = row = starts[0] = firsts[0] = 0
        quoted, closed, spans, aligned = False, -2, False, plan[at.ALIGNED]
        for base in range(0, size, 64):
            here = plan[at.TEXT] + base
            marks = equal_bytes(here, separator) | equal_bytes(here, _QUOTE)
            marks |= equal_bytes(here, _LF) | equal_bytes(here, _CR)
            marks &= (1 << size - base) - 1 if size - base < 64 else -1
            while marks:
                place = base + first_lane(marks)
                marks &= marks - 1
                if text[place] == _QUOTE:
                    if quoted:
                        if spans and not _may_close(text, place, separator):
                            return ~row
                        quoted, closed = False, place
                    else:
                        quoted = closed == place - 1 or _trimmed(text, starts[cell], place)[0] == place
                elif quoted or (text[place] == _CR and text[place + 1] == _LF):
                    spans |= quoted and text[place] != separator
                elif text[place] == separator:
                    cell += not (aligned and starts[cell] == place)
                    starts[cell], spans = place + 1, False
                else:
                    start, end = _trimmed(text, starts[cell], place)
                    cell += not (aligned and start == end and cell > firsts[row])
                    starts[cell], spans = place + 1, False
                    start = starts[firsts[row]]
                    while start < place and _uint8s(nothing)[text[start]]:
                        start += 1
                    empty[row] = start == place
                    row += 1
                    firsts[row] = cell
        return row

    return cut


@njit(inline="always")
def _may_close(text: Any, quote: int, separator: int) -> bool:
    after = quote + 1
    while text[after] == _SPACE != separator:
        after += 1
    return text[after] == separator or text[after] == _QUOTE or text[after] == _LF or text[after] == _CR


@njit(inline="always")
def _trimmed(text: Any, start: int, end: int) -> tuple[int, int]:
    while start < end and text[start] <= _SPACE and _BLANKS >> text[start] & 1:
        start += 1
    while start < end and text[end - 1] <= _SPACE and _BLANKS >> text[end - 1] & 1:
        end -= 1
    return start, end


@njit(inline="always")
def _cell(plan: Any, row: int, column: int) -> tuple[int, int]:
    """Its bytes. One that the row lacks is empty."""
    cell, starts = _int32s(plan[at.FIRSTS])[row] + column, _int32s(plan[at.STARTS])
    if column >= _int32s(plan[at.WIDTHS])[row]:
        return 0, 0
    return _trimmed(_uint8s(plan[at.TEXT]), int(starts[cell]), starts[cell + 1] - 1)


def number_kernel() -> Any:
    """The nearest float64 to each plain decimal, and NaN for an empty cell. Others become infinity, and are counted."""

    def number(table: int, rows: int, out: int) -> int:
        plan, values, left = int64s(table), float64s(out), 0
        text, columns, count = _uint8s(plan[at.TEXT]), _int32s(plan[at.WANTED]), plan[at.WANTED_COUNT]
        point, powers = plan[at.POINT], float64s(plan[at.POWERS])
        for row in range(rows):
            for column in range(count):
                start, end = _cell(plan, row, columns[column])
                if text[start] == _QUOTE and end - start > 1 and text[end - 1] == _QUOTE:
                    start, end = start + 1, end - 1
                value = _decimal(text, start, end, point, powers) if start < end else np.nan
                values[row * count + column] = value
                left += value == np.inf
        return left

    return number


@njit(inline="always")
def _digits(text: Any, place: int, total: int) -> tuple[int, int]:
    """Where they end, and the total with them written after it. They end early if there are too many."""
    while 0 <= text[place] - _ZERO <= 9 and total < _MOST_DIGITS:
        total = 10 * total + (text[place] - _ZERO)
        place += 1
    return place, total


@njit(inline="always")
def _decimal(text: Any, start: int, end: int, point: int, powers: Any) -> float:
    first = start + ((text[start] == _MINUS) | (text[start] == _PLUS))
    place, digits = _digits(text, first, 0)
    count, power = place - first, 0
    if text[place] == point:
        first = place + 1
        place, digits = _digits(text, first, digits)
        count, power = count + place - first, first - place
    if place < end and text[place] | 32 == _E:
        sign = text[place + 1]
        first = place + 1 + ((sign == _MINUS) | (sign == _PLUS))
        place, exponent = _digits(text, first, 0)
        count, power = count * (place > first), power + (-exponent if sign == _MINUS else exponent)
    if place != end or not count or not -_EXACT_POWER <= power <= _EXACT_POWER:
        return np.inf
    whole = np.float64(digits)
    value = whole * powers[power] if power > 0 else whole / powers[-power]
    if digits > _EXACT_DIGITS:
        # That was rounded twice. The remainder mends it, unless the number is all but halfway between two floats.
        if power > 0 or not FUSES:
            return np.inf
        rest = (add_product(whole, -value, powers[-power]) + (digits - np.int64(whole))) / powers[-power]
        if value + rest * (1 + 1e-12) != value + rest * (1 - 1e-12):
            return np.inf
        value += rest
    return value * (1 - 2 * (text[start] == _MINUS))


def gather_kernel() -> Any:
    """Copies cells end to end without their quotes, and notes where each ends. Returns -1 if they do not fit."""

    def gather(table: int, out: int, offsets: int) -> int:
        plan, size = int64s(table), 0
        text, columns, rows = _uint8s(plan[at.TEXT]), _int32s(plan[at.WANTED]), _int32s(plan[at.WANTED_ROWS])
        for number in range(plan[at.WANTED_COUNT]):
            start, end = _cell(plan, rows[number], columns[number])
            if size + end - start + 32 > plan[at.ROOM]:
                return -1
            if start < end and text[start] == _QUOTE:
                quoted = True
                for place in range(start + 1, end):
                    # Of two quotes in a row, the second opens the cell again and is kept.
                    _uint8s(out)[size] = text[place]
                    size += text[place] != _QUOTE or not quoted
                    quoted ^= text[place] == _QUOTE
            else:
                for place in range(start, end, 32):
                    copy_bytes(out + size + place - start, plan[at.TEXT] + place, 32)
                size += end - start
            _int32s(offsets)[number + 1] = size
        return size

    return gather
