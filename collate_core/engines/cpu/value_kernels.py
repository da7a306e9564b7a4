"""Kernels over plain values: normalize and cast them, or take their moments.

A kernel may not raise, and so may not give `range` a step that is only known at run time.
"""

from typing import Any

import numpy as np
from numba import njit

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.casts import ALL_LANES, loader_for, publish, rounder_for, storer_for
from collate_core.engines.kernels.formulas import RANGES, average, merged
from collate_core.engines.kernels.host import LANES
from collate_core.engines.kernels.vectors import (
    add_product,
    choose,
    copy_bytes,
    count_lanes,
    differs,
    float64s,
    if_less,
    int64s,
    less,
    load,
    magnitude,
    pointer_to,
    prefetch,
    splat,
    store,
)
from collate_core.spec.dtypes import bits_dtype

_AHEAD_BYTES = 4096


@njit(inline="always")
def _fetch(plan: Any, position: int, count: int, size: int) -> None:
    """Shuffled rows lie far apart, so the start of the next one is asked for while this one is worked on."""
    if position < count:
        address = plan[t.SOURCE] + int64s(plan[t.INDEX])[position] * plan[t.PITCH]
        for offset in range(0, size if size < _AHEAD_BYTES else _AHEAD_BYTES, 64):
            prefetch(address + offset)


def convert_kernel(source: str, target: str) -> Any:
    stored, written, read, rounded = pointer_to(source), pointer_to(target), loader_for(source), rounder_for(target)
    write, write_past_cache = storer_for(target, past_cache=False), storer_for(target, past_cache=True)
    read_terms = loader_for("float64")
    highest, lowest, size = *RANGES[target], bits_dtype(target).itemsize
    source_size = bits_dtype(source).itemsize

    def convert(table: int, count: int, samples: int) -> int:
        plan, out = int64s(table), written(samples)
        index, step, pitch = int64s(plan[t.INDEX]), plan[t.STEP], plan[t.PITCH]
        shifts, scales, columns = float64s(plan[t.SHIFTS]), float64s(plan[t.SCALES]), plan[t.COLUMNS]
        specials, faultless = float64s(plan[t.SPECIALS]), plan[t.FAULTLESS] != 0
        missing_value, pad = splat(specials[t.MISSING_VALUE]), rounded(splat(specials[t.PAD]))
        zero, infinity, huge, tiny = splat(0.0), splat(np.inf), rounded(splat(highest)), rounded(splat(lowest))
        missing = overflowed = underflowed = position = layer = 0
        stop = plan[t.LAYER_STEPS]
        while position < count:
            if position == stop:
                stop, layer = stop + plan[t.LAYER_STEPS], (layer + plan[t.LAYER_CELLS]) % plan[t.ALL_CELLS]
            first, steps, to = index[position], 1, position * step
            if first < 0:
                for i in range(0, step, LANES):
                    write(out, to + i, pad, ALL_LANES if step - i >= LANES else (1 << step - i) - 1)
                position += 1
                continue
            while position + steps < stop and (index[position + steps] - first) * pitch == steps * step * source_size:
                steps += 1
            position += steps
            _fetch(plan, position, count, steps * step * source_size)
            values = stored(plan[t.SOURCE] + first * pitch)
            run = plan[t.RUN] or steps * step
            for number in range(steps * step // run):
                pattern = layer + number % plan[t.GROUPS] * columns
                for row in range(-(-run // columns)):
                    start, left = number * run + row * columns, run - row * columns
                    at, into, length = start, to + start, left if left < columns else columns
                    past_cache = plan[t.PAST_CACHE] != 0 and (samples + into * size) % (LANES * size) == 0
                    # Whole vectors are converted on the bet that they hold no fault, until one might.
                    i, bet = 0, length - LANES + 1 if np.isnan(specials[t.MISSING_VALUE]) else 0
                    while i < bet:
                        shifted = read(values, at + i, ALL_LANES) - load(shifts, pattern + i)
                        exact = shifted * load(scales, pattern + i)
                        result = rounded(exact)
                        if not faultless:
                            large_enough = less(tiny, magnitude(result)) | ~differs(exact, zero)
                            if large_enough & less(magnitude(result), huge) != ALL_LANES:
                                break
                        if past_cache:
                            write_past_cache(out, into + i, result, ALL_LANES)
                        else:
                            write(out, into + i, result, ALL_LANES)
                        i += LANES
                    while i < length:
                        lanes = ALL_LANES if length - i >= LANES else (1 << length - i) - 1
                        value = read(values, at + i, lanes)
                        present = less(magnitude(value), infinity) & differs(value, missing_value) & lanes
                        exact = (value - read_terms(shifts, pattern + i, lanes)) * read_terms(
                            scales, pattern + i, lanes
                        )
                        exact = choose(present, exact, zero)
                        result = rounded(exact)
                        missing += count_lanes(lanes & ~present)
                        overflowed += count_lanes(present & ~less(magnitude(result), huge))
                        underflowed += count_lanes(differs(exact, zero) & ~less(tiny, magnitude(result)))
                        write(out, into + i, result, lanes)
                        i += LANES
        publish()
        faults = int64s(plan[t.FAULTS])
        faults[0], faults[1], faults[2] = missing, overflowed, underflowed
        return 0

    return convert


def copy_kernel() -> Any:
    """Steps as they are, of STEP bytes each. Padding is left to the caller."""

    def copy(table: int, count: int, out: int) -> int:
        plan = int64s(table)
        index, size = int64s(plan[t.INDEX]), plan[t.STEP]
        for position in range(count):
            _fetch(plan, position + 1, count, size)
            if index[position] >= 0:
                copy_bytes(out + position * size, plan[t.SOURCE] + index[position] * plan[t.PITCH], size)
        return 0

    return copy


def accumulate_kernel(source: str) -> Any:
    """Take the moments of a few rows of each column in two passes, and merge them into the column's state."""
    stored, read = pointer_to(source), loader_for(source)

    def accumulate(table: int, count: int, steps: int) -> int:
        plan, values = int64s(table), stored(steps)
        state, tile, columns = float64s(plan[t.STATE]), float64s(plan[t.TILE]), plan[t.COLUMNS]
        missing_value = splat(float64s(plan[t.SPECIALS])[t.MISSING_VALUE])
        field = -(-columns // LANES) * LANES
        zero, one, infinity, absent = splat(0.0), splat(1.0), splat(np.inf), splat(np.nan)
        run, missing = plan[t.RUN] or count, 0
        for number in range(count // run):
            end = (number + 1) * run
            for band in range(-(-run // (t.TILE_ROWS * columns))):
                top = number * run + band * t.TILE_ROWS * columns
                rows = -((top - end) // columns)
                rows = rows if rows < t.TILE_ROWS else t.TILE_ROWS
                for column in range(0, columns, LANES):
                    at = number % plan[t.GROUPS] * t.STATE_FIELDS * field + column
                    low, high = load(state, at + t.LOW * field), load(state, at + t.HIGH * field)
                    added = total = zero
                    wide = columns - column if columns - column < LANES else LANES
                    for row in range(rows):
                        place = top + row * columns + column
                        if wide == LANES and place + LANES <= end:
                            lanes, v = ALL_LANES, read(values, place, ALL_LANES)
                        else:
                            lanes = (1 << (wide if place + wide <= end else end - place if place < end else 0)) - 1
                            v = read(values, place, lanes)
                        present = less(magnitude(v), infinity) & differs(v, missing_value) & lanes
                        if present == ALL_LANES:
                            added, total = added + one, total + v
                        else:
                            missing += count_lanes(lanes & ~present)
                            added, total = choose(present, added + one, added), choose(present, total + v, total)
                            v = choose(present, v, absent)
                        low, high = if_less(v, low, v, low), if_less(high, v, v, high)
                        store(tile, row * LANES, v)
                    rough = average(total, added, one)
                    rest = squares = zero
                    for row in range(rows):
                        v = load(tile, row * LANES)
                        distance = if_less(v, infinity, v - rough, zero)
                        rest, squares = rest + distance, add_product(squares, distance, distance)
                    before = (
                        load(state, at + t.TOTAL * field),
                        load(state, at + t.ORIGIN * field),
                        load(state, at + t.MEAN * field),
                        load(state, at + t.SQUARES * field),
                    )
                    after, origin, mean, squares = merged(before, added, rough, rest, squares, one)
                    store(state, at + t.TOTAL * field, after)
                    store(state, at + t.ORIGIN * field, origin)
                    store(state, at + t.MEAN * field, mean)
                    store(state, at + t.SQUARES * field, squares)
                    store(state, at + t.LOW * field, low)
                    store(state, at + t.HIGH * field, high)
        return missing

    return accumulate
