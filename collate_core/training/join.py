"""Joins tensors or arrays of one dtype along a new first axis, padded if need be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from collate_core.training.memory import as_tensor


def join_tensors(tensors: list[torch.Tensor]) -> torch.Tensor:
    # In a DataLoader's worker, that writes straight to the shared memory that a batch travels in.
    shared = get_worker_info() is not None and tensors[0].is_cpu and tensors[0].layout == torch.strided
    return default_collate(tensors) if shared else torch.stack(tensors)


def join_arrays(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return as_tensor(np.array(arrays, arrays[0].dtype.newbyteorder("=")))


def holds(dtype: torch.dtype, value: Any) -> bool:
    """Whether a pad value survives in this dtype: -100 would wrap around in uint8, and 0.5 be cut in int64."""
    if dtype.is_floating_point or dtype.is_complex:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


class Padding:
    """How samples of these shapes lie in a batch of the largest."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.shapes, self.shape = shapes, (len(shapes), *map(max, zip(*shapes, strict=True)))

    def join(self, values: list[Any], pad: float) -> torch.Tensor:
        if isinstance(first := values[0], np.ndarray):
            return as_tensor(self._fill(np.full(self.shape, pad, first.dtype.newbyteorder("=")), values))
        return self._fill(first.new_full(self.shape, pad), values)

    def mask(self) -> torch.Tensor:
        """True inside each sample's own shape."""
        return as_tensor(self._fill(np.zeros(self.shape, bool), [True] * len(self.shapes)))

    def _fill(self, out: Any, values: list[Any]) -> Any:
        for row, (value, shape) in enumerate(zip(values, self.shapes, strict=True)):
            out[(row, *map(slice, shape))] = value
        return out
