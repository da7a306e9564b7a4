"""Arithmetic that the kernels of both engines call, so that they round alike and give the same bits."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.vectors import float32s, if_less, level

_shared: Any = register_jitable(error_model="numpy", forceinline=True)

# The magnitudes from which each type rounds to infinity, and up to which it rounds to 0.
RANGES = {
    "float16": (65520.0, 2.0**-25),
    "bfloat16": (2.0**128 - 2.0**119, 2.0**-134),
    "float32": (np.inf, 0.0),
    "float64": (np.inf, 0.0),
}


@_shared
def mixed(factors: Any, first: Any, second: Any, third: Any, peak: Any) -> Any:
    """A channel's level, from its row of `Transform.mixing` and those three components."""
    return level(factors[0] * first + factors[1] * second + factors[2] * third + factors[3], peak)


@_shared
def tone_pixels(plan: Any, rgb: Any, out: Any, start: int, stop: int, peak: Any) -> None:
    """Look up 16-bit RGB planes in a table. Tetrahedral interpolation keeps greys on the table's grey diagonal."""
    pixels, side, channels = plan[t.PIXELS], plan[t.TONE_SIDE], plan[t.TONE_CHANNELS]
    values, to_cells = float32s(plan[t.TONE_TABLE]), np.float32((side - 1) / 65535.01)
    red_step, green_step, blue_step = side * side * channels, side * channels, channels
    across = red_step + green_step + blue_step
    for i in range(start, stop):
        r = np.float32(rgb[i]) * to_cells
        g = np.float32(rgb[pixels + i]) * to_cells
        b = np.float32(rgb[2 * pixels + i]) * to_cells
        corner = np.int32(r) * red_step + np.int32(g) * green_step + np.int32(b) * blue_step
        r, g, b = r - np.float32(np.int32(r)), g - np.float32(np.int32(g)), b - np.float32(np.int32(b))
        # Walk to the far corner along one axis at a time, the largest fraction first.
        most, first = (r, red_step) if r >= g else (g, green_step)
        least, last = (g, green_step) if r >= g else (r, red_step)
        most, first = (b, blue_step) if b > most else (most, first)
        least, last = (b, blue_step) if b <= least else (least, last)
        middle = r + g + b - most - least
        for channel in range(channels):
            at = corner + channel
            v0, v1, v2, v3 = values[at], values[at + first], values[at + across - last], values[at + across]
            out[channel * pixels + i] = level(v0 + most * (v1 - v0) + middle * (v2 - v1) + least * (v3 - v2), peak)


@_shared
def average(total: Any, count: Any, one: Any) -> Any:
    return total / if_less(count, one, one, count)


@_shared
def merged(state: Any, added: Any, rough: Any, rest: Any, squares: Any, one: Any) -> Any:
    """A column's total, origin, mean and squares, after `added` more values.

    `rough` is near their mean; `rest` and `squares` are the sums of their distances from it, and of those squared.
    """
    before, origin, mean, earlier = state
    origin = if_less(before, one, rough, origin)
    after, correction = before + added, average(rest, added, one)
    apart = rough - origin + correction - mean
    moved = average(apart * added, after, one)
    return after, origin, mean + moved, earlier + (squares - rest * correction + apart * moved * before)
