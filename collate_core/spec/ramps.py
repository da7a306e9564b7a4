"""Long rows of numbers that mostly rise in even steps, such as times, in next to no room."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from msgspec import Struct
from zlib_ng import zlib_ng


class Ramps(Struct, frozen=True, gc=False):
    """Runs of equal differences: 10, 12, 14, 15 is 10 once, 2 twice and 1 once. Any 64-bit type is kept exactly."""

    length: int
    dtype: str
    runs: bytes  # deflated int64: each run's difference, and then each run's count

    @classmethod
    def of(cls, values: np.ndarray) -> "Ramps":
        return cls.joined([runs_of(values)], values.dtype.str)

    @classmethod
    def joined(cls, blocks: Iterable[np.ndarray], dtype: str) -> "Ramps":
        """From the `runs_of` blocks that follow each other, and that are not used again."""
        last, blocks = np.zeros(1, np.int64), [block for block in blocks if block.size]
        for block in blocks:
            end = block[:1] @ block[1]
            block[0, :1] -= last
            last = end
        runs = np.concatenate([np.zeros((2, 0), np.int64), *blocks], axis=1)
        return cls(int(runs[1].sum()), dtype, zlib_ng.compress(runs, 1))

    @classmethod
    def chained(cls, parts: list["Ramps"]) -> "Ramps":
        """In the type that holds them all."""
        dtype = np.result_type(*{part.dtype for part in parts}).str
        blocks = (
            _runs(part.runs).copy() if part.dtype == dtype else runs_of(part.values().astype(dtype)) for part in parts
        )
        return parts[0] if len(parts) == 1 else cls.joined(blocks, dtype)

    def tiled(self, count: int) -> "Ramps":
        runs = np.tile(once := _runs(self.runs), count)
        runs[0, once.shape[1] :: once.shape[1]] -= once[0] @ once[1]
        return Ramps.joined([runs], self.dtype)

    def differences(self, starts: np.ndarray) -> np.ndarray:
        """Each difference between neighbours at least once, except those that lead up to these rising places."""
        if np.dtype(self.dtype).kind == "f":
            return np.delete(np.diff(self.values(), prepend=0), starts)
        differences, ends, _ = _unpacked(self.runs)
        others = ends - starts.searchsorted(ends)  # up to the end of each run
        others[1:] -= others[:-1].copy()
        return differences[others > 0]

    def __len__(self) -> int:
        return self.length

    def at(self, places: np.ndarray) -> np.ndarray:
        differences, ends, lasts = _unpacked(self.runs)
        run = ends.searchsorted(places, "right")
        return (lasts[run] - (ends[run] - 1 - places) * differences[run]).view(self.dtype)

    def values(self) -> np.ndarray:
        differences, ends, _ = _unpacked(self.runs)
        return differences.repeat(np.diff(ends, prepend=0)).cumsum().view(self.dtype)


def runs_of(values: np.ndarray) -> np.ndarray:
    """Differences and counts. The first run is the first value alone."""
    bits = values.view(np.int64)
    differences = bits.copy()
    differences[1:] -= bits[:-1]
    changes = np.ones(len(bits) + 1, bool)
    changes[2:-1] = differences[2:] != differences[1:-1]
    starts = np.flatnonzero(changes)
    return np.array([differences[starts[:-1]], starts[1:] - starts[:-1]])


def _runs(deflated: bytes) -> np.ndarray:
    return np.frombuffer(zlib_ng.decompress(deflated), "<i8").reshape(2, -1)


@lru_cache(maxsize=8)
def _unpacked(runs: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    differences, counts = _runs(runs)
    return differences, counts.cumsum(), (differences * counts).cumsum()
