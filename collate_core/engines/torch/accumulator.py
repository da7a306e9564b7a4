"""Moments of steps on a device, in float64."""

import math

import numpy as np
import torch
from torch import Tensor

from collate_core.engines.torch.convert import missing
from collate_core.engines.torch.lane import Lane
from collate_core.spec.moments import Moments


class TorchAccumulator:
    """The device takes each batch's moments, and the host merges them."""

    def __init__(self, lane: Lane, shape: tuple[int, ...], missing_value: float | None) -> None:
        self._lane, self._shape, self._missing_value = lane, shape, missing_value
        self._pooled = (0, *(axis + 1 for axis, size in enumerate(shape) if size == 1))
        self._moments = Moments(*(np.full(shape, value) for value in (0.0, 0.0, 0.0, np.inf, -np.inf)))

    def add(self, steps: Tensor) -> int:
        fit, counted = self._lane.steps_a_batch(steps.shape[1:]), 0
        with self._lane.working():
            for start in range(0, len(steps), fit):
                fields = self._lane.download(self._fields(steps[start : start + fit]))
                batch = Moments(*fields.reshape(-1, *self._shape))
                self._moments, counted = self._moments.merged(batch), counted + int(batch.total.sum())
        return steps.numel() - counted

    def _fields(self, steps: Tensor) -> Tensor:
        """Those of Moments, stacked."""
        absent, values = missing(steps, self._missing_value), steps.to(torch.float64, copy=True)

        def present(filler: float) -> Tensor:
            return values if absent is None else values.masked_fill_(absent, filler)

        low, high = present(math.inf).amin(self._pooled, True), present(-math.inf).amax(self._pooled, True)
        total = torch.full_like(low, values.numel() // low.numel())
        if absent is not None:
            total -= absent.sum(self._pooled, True)
        # Measured from a value of the data, so that a constant channel's mean is exact.
        origin = low.nan_to_num(posinf=0)
        values.sub_(origin)
        above = present(0).sum(self._pooled, True) / total.clamp(min=1)
        values.sub_(above)
        return torch.cat([total, origin + above, present(0).square_().sum(self._pooled, True), low, high])

    def snapshot(self) -> Moments:
        return self._moments

    def restore(self, snapshot: Moments) -> None:
        self._moments = snapshot

    def moments(self) -> Moments:
        return self._moments
