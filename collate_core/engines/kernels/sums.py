"""The state of an accumulator. It is on the host, whichever engine's kernel adds to it."""

import math

import numpy as np

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.host import LANES
from collate_core.engines.kernels.pattern import pattern_for
from collate_core.spec.moments import Moments
from collate_core.system.memory import aligned


class Sums:
    def __init__(self, step: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self._shape, self._pattern = shape, pattern_for(step, shape)
        cells = self._pattern.groups, t.STATE_FIELDS, -(-self._pattern.columns // LANES) * LANES
        self._state = aligned(math.prod(cells), np.float64).reshape(cells)
        self.clear()

    def clear(self) -> None:
        self._state[:] = 0
        self._state[:, t.LOW], self._state[:, t.HIGH] = np.inf, -np.inf

    def moments(self) -> Moments:
        pattern = self._pattern
        fields = self._state[..., : pattern.columns].swapaxes(0, 1).reshape(-1, *pattern.cells)
        cells = Moments(fields[t.TOTAL], fields[t.ORIGIN] + fields[t.MEAN], *fields[t.SQUARES :])
        pooled = cells.pooled(tuple(axis for axis, size in enumerate(pattern.varying) if size == 1))
        return Moments(*(np.reshape(field, self._shape) for field in pooled))
