"""Kernels over plain values, which give the bits that the CPU's do."""

from typing import Any

import numpy as np

from collate_core.engines.cuda import tables as t
from collate_core.engines.kernels.casts import narrower_for, widener_for
from collate_core.engines.kernels.formulas import RANGES, average, merged
from collate_core.engines.kernels.tables import HIGH, LOW, MEAN, ORIGIN, SQUARES, STATE_FIELDS, TILE_ROWS, TOTAL
from collate_core.engines.kernels.vectors import add_product, count_at, float64s, int64s, pointer_to
from collate_core.spec.dtypes import is_float


def convert_kernel(source: str, target: str) -> Any:
    """A thread for each value of the output."""
    stored, written, widened = pointer_to(source), pointer_to(target), widener_for(source)
    floating, narrowed = is_float(target), narrower_for(target)
    rounded: Any = np.float64 if target == "float64" else np.float32
    huge, tiny = map(rounded, RANGES.get(target, (0, 0)))

    def convert(table: int, number: int, _: int) -> int:
        plan = int64s(table)
        rest, at, term, position = plan[t.FIRST] + number, 0, 0, 0
        for axis in range(plan[t.AXES]):
            record = int64s(table + 8 * (t.CONVERT_HEADER + axis * t.AXIS_RECORD))
            rest, place = divmod(rest, record[t.SIZE])
            at += place * record[t.VALUE_STRIDE]
            term += place * record[t.TERM_STRIDE]
            position += place * record[t.INDEX_STRIDE]
        out, step = written(plan[t.TARGET]), int64s(plan[t.INDEX])[position]
        if step < 0:
            out[number] = written(table + 8 * t.PAD)[0]
            return 0
        raw = stored(plan[t.SOURCE])[step * plan[t.STEP_VALUES] + at]
        value = widened(raw)
        if not abs(value) < np.inf or value == float64s(table)[t.MISSING_VALUE]:
            count_at(plan[t.FAULTS], 1)
            out[number] = 0
        elif floating:
            exact = (value - float64s(plan[t.SHIFTS])[term]) * float64s(plan[t.SCALES])[term]
            result = rounded(exact)
            if not abs(result) < huge:
                count_at(plan[t.FAULTS] + 8, 1)
            if exact != 0 and not tiny < abs(result):
                count_at(plan[t.FAULTS] + 16, 1)
            out[number] = narrowed(result)
        else:
            out[number] = raw
        return 0

    return convert


def accumulate_kernel(source: str) -> Any:
    """A thread for each column of each group. It does what one lane of the CPU's vectors does."""
    stored, widened = pointer_to(source), widener_for(source)

    def accumulate(table: int, thread: int, _: int) -> int:
        plan = int64s(table)
        values, columns, field = stored(plan[t.VALUES]), plan[t.COLUMNS], plan[t.FIELD]
        skipped_value, run, skipped = float64s(table)[t.SKIPPED_VALUE], plan[t.RUN] or plan[t.COUNT], 0
        number, column = divmod(thread, columns)
        cell = float64s(plan[t.STATE] + 8 * (number * STATE_FIELDS * field + column))
        state = cell[TOTAL * field], cell[ORIGIN * field], cell[MEAN * field], cell[SQUARES * field]
        low, high = cell[LOW * field], cell[HIGH * field]
        while number < plan[t.COUNT] // run:
            for band in range(-(-run // (TILE_ROWS * columns))):
                top = band * TILE_ROWS * columns + column
                first, rows = number * run + top, min(TILE_ROWS, -((top - run) // columns))
                added = total = rest = squares = 0.0
                for row in range(rows):
                    v = widened(values[first + row * columns])
                    if abs(v) < np.inf and v != skipped_value:
                        added, total = added + 1, total + v
                        low, high = v if v < low else low, v if high < v else high
                    else:
                        skipped += 1
                rough = average(total, added, 1.0)
                for row in range(rows):
                    v = widened(values[first + row * columns])
                    distance = v - rough if abs(v) < np.inf and v != skipped_value else 0.0
                    rest, squares = rest + distance, add_product(squares, distance, distance)
                state = merged(state, added, rough, rest, squares, 1.0)
            number += plan[t.GROUPS]
        cell[TOTAL * field], cell[ORIGIN * field], cell[MEAN * field], cell[SQUARES * field] = state
        cell[LOW * field], cell[HIGH * field] = low, high
        count_at(plan[t.SKIPPED], skipped)
        return 0

    return accumulate
