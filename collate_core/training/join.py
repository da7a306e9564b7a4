"""Joins tensors or arrays of one dtype along a new first axis, padded if need be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from collate_core.engines.torch.convert import signed
from collate_core.training.memory import as_array, as_tensor, new_array, new_tensor

_LARGE_BATCH = 1 << 18  # elements from which a batch is worth memory that is used again
_LARGE_SAMPLE = 1 << 14  # elements from which a call for each sample costs less than a second copy
Shapes = Sequence[tuple[int, ...]]


def _tracked(tensors: list[torch.Tensor]) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


def join_tensors(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Raises RuntimeError if their shapes or devices differ."""
    first = tensors[0]
    if not first.is_cpu or first.layout != torch.strided:
        return torch.stack(tensors)
    if get_worker_info() is not None:
        # It writes straight to the shared memory that a worker's batch travels in.
        return default_collate(tensors)
    if first.numel() * len(tensors) < _LARGE_BATCH or _tracked(tensors):
        return torch.stack(tensors)
    return torch.stack(tensors, out=new_tensor((len(tensors), *first.shape), first.dtype, first.device))


def join_arrays(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    out = new_array((len(arrays), *arrays[0].shape), arrays[0].dtype.newbyteorder("="))
    out[...] = arrays
    return as_tensor(out)


def holds(dtype: torch.dtype, value: Any) -> bool:
    """Whether a pad value survives in this dtype: -100 would wrap around in uint8, and 0.5 be cut in int64."""
    if dtype.is_floating_point or dtype.is_complex:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


class Padding:
    """How samples of these shapes lie in a batch of the largest."""

    def __init__(self, shapes: Shapes) -> None:
        sizes = list(zip(*shapes, strict=True))
        self.shapes, self.lengths = shapes, sizes[0]
        self.shape = (len(shapes), *map(max, sizes))
        self.lengths_only = all(min(axis) == size for axis, size in zip(sizes[1:], self.shape[2:], strict=True))

    def join(self, values: list[Any], pad: float) -> torch.Tensor:
        first = values[0]
        if isinstance(first, np.ndarray):
            return as_tensor(self._fill(new_array(self.shape, first.dtype.newbyteorder("=")), values, pad))
        size = math.prod(self.shape[1:])
        if self.lengths_only and (not first.is_cpu or size < _LARGE_SAMPLE):
            return self._gather(values, pad)
        out = new_tensor(self.shape, first.dtype, first.device)
        if not first.is_cpu or size >= _LARGE_BATCH or _tracked(values):
            return self._fill(out, values, pad)
        # NumPy's calls are cheaper than torch's, whose threads gain nothing on samples of this size.
        self._fill(as_array(out), list(map(as_array, values)), pad)
        return out

    def mask(self) -> torch.Tensor:
        """True inside each sample's own shape."""
        mask: Any = new_array(self.shape, np.dtype(bool))
        mask.fill(False)
        if self.lengths_only:
            for row, length in enumerate(self.lengths):
                mask[row, :length] = True
        else:
            for row, shape in enumerate(self.shapes):
                mask[(row, *map(slice, shape))] = True
        return as_tensor(mask)

    def _fill(self, out: Any, values: list[Any], pad: float) -> Any:
        if self.lengths_only:
            for row, (value, length) in enumerate(zip(values, self.lengths, strict=True)):
                out[row, :length] = value
                out[row, length:] = pad
            return out
        out[...] = pad
        for row, (value, shape) in enumerate(zip(values, self.shapes, strict=True)):
            out[(row, *map(slice, shape))] = value
        return out

    def _gather(self, tensors: list[torch.Tensor], pad: float) -> torch.Tensor:
        """Lengths 2 and 1 pick steps [0, 1], [2, 3] of all steps in a row, of which the added last is padding."""
        steps = torch.cat([*tensors, tensors[0].new_full((1, *self.shape[2:]), pad)])
        lengths, positions = np.array(self.lengths)[:, None], np.arange(self.shape[1])
        index = np.where(positions < lengths, lengths.cumsum(0) - lengths + positions, len(steps) - 1)
        picked = signed(steps).index_select(0, torch.from_numpy(index.ravel()).to(steps.device))
        return (picked if picked.dtype == steps.dtype else picked.view(steps.dtype)).view(self.shape)
