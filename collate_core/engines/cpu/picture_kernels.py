"""Kernels that turn a decoder's planes into an integer picture."""

from typing import Any

import numpy as np

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.formulas import mixed, tone_pixels
from collate_core.engines.kernels.host import LANES
from collate_core.engines.kernels.vectors import (
    add_product,
    float32s,
    int64s,
    load,
    pointer_to,
    prefetch,
    splat,
    store,
)
from collate_core.system.memory import CACHE_LINE


def render_kernel(source: str, target: str) -> Any:
    """Eight output rows at a time: blend stored rows, then columns, and mix colours last, at the output size.

    Only the part of each plane that the crop keeps is read.
    """
    stored, levels, sample_bytes = pointer_to(source), pointer_to(target), np.dtype(source).itemsize

    def render(table: int, planes: int, picture: int) -> int:
        plan, places, out = int64s(table), int64s(planes), levels(picture)
        height, width, peak = plan[t.HEIGHT], plan[t.WIDTH], np.float32(plan[t.PEAK])
        lines, pitch = float32s(plan[t.LINES]), plan[t.LINE_PITCH]
        small, small_pitch = float32s(plan[t.SMALL]), plan[t.SMALL_PITCH]
        zero = splat(np.float32(0))
        for top in range(0, height, t.ROWS):
            rows = t.ROWS if height - top > t.ROWS else height - top
            component = 0
            for plane in range(plan[t.PLANES]):
                record = int64s(table + 8 * (t.HEADER + plane * t.RECORD))
                count, taps, reach, step = record[t.COUNT], record[t.TAPS], record[t.REACH], record[t.COMPONENTS]
                samples, down = stored(places[2 * plane]), places[2 * plane + 1] // sample_bytes
                weights = float32s(record[t.ROW_WEIGHTS])
                for row in range(rows):
                    first = int64s(record[t.FIRST_ROWS])[top + row] * down + record[t.LEFT]
                    weight_at, line = (top + row) * taps, row * pitch
                    if count < 4 * LANES:
                        for x in range(count):
                            total = np.float32(0)
                            for tap in range(taps):
                                value = np.float32(samples[first + tap * down + x])
                                total = add_product(total, weights[weight_at + tap], value)
                            lines[line + x] = total
                        continue
                    for start in range(0, count, 4 * LANES):
                        # The last block steps back rather than read past the row.
                        x = start if start + 4 * LANES <= count else count - 4 * LANES
                        a = b = c = d = zero
                        for tap in range(taps):
                            weight, at = splat(weights[weight_at + tap]), first + tap * down + x
                            a = add_product(a, weight, load(samples, at))
                            b = add_product(b, weight, load(samples, at + LANES))
                            c = add_product(c, weight, load(samples, at + 2 * LANES))
                            d = add_product(d, weight, load(samples, at + 3 * LANES))
                        store(lines, line + x, a)
                        store(lines, line + x + LANES, b)
                        store(lines, line + x + 2 * LANES, c)
                        store(lines, line + x + 3 * LANES, d)
                weights = float32s(record[t.COLUMN_WEIGHTS])
                # The columns need no memory, so meanwhile the stored rows of the next eight are fetched.
                firsts, blocks = int64s(record[t.FIRST_ROWS]), small_pitch // LANES
                now, then = (
                    firsts[top + rows - 1],
                    firsts[top + 2 * t.ROWS - 1 if top + 2 * t.ROWS <= height else height - 1],
                )
                wanted, stop = (now + taps, then + taps) if then > now else (then, now)
                share = -((wanted - stop) // (step * blocks))
                for offset in range(step):
                    for block in range(blocks):
                        for _ in range(share if wanted < stop else 0):
                            address = places[2 * plane] + (wanted * down + record[t.LEFT]) * sample_bytes
                            for byte in range(0, count * sample_bytes + CACHE_LINE, CACHE_LINE):
                                prefetch(address + byte)
                            wanted += 1
                        first = int64s(record[t.FIRST_COLUMNS])[block] * step + offset
                        a = b = c = d = e = f = g = h = zero
                        for tap in range(reach):
                            weight, at = load(weights, (block * reach + tap) * LANES), first + tap * step
                            a = add_product(a, weight, splat(lines[at]))
                            b = add_product(b, weight, splat(lines[at + pitch]))
                            c = add_product(c, weight, splat(lines[at + 2 * pitch]))
                            d = add_product(d, weight, splat(lines[at + 3 * pitch]))
                            e = add_product(e, weight, splat(lines[at + 4 * pitch]))
                            f = add_product(f, weight, splat(lines[at + 5 * pitch]))
                            g = add_product(g, weight, splat(lines[at + 6 * pitch]))
                            h = add_product(h, weight, splat(lines[at + 7 * pitch]))
                        at = component * t.ROWS * small_pitch + block * LANES
                        store(small, at, a)
                        store(small, at + small_pitch, b)
                        store(small, at + 2 * small_pitch, c)
                        store(small, at + 3 * small_pitch, d)
                        store(small, at + 4 * small_pitch, e)
                        store(small, at + 5 * small_pitch, f)
                        store(small, at + 6 * small_pitch, g)
                        store(small, at + 7 * small_pitch, h)
                    component += 1
            # Rows with no slack between them are mixed as one long row.
            runs, length = (1, rows * width) if small_pitch == width else (rows, width)
            for channel in range(plan[t.CHANNELS]):
                terms, factors = int64s(plan[t.TERMS] + 24 * channel), float32s(plan[t.FACTORS] + 16 * channel)
                held = factors[0], factors[1], factors[2], factors[3]  # in registers, so that the loop is vectorized
                for row in range(runs):
                    i, j, k = terms[0] + row * small_pitch, terms[1] + row * small_pitch, terms[2] + row * small_pitch
                    at = (channel * height + top + row) * width
                    for x in range(length):
                        out[at + x] = mixed(held, small[i + x], small[j + x], small[k + x], peak)
        return 0

    return render


def tone_kernel(target: str) -> Any:
    stored, levels, peak = pointer_to("uint16"), pointer_to(target), np.iinfo(target).max

    def tone(table: int, planes: int, picture: int) -> int:
        plan = int64s(table)
        tone_pixels(plan, stored(planes), levels(picture), 0, plan[t.PIXELS], np.float32(peak))
        return 0

    return tone
