"""The second stage of a transform, as data: steps to normalized, cast and laid-out samples."""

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
    pad: float = 0.0  # written as it is, wherever the index holds PADDING


class Faults(NamedTuple):
    """How many values a conversion could not carry over."""

    missing: int = 0
    overflowed: int = 0
    underflowed: int = 0  # not 0 before the cast, and 0 after it
