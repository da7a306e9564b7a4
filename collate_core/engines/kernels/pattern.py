"""How statistics of any axes repeat along a flat run of values, so that one vector loop serves all of them."""

import math
from typing import NamedTuple

import numpy as np

from collate_core.system.memory import aligned

_COLUMNS = 256


class Pattern(NamedTuple):
    """Values come in runs; run r belongs to group `r % groups`, and its value i to column `i % columns`.

    Per channel, CHW pictures have three groups with a run of H x W. Rows of 7 channels have one group, whose columns
    are the 7 channels many times over.
    """

    groups: int
    run: int  # 0: all values are one run
    columns: int
    cells: tuple[int, ...]  # the shape of the groups and columns, unflattened
    varying: tuple[int, ...]  # the same, with 1 wherever statistics do not vary

    def spread(self, statistic: np.ndarray) -> np.ndarray:
        """A table of the cells; or one after another, for several statistics along a first axis."""
        values = statistic.reshape(-1, *self.varying)
        table = aligned(len(values) * math.prod(self.cells), np.float64).reshape(-1, *self.cells)
        table[...] = values
        return table


def pattern_for(step: tuple[int, ...], statistic: tuple[int, ...]) -> Pattern:
    axes = [axis for axis, size in enumerate(statistic) if size > 1]
    if not axes:
        return Pattern(1, 0, _COLUMNS, (_COLUMNS,), (1,))
    span = slice(axes[0], axes[-1] + 1)
    inner = math.prod(step[span.stop :])
    if inner >= _COLUMNS:
        return Pattern(math.prod(step[span]), inner, _COLUMNS, (*step[span], _COLUMNS), (*statistic[span], 1))
    period = math.prod(step[span]) * inner
    # Short periods repeat until they fill whole vectors.
    length = period if period >= _COLUMNS else math.lcm(period, 32)
    repeats = length * max(1, _COLUMNS // length) // period
    return Pattern(1, 0, repeats * period, (repeats, *step[span], inner), (1, *statistic[span], 1))
