"""When each frame of a video is shown, and so which frame a step is under `--fps`."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray  # of each frame in display order, in ticks from the first
    end: float  # when the last frame's showing ends
    tick: Fraction  # in seconds

    @property
    def seconds(self) -> float:
        return float(self.end * self.tick)

    @property
    def rate(self) -> float:
        return len(self.times) / self.seconds

    def steps(self, fps: float) -> int:
        return max(1, math.ceil((self.end - 2 * self._slack) / self._step(fps)))

    def frames_at(self, steps: np.ndarray, fps: float) -> np.ndarray:
        return np.searchsorted(self.times, steps * self._step(fps) + self._slack, "right") - 1

    def steps_at(self, frames: np.ndarray, fps: float) -> np.ndarray:
        """The first step at or after each frame."""
        return np.ceil((self.times[frames] - self._slack) / self._step(fps)).astype(np.int64)

    def steps_before(self, seconds: float, fps: float | None) -> int:
        """The steps whose time is under this."""
        if fps:
            return min(math.ceil(seconds * fps - 1e-6), self.steps(fps))
        return int(self.times.searchsorted(seconds / self.tick - self._slack))

    def _step(self, fps: float) -> float:
        return 1 / (fps * self.tick)

    @property
    def _slack(self) -> float:
        """How late a stamp may be through rounding: Matroska stores 2/30 s as 67 ms. A tick of a frame is exact."""
        return 0.5 if self.tick <= Fraction(1, 500) and self.rate * self.tick < 0.5 else 1e-6
