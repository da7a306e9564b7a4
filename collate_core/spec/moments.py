"""Running statistics that merge without losing precision."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Float64 arrays of one shape, with an entry for each thing that keeps its own statistics."""

    total: np.ndarray  # values counted
    mean: np.ndarray
    squares: np.ndarray  # sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.squares, 0) / np.maximum(self.total, 1))

    def pooled(self, axes: tuple[int, ...]) -> "Moments":
        """Merge the entries along these axes (Chan, Golub and LeVeque)."""
        total = self.total.sum(axes, keepdims=True)
        low = self.low.min(axes, keepdims=True)
        # Measured from a value of the data, so that a constant channel's mean is exact.
        origin = np.where(total > 0, low, 0)
        mean = origin + (self.total * (self.mean - origin)).sum(axes, keepdims=True) / np.maximum(total, 1)
        squares = (self.squares + self.total * (self.mean - mean) ** 2).sum(axes)
        return Moments(total.squeeze(axes), mean.squeeze(axes), squares, low.squeeze(axes), self.high.max(axes))

    def by_runs(self, starts: np.ndarray) -> "Moments":
        """Merge the entries along the first axis, from each of these places to the next."""
        total, counts = np.add.reduceat(self.total, starts), np.diff(starts, append=len(self.total))
        mean = np.add.reduceat(self.total * self.mean, starts) / np.maximum(total, 1)
        squares = np.add.reduceat(self.squares + self.total * (self.mean - mean.repeat(counts, 0)) ** 2, starts)
        return Moments(
            total, mean, squares, np.minimum.reduceat(self.low, starts), np.maximum.reduceat(self.high, starts)
        )

    def merged(self, other: "Moments") -> "Moments":
        return Moments(*map(np.stack, zip(self, other, strict=True))).pooled((0,))
