"""Drives the value kernels."""

import ctypes
import math

import numpy as np

from collate_core.engines.cpu.loader import kernel
from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.host import LANES
from collate_core.engines.kernels.pattern import pattern_for
from collate_core.engines.kernels.sums import Sums
from collate_core.spec.conversion import PADDING, Conversion, Faults
from collate_core.spec.dtypes import bits_dtype, is_float
from collate_core.spec.sequences import Stream
from collate_core.system.memory import aligned

_Table = ctypes.c_int64 * (t.PITCH + 1)
_SCRATCH_BYTES = 1 << 19
_PAST_CACHE_BYTES = 8 << 20  # so much output would only push everything else out of the cache


def _specials(missing_value: float | None, pad: float = 0.0) -> np.ndarray:
    return np.array([math.nan if missing_value is None else missing_value, pad], np.float64)


def _is_faultless(source: str, shift: np.ndarray, scale: np.ndarray) -> bool:
    """Whether no level of a picture can overflow or underflow, even in float16."""
    if source not in ("uint8", "uint16"):
        return False
    farthest, nearest = np.maximum(abs(shift), abs(np.iinfo(source).max - shift)), abs(shift - np.round(shift))
    return bool((farthest * scale < 6e4).all() and (np.where(nearest, nearest, 1) * scale > 1e-7).all())


class Converter:
    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion
        shift, scale = conversion.terms
        # In a layout such as CTHW, each channel of a sample is a layer, whose steps are its planes.
        self._layered = len(conversion.shape) > 1 and conversion.order == (1, 0, *range(2, len(conversion.order)))
        step = conversion.shape[self._layered :]
        pattern = pattern_for(step, shift.shape[self._layered :])
        self._faults = np.zeros(3, np.int64)
        self._kept = _specials(conversion.missing_value, conversion.pad), pattern.spread(shift), pattern.spread(scale)
        addresses = [array.ctypes.data for array in self._kept]
        self._table = np.zeros(t.CONVERTING_FIELDS, np.int64)
        self._table[: t.INDEX] = *pattern[:3], math.prod(step), 0, *addresses
        self._table[[t.LAYER_CELLS, t.ALL_CELLS]] = math.prod(pattern.cells), self._kept[1].size
        self._table[[t.FAULTS, t.FAULTLESS]] = self._faults.ctypes.data, _is_faultless(conversion.source, shift, scale)
        self._copies = not is_float(conversion.target)
        self._kernel = kernel("copy") if self._copies else kernel("convert", conversion.source, conversion.target)
        self._table[t.STEP] *= bits_dtype(conversion.source).itemsize if self._copies else 1
        self._address, self._scratch = self._table.ctypes.data, np.empty(0, np.uint8)

    def __call__(self, steps: np.ndarray, index: np.ndarray, out: np.ndarray) -> Faults:
        if not steps.flags.c_contiguous:
            raise ValueError("steps must be C-contiguous")
        index = self.conversion.checked_index(index, len(steps), out)
        return self.gather(index, out, steps.ctypes.data, math.prod(steps.shape[1:]) * steps.itemsize)

    def gather(self, index: np.ndarray, out: np.ndarray, origin: int = 0, pitch: int = 1) -> Faults:
        """The steps at `origin + index * pitch`, or by default at the addresses in `index`. Nothing is checked."""
        order, shape = self.conversion.order, (*index.shape, *self.conversion.shape)
        self._table[t.SOURCE], self._table[t.PITCH] = origin, pitch
        if order == tuple(sorted(order)):
            return self._time_first(index, out.reshape(shape))
        if self._layered:
            size = math.prod(shape[3:]) * bits_dtype(self.conversion.source).itemsize
            planes = index[:, None] * pitch + size * np.arange(shape[2])[:, None]
            planes, self._table[t.PITCH] = np.where(index[:, None] == PADDING, PADDING, planes), 1
            return self._time_first(np.ascontiguousarray(planes), out.reshape(*planes.shape, *shape[3:]))
        # Convert a few steps at a time and turn them while they are in the cache.
        turned = out.reshape(len(index), *(shape[1 + axis] for axis in order)).transpose(0, *np.argsort(order) + 1)
        fit = max(1, _SCRATCH_BYTES // turned[0, 0].nbytes) if index.size else 1
        samples, faults = max(1, fit // index.shape[1]), np.zeros(3, np.int64)
        for row in range(0, len(index), samples):
            for position in range(0, index.shape[1], fit):
                block = np.s_[row : row + samples, position : position + fit]
                target = turned[block]
                if self._scratch.size < target.nbytes:
                    self._scratch = np.empty(target.nbytes, np.uint8)
                plain = self._scratch[: target.nbytes].view(out.dtype).reshape(target.shape)
                faults += self._time_first(np.ascontiguousarray(index[block]), plain)
                _copy_turned(plain, target, order[-1] + 1)
        return Faults(*faults.tolist())

    def _time_first(self, index: np.ndarray, out: np.ndarray) -> Faults:
        self._table[t.INDEX], self._table[t.PAST_CACHE] = index.ctypes.data, out.nbytes > _PAST_CACHE_BYTES
        self._table[t.LAYER_STEPS] = index.shape[-1] if self._layered else index.size
        self._kernel(self._address, index.size, out.ctypes.data)
        if not self._copies:
            return Faults(*self._faults.tolist())
        padded, missing = index == PADDING, 0
        if self.conversion.missing_value is not None:
            absent = out == self.conversion.missing_value
            absent[padded] = False
            out[absent], missing = 0, int(absent.sum())
        out[padded] = self.conversion.pad
        return Faults(missing)


def _copy_turned(source: np.ndarray, target: np.ndarray, innermost: int) -> None:
    if target.shape[innermost] > 4:
        np.copyto(target, source)
        return
    # NumPy loops innermost over the target's last axis, which is slow for three colours.
    for into, part in zip(np.moveaxis(target, innermost, 0), np.moveaxis(source, innermost, 0), strict=True):
        np.copyto(into, part)


class CpuAccumulator(Sums):
    def __init__(self, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> None:
        super().__init__(stream.shape, shape)
        self._kept = _specials(missing_value), self._state, aligned(t.TILE_ROWS * LANES, np.float64)
        self._table = np.array([*self._pattern[:3], 0, 0, *(array.ctypes.data for array in self._kept)])
        self._address, self._kernel = self._table.ctypes.data, kernel("accumulate", stream.dtype)

    def add(self, steps: np.ndarray) -> int:
        return self._kernel(self._address, steps.size, steps.ctypes.data) if steps.size else 0


def copy_from(addresses: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of C-contiguous `out` from its address, which the caller vouches for."""
    table = _Table()
    table[t.INDEX], table[t.STEP], table[t.PITCH] = addresses.ctypes.data, out.nbytes // addresses.size, 1
    kernel("copy")(ctypes.addressof(table), addresses.size, out.ctypes.data)
