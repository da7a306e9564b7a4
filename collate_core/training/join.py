"""Joins tensors or arrays of one dtype along a new first axis, padded if need be."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from collate_core.engines.torch.convert import signed
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.training.memory import as_array, as_tensor, new_array, new_tensor

_LARGE_BATCH = 1 << 18  # elements from which a batch is worth memory that is used again
_LARGE_SAMPLE = 1 << 12  # elements from which a call for each sample costs less than a second copy
_LONG_ROW = 1 << 14  # elements from which clearing a sample's padding beats copying it
_SERIAL = (1 << 15) - 1  # up to so many elements, torch.cat does not prepare threads for each piece
Shapes = Sequence[tuple[int, ...]]


def _suit_numpy(tensors: list[torch.Tensor]) -> bool:
    first = tensors[0]
    known = str(first.dtype).removeprefix("torch.") in SAFETENSORS_CODES
    return known and first.is_cpu and not any(tensor.requires_grad for tensor in tensors)


def join_tensors(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Raises RuntimeError if their shapes or devices differ."""
    first = tensors[0]
    if not first.is_cpu or first.layout != torch.strided:
        return torch.stack(tensors)
    if get_worker_info() is not None:
        # It writes straight to the shared memory that a worker's batch travels in.
        return default_collate(tensors)
    if first.numel() * len(tensors) >= _LARGE_BATCH:
        # Torch refuses `out` where gradients are needed. Any other fault is raised again below.
        with suppress(RuntimeError):
            return torch.stack(tensors, out=new_tensor((len(tensors), *first.shape), first.dtype))
    return torch.stack(tensors)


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
        self._size, self._step = math.prod(self.shape[1:]), math.prod(self.shape[2:])
        self._by_steps = self.lengths_only and self._size < _LARGE_BATCH  # worth joining in few calls

    def join(self, values: list[Any], pad: float) -> torch.Tensor:
        first = values[0]
        if isinstance(first, np.ndarray):
            return as_tensor(self._fill_array(new_array(self.shape, first.dtype.newbyteorder("=")), values, pad))
        out = new_tensor(self.shape, first.dtype, first.device)
        # NumPy's calls are cheaper than torch's, whose threads gain nothing on samples below this size.
        if self._size < _LARGE_BATCH and _suit_numpy(values):
            if self._by_steps and 0 < self._size < _LARGE_SAMPLE:
                self._scatter(as_array(out), values, pad)
            else:
                self._fill_array(as_array(out), list(map(as_array, values)), pad)
        elif self._by_steps:
            signed(out.fill_(pad))[as_tensor(self._flags(1))] = signed(torch.cat(values))
        else:
            self._fill(out, values, pad)
        return out

    def mask(self) -> torch.Tensor:
        """True inside each sample's own shape."""
        if self._by_steps:
            return as_tensor(self._flags(self._step).reshape(self.shape))
        return as_tensor(self._fill(new_array(self.shape, np.dtype(bool)), [True] * len(self.shapes), False))

    def _flags(self, width: int) -> np.ndarray:
        """A row a sample, with `width` flags a step. Rows are cut from 111000: lengths 1 and 2 start at 2 and 1."""
        size = self.shape[1] * width
        edge = np.zeros(2 * size, bool)
        edge[:size] = True
        by_length = np.ndarray((self.shape[1] + 1, size), bool, edge, offset=size, strides=(-width, 1))
        return by_length[np.array(self.lengths)]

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

    def _fill_array(self, out: np.ndarray, arrays: list[np.ndarray], pad: float) -> np.ndarray:
        if self.lengths_only and self._size >= _LONG_ROW and not any(np.array(pad, out.dtype).tobytes()):
            as_bytes = out.reshape(*self.shape[:2], self._step).view(np.uint8)
            for row, array in enumerate(arrays):
                out[row, : len(array)] = array
                as_bytes[row, len(array) :] = 0
            return out
        if not self._by_steps:
            return self._fill(out, arrays, pad)
        # The batch's memory is each sample, followed by its padding.
        filler = np.full(self.shape[1:], pad, out.dtype)
        pieces = [piece for array in arrays for piece in (array, filler[len(array) :])]
        np.concatenate(pieces, out=out.reshape(len(out) * len(filler), *self.shape[2:]))
        return out

    def _scatter(self, out: np.ndarray, tensors: list[torch.Tensor], pad: float) -> None:
        """Many samples a call. With a whole step as one item, NumPy copies each run of real steps at once."""
        out[...] = pad
        step, count = np.dtype((np.void, self._step * out.itemsize)), _SERIAL // self._size
        steps, real = out.reshape(len(out), -1).view(step), self._flags(1)
        for start in range(0, len(out), count):
            rows = slice(start, start + count)
            steps[rows][real[rows]] = as_array(torch.cat(tensors[rows])).ravel().view(step)
