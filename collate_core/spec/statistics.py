"""Normalization statistics, and the shift and scale that follow from them."""

import math
from typing import Any

import numpy as np
from msgspec import Struct

from collate_core.spec.sequences import Stream

FORMAT = 2  # the newest
_ENDS = {"minmax": ("min", "max"), "quantile": ("q01", "q99")}  # the figures that become -1 and 1


class StreamStatistics(Struct, frozen=True, omit_defaults=True):
    """Each list has an entry a channel, nested if `per` names several axes. Pictures are in units of 0..1."""

    method: str
    per: str = "C"
    mean: list[Any] = []
    std: list[Any] = []  # 1 for a constant channel
    min: list[Any] = []  # these three are empty unless the statistics were fitted
    max: list[Any] = []
    count: list[Any] = []
    constant: list[int] = []  # flat positions of the channels that never vary
    channels: tuple[str, ...] = ()
    q01: list[Any] = []  # the 1st and 99th percentiles, for the method quantile
    q99: list[Any] = []
    sequences: list[str] = []  # if `per` has S: the id behind each entry of the lists, whose first axis that is
    classes: tuple[str, ...] = ()  # the name behind each number, in a stream of classes
    place: str = ""  # a digest of the coordinates along the axes in `per`, where the files have them
    units: tuple[str, ...] = ()  # of each variable that they were fitted on, where the files have them

    @property
    def format(self) -> int:
        """The oldest format whose readers apply these rightly."""
        return 2 if self.method == "quantile" or "S" in self.per else 1

    @property
    def figures(self) -> dict[str, list[Any]]:
        """The two that the method uses."""
        return {field: getattr(self, field) for field in _ENDS.get(self.method, ("mean", "std"))}

    def mismatch(self, stream: Stream) -> str | None:
        """Why these cannot normalize the stream, worded to follow "the statistics"."""
        if self.method == "none":
            return None
        try:
            pair = np.array(list(self.figures.values()), np.float64)
        except (TypeError, ValueError):
            return "are not two lists of as many numbers"
        cells = pair[0].size
        if "S" in self.per:
            if not self.sequences or pair.shape[1:2] != (len(self.sequences),):
                return "do not have an entry for each of their sequences"
            pair = pair if np.isfinite(pair).all() and (self.method in _ENDS or (pair[1] > 0).all()) else pair * np.nan
            pair = pair[:, 0]
        wanted = math.prod(statistic_shape(stream, self.per))
        if pair[0].size not in (1, wanted) or (self.count and pair[0].size != wanted):
            return f"have {pair[0].size} values, but it has {wanted} channel{'s' * (wanted > 1)}"
        # As many values in another arrangement would each go to the wrong node and channel.
        sizes = {axis: size for axis, size in zip(stream.axes, stream.shape, strict=True) if axis in self.per}
        axes, shape = "".join(sizes), tuple(sizes.values())
        if pair.ndim > 2 and len(axes) > 1 and (self.per.lstrip("S"), pair.shape[1:]) != (axes, shape):
            return f"have the axes {self.per} of shape {pair.shape[1:]}, but it has {axes} of shape {shape}"
        if not np.isfinite(pair).all() or (self.method not in _ENDS and (pair[1] <= 0).any()):
            return "hold a std of 0 or less, or a value that is not finite"
        if self.channels and stream.channels and self.channels != stream.channels:
            return f"are for the channels {', '.join(self.channels)}, but it has {', '.join(stream.channels)}"
        return None if all(0 <= i < cells for i in self.constant) else "call a channel constant that is not there"

    def shift_and_scale(self, stream: Stream) -> tuple[np.ndarray, np.ndarray]:
        """Float64 arrays that broadcast over a step, so that `(stored - shift) * scale` is normalized.

        Statistics of each sequence have one more axis in front.
        """
        centre, spread = (np.array(each, np.float64) for each in self.figures.values())
        if self.method in _ENDS:
            low, high = centre, spread
            centre, spread = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)
        shape = statistic_shape(stream, self.per if centre.size > 1 else "")
        shape = (len(self.sequences), *shape) if self.sequences else shape
        shift = centre.reshape(shape) * stream.peak
        if stream.framing and self.constant:
            # Undo the rounding of level / peak * peak, so that a constant channel gives exactly 0.
            shift.flat[self.constant] = np.round(shift.flat[self.constant])
        return shift, 1 / (spread.reshape(shape) * stream.peak)

    def terms_of(self, stream: Stream, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the scale of each of these sequences. One that was skipped has none, and gets any."""
        places = {id: place for place, id in enumerate(self.sequences)}
        rows, (shift, scale) = np.array([places.get(id, 0) for id in ids]), self.shift_and_scale(stream)
        return shift[rows], scale[rows]


class Statistics(Struct, frozen=True):
    format: int
    streams: dict[str, StreamStatistics]

    @classmethod
    def by_stream(cls, streams: dict[str, StreamStatistics]) -> "Statistics":
        return cls(max((each.format for each in streams.values()), default=1), streams)

    def of(self, stream: str) -> StreamStatistics | None:
        """A stream's statistics, unless it is left unchanged."""
        found = self.streams.get(stream)
        return found if found and found.method != "none" else None


def statistic_shape(stream: Stream, per: str) -> tuple[int, ...]:
    """A CHW step of (3, 224, 224) per C has statistics of shape (3, 1, 1)."""
    return tuple(size if axis in per else 1 for axis, size in zip(stream.axes, stream.shape, strict=True))


def nested(values: np.ndarray, stream: Stream, per: str) -> list:
    shape = [size for axis, size in zip(stream.axes, stream.shape, strict=True) if axis in per]
    return values.reshape([-1] * ("S" in per) + (shape or [1])).tolist()
