"""Drives the picture kernels."""

import ctypes
from functools import lru_cache

import numpy as np

from collate_core.engines.cpu.loader import kernel
from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.host import LANES
from collate_core.spec.pictures import Form, Framing, sample_dtype
from collate_core.spec.transform import TAPS_KEPT, Taps, Transform, transform_for
from collate_core.system.memory import aligned


@lru_cache(maxsize=TAPS_KEPT)
def _banded(taps: Taps) -> tuple[int, int, np.ndarray, np.ndarray]:
    """Regroup column weights so that one vector of outputs is a small dense matrix product.

    Returns the first stored column in use, how many are, each block's first column from there, and the weights as
    (blocks, reach, LANES).
    """
    outputs, count = taps.weights.shape
    left, right = taps.span
    used = right - left
    blocks = np.pad(taps.first - left, (0, -outputs % LANES), "edge").reshape(-1, LANES)
    reach = int(np.ptp(blocks, axis=1).max()) + count
    firsts = np.minimum(blocks.min(1), used - reach)
    weights = aligned(len(blocks) * reach * LANES, np.float32).reshape(-1, reach, LANES)
    block, lane = np.divmod(np.arange(outputs)[:, None], LANES)
    weights[block, taps.first[:, None] - left - firsts[block] + np.arange(count), lane] = taps.weights
    return left, used, firsts, weights


class Renderer:
    """Renders pictures of one form. Its tables hold addresses, so it keeps every array that they point to."""

    def __init__(self, transform: Transform, form: Form, bits: int) -> None:
        self._kept: list[np.ndarray] = []
        height, width = (len(taps.first) for taps in transform.planes[0])
        records, widest = [], 0
        for components, (down, across) in zip(form.components, transform.planes, strict=True):
            left, used, firsts, weights = _banded(across)
            records += [components, left * components, used * components, *map(self._address, down)]
            records += [down.weights.shape[1], self._address(firsts), self._address(weights), weights.shape[1]]
            widest = max(widest, used * components)
        # An odd number of cache lines, so that the eight rows never share a cache set.
        line_pitch, small_pitch = (-(-widest // 16) | 1) * 16, -(-width // LANES) * LANES
        terms, factors = transform.mixing
        header = [height, width, len(form.components), len(terms), transform.peak]
        header += [self._address(terms * t.ROWS * small_pitch), self._address(factors)]
        header += [self._address(aligned(t.ROWS * line_pitch, np.float32)), line_pitch]
        header += [self._address(aligned(sum(form.components) * t.ROWS * small_pitch, np.float32)), small_pitch]
        self.table = self._address(np.array(header + records))
        self._places = (ctypes.c_int64 * (2 * len(form.components)))()
        self._places_at = ctypes.addressof(self._places)

        target, channels = f"uint{bits}", len(terms) if transform.tone is None else transform.tone.shape[-1]
        self.shape = (channels, width, height) if transform.transpose else (channels, height, width)
        self.kernel = kernel("render", sample_dtype(form.depth), transform.levels)
        self._unturned = np.empty((channels, height, width), target) if transform.transpose else None
        self._tone = None
        if transform.tone is not None:
            table = np.array([height * width, self._address(transform.tone), *transform.tone.shape[2:]])
            rgb = np.empty((3, height, width), np.uint16)
            self._tone = kernel("tone", target), self._address(table), self._address(rgb)

    @classmethod
    def framing(cls, form: Form, framing: Framing) -> "Renderer":
        return cls(transform_for(form, framing), form, framing.bits)

    def _address(self, array: np.ndarray) -> int:
        self._kept.append(np.ascontiguousarray(array))
        return self._kept[-1].ctypes.data

    def __call__(self, planes: tuple[np.ndarray, ...], out: np.ndarray) -> None:
        if out.shape != self.shape:
            raise ValueError(f"a picture of {self.shape} does not fit {out.shape}")
        places = self._places
        for number, plane in enumerate(planes):
            places[2 * number], places[2 * number + 1] = plane.ctypes.data, plane.strides[0]
        address = (out if self._unturned is None else self._unturned).ctypes.data
        if self._tone is None:
            self.kernel(self.table, self._places_at, address)
        else:
            tone, table, rgb = self._tone
            self.kernel(self.table, self._places_at, rgb)
            tone(table, rgb, address)
        if self._unturned is not None:
            np.copyto(out, self._unturned.swapaxes(1, 2))
