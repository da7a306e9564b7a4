"""The second stage of a transform, as data: steps to normalized, cast and laid-out samples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

PADDING = -1  # in an index of steps


@dataclass(frozen=True, eq=False)
class Conversion:
    """`(value - shift) * scale`, worked in float64, then rounded to `target` by way of float32 if that is narrower.

    Engines cache their work by identity, so make each conversion once and reuse it.
    """

    source: str
    target: str  # a floating type, or the same as `source`
    shape: tuple[int, ...]  # of one step
    order: tuple[int, ...]  # a sample's axes, as positions in (T, *shape)
    shift: np.ndarray | None = None  # float64, with the rank of `shape` and broadcastable to it
    scale: np.ndarray | None = None
    missing_value: float | None = None  # like NaN and infinity, it becomes 0 and is counted
    # A shift and a scale for each line of a listing. The engine gets float64 steps that they have been applied to.
    by_line: tuple[np.ndarray, np.ndarray] | None = None
    pad: float = 0.0  # written as it is, wherever the index holds PADDING

    @property
    def terms(self) -> tuple[np.ndarray, ...]:
        """The shift and the scale in one shape, with 0 and 1 where there are none."""
        neutral = np.zeros((1,) * len(self.shape))
        shift, scale = neutral if self.shift is None else self.shift, neutral + 1 if self.scale is None else self.scale
        return np.broadcast_arrays(shift, scale)

    def checked_index(self, index: np.ndarray, steps: int, out: np.ndarray) -> np.ndarray:
        """Kernels check no bounds."""
        if not (out.flags.c_contiguous and out.size == index.size * math.prod(self.shape)):
            raise ValueError("out must be C-contiguous, and fit the index")
        if index.size and index.max() >= steps:
            raise IndexError(f"step {index.max()} of {steps}")
        return np.ascontiguousarray(index, np.int64)


class Faults(NamedTuple):
    """How many values a conversion could not carry over."""

    missing: int = 0
    overflowed: int = 0
    underflowed: int = 0  # not 0 before the cast, and 0 after it
