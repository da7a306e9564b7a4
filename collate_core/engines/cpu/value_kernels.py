"""Kernels over plain values: normalize and cast them, or take their moments.

A kernel may not raise, and so may not give `range` a step that is only known at run time.
"""

from typing import Any

import numpy as np

from collate_core.engines.cpu import tables as t
from collate_core.engines.cpu.vectors import (
    DOUBLE_LANES,
    add_product,
    float64s,
    if_less,
    int64s,
    load,
    narrow_to,
    pointer_to,
    splat,
    store,
    widen_from,
)

# The magnitudes from which each type rounds to infinity, and up to which it rounds to 0.
_RANGES = {
    "float16": (65520.0, 2.0**-25),
    "bfloat16": (2.0**128 - 2.0**119, 2.0**-134),
    "float32": (np.inf, 0.0),
    "float64": (np.inf, 0.0),
}


def convert_kernel(source: str, target: str) -> Any:
    stored, written, widen, narrow = pointer_to(source), pointer_to(target), widen_from(source), narrow_to(target)
    rounded: Any = np.float64 if target == "float64" else np.float32
    huge, tiny = map(rounded, _RANGES[target])

    def convert(table: int, count: int, samples: int) -> int:
        plan, out = int64s(table), written(samples)
        values, index, step = stored(plan[t.SOURCE]), int64s(plan[t.INDEX]), plan[t.STEP]
        shifts, scales, columns = float64s(plan[t.SHIFTS]), float64s(plan[t.SCALES]), plan[t.COLUMNS]
        missing_value, pad = float64s(plan[t.SPECIALS])[t.MISSING_VALUE], float64s(plan[t.SPECIALS])[t.PAD]
        missing = overflowed = underflowed = position = 0
        while position < count:
            first, steps, to = index[position], 1, position * step
            if first < 0:
                for i in range(step):
                    out[to + i] = narrow(rounded(pad))
                position += 1
                continue
            while position + steps < count and index[position + steps] == first + steps:
                steps += 1
            position += steps
            run = plan[t.RUN] or steps * step
            for number in range(steps * step // run):
                pattern = number % plan[t.GROUPS] * columns
                for row in range(-(-run // columns)):
                    start, left = number * run + row * columns, run - row * columns
                    at, length = first * step + start, left if left < columns else columns
                    # Counting faults would double the time, so a row is first converted on the bet that it has none.
                    suspect = not np.isnan(missing_value)
                    for i in range(0 if suspect else length):
                        exact = (widen(values[at + i]) - shifts[pattern + i]) * scales[pattern + i]
                        result = rounded(exact)
                        suspect |= (not abs(result) < huge) | ((abs(result) <= tiny) & (exact != 0))
                        out[to + start + i] = narrow(result)
                    for i in range(length if suspect else 0):
                        value = widen(values[at + i])
                        present = (abs(value) < np.inf) & (value != missing_value)
                        exact = (value - shifts[pattern + i]) * scales[pattern + i]
                        exact = exact if present else 0.0
                        result = rounded(exact)
                        missing += not present
                        overflowed += abs(result) >= huge
                        underflowed += (abs(result) <= tiny) & (exact != 0)
                        out[to + start + i] = narrow(result)
        faults = int64s(plan[t.FAULTS])
        faults[0], faults[1], faults[2] = missing, overflowed, underflowed
        return 0

    return convert


def accumulate_kernel(source: str) -> Any:
    """Copy a tile to float64, take each column's moments in two passes, and merge them into the column's state."""
    stored, widen = pointer_to(source), widen_from(source)

    def accumulate(table: int, count: int, steps: int) -> int:
        plan, values = int64s(table), stored(steps)
        state, tile, columns = float64s(plan[t.STATE]), float64s(plan[t.TILE]), plan[t.COLUMNS]
        missing_value = float64s(plan[t.SPECIALS])[t.MISSING_VALUE]
        field = -(-columns // DOUBLE_LANES) * DOUBLE_LANES
        zero, one, infinity = splat(0.0), splat(1.0), splat(np.inf)
        run, missing = plan[t.RUN] or count, 0
        for number in range(count // run):
            end = (number + 1) * run
            for band in range(-(-run // (t.TILE_ROWS * columns))):
                top = number * run + band * t.TILE_ROWS * columns
                rows = -((top - end) // columns)
                rows = rows if rows < t.TILE_ROWS else t.TILE_ROWS
                for left in range(0, columns, t.TILE_COLUMNS):
                    wide = columns - left if columns - left < t.TILE_COLUMNS else t.TILE_COLUMNS
                    for row in range(rows):
                        at, line = top + row * columns + left, row * t.TILE_COLUMNS
                        filled = wide if at + wide <= end else (end - at if at < end else 0)
                        for i in range(filled):
                            value = widen(values[at + i])
                            present = (abs(value) < np.inf) & (value != missing_value)
                            missing += not present
                            tile[line + i] = value if present else np.nan
                        for i in range(filled, -(-wide // DOUBLE_LANES) * DOUBLE_LANES):
                            tile[line + i] = np.nan
                    for column in range(0, wide, DOUBLE_LANES):
                        at = number % plan[t.GROUPS] * t.STATE_FIELDS * field + left + column
                        low, high = load(state, at + t.LOW * field), load(state, at + t.HIGH * field)
                        added = total = zero
                        for row in range(rows):
                            v = load(tile, row * t.TILE_COLUMNS + column)
                            added = if_less(v, infinity, added + one, added)
                            total = if_less(v, infinity, total + v, total)
                            low, high = if_less(v, low, v, low), if_less(high, v, v, high)
                        divisor = if_less(added, one, one, added)
                        rough = total / divisor
                        rest = squares = zero
                        for row in range(rows):
                            v = load(tile, row * t.TILE_COLUMNS + column)
                            distance = if_less(v, infinity, v - rough, zero)
                            rest, squares = rest + distance, add_product(squares, distance, distance)
                        before, mean = load(state, at + t.TOTAL * field), load(state, at + t.MEAN * field)
                        origin = if_less(before, one, rough, load(state, at + t.ORIGIN * field))
                        after, correction = before + added, rest / divisor
                        apart = rough - origin + correction - mean
                        moved = apart * added / if_less(after, one, one, after)
                        squares = squares - rest * correction + apart * moved * before
                        store(state, at + t.TOTAL * field, after)
                        store(state, at + t.ORIGIN * field, origin)
                        store(state, at + t.MEAN * field, mean + moved)
                        store(state, at + t.SQUARES * field, load(state, at + t.SQUARES * field) + squares)
                        store(state, at + t.LOW * field, low)
                        store(state, at + t.HIGH * field, high)
        return missing

    return accumulate
