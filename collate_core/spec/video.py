"""How the video store keeps pictures: as full-range BT.601 4:2:0, padded to even sizes, and in what order."""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from collate_core.spec.sequences import Count, Positive
from collate_core.spec.transform import Taps, Transform

OFFSETS = "{}_offsets"  # the tensor that has, for each step, where its packet begins and ends, and its CRC-32
QUALITY = 21
_SEGMENT = 128


class Video(Struct, frozen=True):
    """Steps that are `phases` apart lean on each other, so a dilated window decodes nothing between its steps.

    With 2 phases and an interval of 3, the packets are those of steps 0 2 4, 1 3 5, 6 8 10, and so on. Each of
    these chains starts with a keyframe.
    """

    streams: list[str]  # those that are lossy
    phases: Positive
    keyframe_interval: Positive
    quality: Count

    @property
    def block(self) -> int:
        """The steps of one chain of each phase. A sequence can be cut after any block."""
        return self.phases * self.keyframe_interval

    @property
    def segment(self) -> int:
        """The steps after which the encoder starts afresh, so that workers can share a sequence in any way."""
        return -(-_SEGMENT // self.block) * self.block


def even(size: int) -> int:
    return size + size % 2


@lru_cache(maxsize=64)
def halving(height: int, width: int) -> Transform:
    """From two full-size planes of chroma to the stored ones.

    Each filter is undone exactly by the interpolation that restores the size, where an average would blur twice.
    """
    sides = _halved(height, np.array([-1, 3, 3, -1]) / 4, -1), _halved(width, np.array([-1, 2, 6, 2, -1]) / 8, -2)
    return Transform((sides, sides), np.eye(2, 3, dtype=np.float32), 255, None, False)


def _halved(size: int, weights: np.ndarray, offset: int) -> Taps:
    places = (np.arange(0, size, 2)[:, None] + offset + np.arange(len(weights))).clip(0, size - 1)
    return Taps.summing(places, np.broadcast_to(weights, places.shape), size)
