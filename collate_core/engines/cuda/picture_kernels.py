"""Kernels that turn a batch of planes into integer pictures, with a GPU thread for each value that they make.

Each sum takes its terms in the order of the CPU's kernel, so both give the same bits.
"""

from typing import Any

import numpy as np

from collate_core.engines.cuda import tables as t
from collate_core.engines.kernels.formulas import mixed, tone_pixels
from collate_core.engines.kernels.tables import PIXELS, TONE_CHANNELS
from collate_core.engines.kernels.vectors import add_product, float32s, int64s, pointer_to


def resample_kernel(source: str) -> Any:
    """Makes float32 of (pictures, components, height, width)."""
    stored, sample_bytes = pointer_to(source), np.dtype(source).itemsize

    def resample(table: int, number: int, _: int) -> int:
        plan = int64s(table)
        row, x = divmod(number, plan[t.WIDTH])
        layer, y = divmod(row, plan[t.HEIGHT])
        picture, component = divmod(layer, plan[t.COMPONENTS])
        record = int64s(table + 8 * (t.HEADER + component * t.RECORD))
        place = t.HEADER + plan[t.COMPONENTS] * t.RECORD + 2 * (picture * plan[t.PLANES] + record[t.PLANE])
        samples, down, step = stored(plan[place]), plan[place + 1] // sample_bytes, record[t.STEP]
        first = int64s(record[t.FIRST_ROWS])[y] * down + int64s(record[t.FIRST_COLUMNS])[x] * step + record[t.OFFSET]
        rows, columns = record[t.ROW_TAPS], record[t.COLUMN_TAPS]
        row_weights, column_weights = float32s(record[t.ROW_WEIGHTS]), float32s(record[t.COLUMN_WEIGHTS])
        total = np.float32(0)
        for column in range(columns):
            blend, top = np.float32(0), first + column * step
            for tap in range(rows):
                blend = add_product(blend, row_weights[y * rows + tap], np.float32(samples[top + tap * down]))
            total = add_product(total, column_weights[x * columns + column], blend)
        float32s(plan[t.SMALL])[number] = total
        return 0

    return resample


def mix_kernel(target: str) -> Any:
    """Makes levels of (pictures, channels, height, width), with the last two swapped if the picture is turned."""
    levels = pointer_to(target)

    def mix(table: int, number: int, _: int) -> int:
        plan = int64s(table)
        pixels = plan[t.HEIGHT] * plan[t.WIDTH]
        layer, pixel = divmod(number, pixels)
        picture, channel = divmod(layer, plan[t.CHANNELS])
        small = float32s(plan[t.SMALL] + 4 * (picture * plan[t.COMPONENTS] * pixels + pixel))
        terms, factors = int64s(plan[t.TERMS] + 24 * channel), float32s(plan[t.FACTORS] + 16 * channel)
        first, second, third = small[terms[0] * pixels], small[terms[1] * pixels], small[terms[2] * pixels]
        y, x = divmod(pixel, plan[t.WIDTH])
        at = layer * pixels + y * plan[t.DOWN] + x * plan[t.ACROSS]
        levels(plan[t.LEVELS])[at] = mixed(factors, first, second, third, np.float32(plan[t.PEAK]))
        return 0

    return mix


def tone_kernel(target: str) -> Any:
    stored, levels = pointer_to("uint16"), pointer_to(target)
    peak, level_bytes = np.iinfo(target).max, np.dtype(target).itemsize

    def tone(table: int, number: int, _: int) -> int:
        plan = int64s(table)
        pixel = number % plan[PIXELS]
        rgb = stored(plan[t.RGB] + 6 * (number - pixel))
        out = levels(plan[t.TONED] + level_bytes * plan[TONE_CHANNELS] * (number - pixel))
        tone_pixels(plan, rgb, out, pixel, pixel + 1, np.float32(peak))
        return 0

    return tone
