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
    def rate(self) -> float:
        return float(len(self.times) / (self.end * self.tick))

    def steps(self, fps: float) -> int:
        return max(1, math.ceil((self.end - 2 * self._slack) / self._step(fps)))

    def frames_at(self, steps: np.ndarray, fps: float) -> np.ndarray:
        return np.searchsorted(self.times, steps * self._step(fps) + self._slack, "right") - 1

    def steps_at(self, frames: np.ndarray, fps: float) -> np.ndarray:
        """The first step at or after each frame."""
        return np.ceil((self.times[frames] - self._slack) / self._step(fps)).astype(np.int64)

    def _step(self, fps: float) -> float:
        return 1 / (fps * self.tick)

    @property
    def _slack(self) -> float:
        """How late a stamp may be through rounding: Matroska stores 2/30 s as 67 ms. A tick of a frame is exact."""
        return 0.5 if self.tick <= Fraction(1, 500) and self.rate * self.tick < 0.5 else 1e-6
