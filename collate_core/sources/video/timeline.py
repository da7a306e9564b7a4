"""When each frame is shown, and so which frame each step is."""

import base64
import math
import zlib
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

UNKNOWN = -(2**62)  # in place of a missing timestamp
_CUT_SPACING = 32


def packed(values: np.ndarray) -> str:
    """Integers as text for a listing. Evenly spaced ones take next to no room."""
    gaps = values.astype("<i8")
    gaps[1:] -= values[:-1]
    return base64.b64encode(zlib.compress(gaps.tobytes())).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").cumsum()


def usual_gap(times: np.ndarray) -> int:
    """The median time from one frame to the next, or 0 if there is none."""
    gaps = np.diff(times[times != UNKNOWN])
    gaps = np.sort(gaps[gaps > 0])
    return int(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 0


def faults(times: np.ndarray) -> int:
    """How many timestamps are missing, or no later than the one before."""
    return int((times == UNKNOWN).sum() + (np.diff(times[times != UNKNOWN]) <= 0).sum())


def mended(times: np.ndarray, period: int, longest: float) -> np.ndarray:
    """Times from 0 that never go back: where a stamp is missing or the clock jumps, a frame lasts one period."""
    known = np.flatnonzero(times != UNKNOWN)
    gaps = np.full(len(times), period)
    spans, counts = np.diff(times[known]), np.diff(known)
    # Of the frames between two stamps, the last takes up the slack.
    slack = spans - (counts - 1) * period
    if spans.any():
        gaps[known[1:]] = np.where((slack < 0) | (slack > longest), period, slack)
    gaps[0] = 0
    return gaps.cumsum()


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray  # of each frame in display order, in ticks
    end: int  # when the last frame's showing ends
    tick: Fraction  # in seconds
    fps: float | None  # None: every frame is a step

    @property
    def rate(self) -> float:
        return float(len(self.times) / ((self.end - int(self.times[0])) * self.tick))

    @property
    def steps(self) -> int:
        if self.fps is None:
            return len(self.times)
        return max(1, math.ceil((self.end - int(self.times[0]) - 2 * self._slack) / self._step))

    def frames_at(self, steps: np.ndarray) -> np.ndarray:
        if self.fps is None:
            return steps
        return np.searchsorted(self.times - self.times[0], steps * self._step + self._slack, "right") - 1

    def cuts(self, entries: np.ndarray) -> tuple[int, ...]:
        """The first step at or after each of these frames, thinned so that the pieces are worth a task."""
        if self.fps is not None:
            entries = np.ceil((self.times[entries] - self.times[0] - self._slack) / self._step).astype(np.int64)
        cuts = [0]
        for step in entries[entries < self.steps].tolist():
            if step - cuts[-1] >= _CUT_SPACING:
                cuts.append(step)
        return tuple(cuts[1:])

    @property
    def _step(self) -> float:
        assert self.fps
        return 1 / (self.fps * self.tick)

    @property
    def _slack(self) -> float:
        """How late a stamp may be through rounding: Matroska stores 2/30 s as 67 ms. A tick of a frame is exact."""
        return 0.5 if self.tick <= Fraction(1, 500) and self.rate * self.tick < 0.5 else 1e-6
