"""Reads boxes from chunked arrays through slabs of whole chunks, so that no chunk is decoded over and over."""

import atexit
import math
import os
import tempfile
import threading
from collections import OrderedDict

import numpy as np

from collate_core.sources.arrays.layout import NamedArrays, Part
from collate_core.sources.arrays.stored import Box, Chunked
from collate_core.spec import limits
from collate_core.system import pulse
from collate_core.system.descriptors import grow

_SMALL = 1 << 20  # smaller slabs cost more in calls than they save
_LARGE = 8 << 20  # starting in the middle of a slab this large is no longer cheap
IN_MEMORY = 64 << 20  # a larger slab goes to a temporary file
_KEPT = 2 * IN_MEMORY


class _Recent:
    """The last slabs of this process: the next sequence along an S axis is often in the same ones."""

    def __init__(self) -> None:
        self.slabs: OrderedDict[tuple[object, ...], np.ndarray] = OrderedDict()
        self.lock = threading.Lock()

    def forget(self) -> None:
        self.slabs, self.lock = OrderedDict(), threading.Lock()

    def get(self, data: Chunked, dtype: np.dtype, box: Box) -> np.ndarray:
        key = (data, *((side.start, side.stop) for side in box))
        with self.lock:
            if key not in self.slabs:
                self.slabs[key] = _decode(data, dtype, box)
            self.slabs.move_to_end(key)
            while len(self.slabs) > 64 or sum(min(slab.nbytes, IN_MEMORY) for slab in self.slabs.values()) > _KEPT:
                self.slabs.popitem(last=False)
            return self.slabs[key]


_recent = _Recent()
os.register_at_fork(after_in_child=_recent.forget)
atexit.register(_recent.forget)


def _decode(data: Chunked, dtype: np.dtype, box: Box) -> np.ndarray:
    shape = tuple(side.stop - side.start for side in box)
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY:
        slab = np.empty(shape, dtype, data.order)
    else:
        with tempfile.TemporaryFile() as file:
            grow(file.fileno(), 0, size)
            slab = np.memmap(file, dtype, "r+", shape=shape, order=data.order)
    data.read_into(box, slab)
    pulse.beat()
    return slab


class Slabs:
    """A row of slabs along the stored axis that holds time."""

    def __init__(self, part: Part, data: Chunked) -> None:
        self._array, self._data = part.array, data
        self.axis = part.axis_of("T") or 0
        shape, chunk, across = part.array.shape, data.chunks[self.axis], part.axis_of("S")
        sides = [*shape]
        sides[self.axis] = chunk
        self.shared = across is not None
        if across is not None and across != self.axis:
            sides[across] = min(data.chunks[across], shape[across])
            if sides[across] > 1:
                # Sequences that share chunks are read one after another, so all of their steps must stay at hand.
                sides[self.axis] = shape[self.axis]
        self.nbytes = math.prod(sides) * part.array.dtype.itemsize
        self.length = sides[self.axis] * max(1, _SMALL // self.nbytes)
        self._held: list[tuple[Box, np.ndarray]] = []
        apart = across is not None and across != self.axis
        self._sequences = sides[across or 0] * max(1, _SMALL // self.nbytes) if apart else limits.SEQUENCES

    def sequences_from(self, index: int) -> int:
        """How many sequences lie between this one and the end of its slab."""
        return self._sequences - index % self._sequences

    def _slab(self, box: Box) -> np.ndarray:
        for held, slab in self._held:
            if held == box:
                return slab
        # The slab before stays too, for ranges that overlap.
        self._held = [(held, slab) for held, slab in self._held[-1:] if slab.nbytes <= IN_MEMORY // 2]
        self._held.append((box, (_recent.get if self.shared else _decode)(self._data, self._array.dtype, box)))
        return self._held[-1][1]

    def _whole_chunks(self, box: Box) -> list[slice]:
        return [
            slice(side.start - side.start % chunk, min(side.stop + -side.stop % chunk, size))
            for side, chunk, size in zip(box, self._data.chunks, self._array.shape, strict=True)
        ]

    def _pieces(self, box: Box) -> list[np.ndarray]:
        whole, wanted, pieces = self._whole_chunks(box), box[self.axis], []
        for start in range(wanted.start - wanted.start % self.length, wanted.stop, self.length):
            whole[self.axis] = slice(start, min(start + self.length, self._array.shape[self.axis]))
            inner = (slice(max(a.start - b.start, 0), a.stop - b.start) for a, b in zip(box, whole, strict=True))
            pieces.append(self._slab(tuple(whole))[tuple(inner)])
        return pieces

    def __getitem__(self, box: Box) -> np.ndarray:
        pieces = self._pieces(box)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, self.axis, dtype=self._array.dtype)

    def read_into(self, box: Box, out: np.ndarray) -> None:
        """`out` is C-contiguous. Enough whole chunks need no slab, and so no copy."""
        if 2 * out.nbytes >= _SMALL and self._data.order == "C" and self._whole_chunks(box) == list(box):
            self._data.read_into(box, out)
            pulse.beat()
        else:
            np.concatenate(self._pieces(box), self.axis, out=out)


def values_of(part: Part, path: str) -> Slabs | np.ndarray:
    """Either gives the values in a box."""
    return Slabs(part, part.array.data) if isinstance(part.array.data, Chunked) else part.array.mapped(path)


def cheap_starts(layout: NamedArrays) -> tuple[int, ...] | None:
    """The steps after the first where reading may start without decoding much in vain; None if any will do."""
    steps, every = layout.sizes["T"], 1
    for part in layout.parts:
        if isinstance(data := part.array.data, Chunked):
            slabs = Slabs(part, data)
            if data.sequential or (slabs.nbytes > _LARGE and part.groups[slabs.axis] != "T"):
                return ()
            if slabs.nbytes > _LARGE:
                every = max(every, slabs.length)
    if every == 1:
        return None
    return tuple(
        first + at for first in range(0, steps * layout.sizes.get("S", 1), steps) for at in range(0, steps, every)
    )[1:]
