"""Kernels that turn a decoder's planes into an integer picture."""

from typing import Any

import numpy as np

from collate_core.engines.cpu import tables as t
from collate_core.engines.cpu.loader import LANES
from collate_core.engines.cpu.vectors import (
    add_product,
    float32s,
    int64s,
    level,
    load,
    pointer_to,
    prefetch,
    splat,
    store,
)
from collate_core.spec.memory import CACHE_LINE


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
                                total += weights[weight_at + tap] * np.float32(samples[first + tap * down + x])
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
                p, q, r, added = factors[0], factors[1], factors[2], factors[3]
                for row in range(runs):
                    i, j, k = terms[0] + row * small_pitch, terms[1] + row * small_pitch, terms[2] + row * small_pitch
                    at = (channel * height + top + row) * width
                    for x in range(length):
                        out[at + x] = level(p * small[i + x] + q * small[j + x] + r * small[k + x] + added, peak)
        return 0

    return render


def tone_kernel(target: str) -> Any:
    """Look up 16-bit RGB planes in a table. Tetrahedral interpolation keeps greys on the table's grey diagonal."""
    stored, levels, peak = pointer_to("uint16"), pointer_to(target), np.iinfo(target).max

    def tone(table: int, planes: int, picture: int) -> int:
        plan, rgb, out = int64s(table), stored(planes), levels(picture)
        pixels, side, channels = plan[t.PIXELS], plan[t.TONE_SIDE], plan[t.TONE_CHANNELS]
        values, to_cells = float32s(plan[t.TONE_TABLE]), np.float32((side - 1) / 65535.01)
        red_step, green_step, blue_step = side * side * channels, side * channels, channels
        across = red_step + green_step + blue_step
        for i in range(pixels):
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
                mixed = v0 + most * (v1 - v0) + middle * (v2 - v1) + least * (v3 - v2)
                out[channel * pixels + i] = level(mixed, np.float32(peak))
        return 0

    return tone
