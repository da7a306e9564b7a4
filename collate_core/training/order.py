"""Which samples a rank reads, and when: pure functions of the seed and the epoch.

Nothing here draws from a random generator, so an order outlives library upgrades and needs no memory for a whole epoch.
"""

import hashlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from torch import distributed

from collate_core.spec.errors import UsageError

_ROUNDS = 8
_LEAST_BITS = 8  # halves of a bit or two would mix poorly
BLOCK = 1 << 14  # positions worked out at a time


def _keys(purpose: str, seed: int, epoch: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(f"{purpose} {seed} {epoch}".encode()).digest(8 * _ROUNDS), "<u8")


def _mixed(values: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, in place."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values ^= values >> shift
        values *= factor
    values ^= values >> 31
    return values


def shuffled(positions: np.ndarray, count: int, seed: int, epoch: int, purpose: str = "order") -> np.ndarray:
    """The samples at these positions of a permutation of `range(count)`.

    A Feistel network permutes the next power of two; what lands past `count` goes through it again.
    """
    keys, bits = _keys(purpose, seed, epoch), max(_LEAST_BITS, (count - 1).bit_length())
    low_bits = bits // 2
    low_mask, high_mask = (1 << low_bits) - 1, (1 << (bits - low_bits)) - 1
    samples, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        high, low = samples[pending] >> low_bits, samples[pending] & low_mask
        for first, second in keys.reshape(-1, 2):
            high ^= _mixed(low + first) & high_mask
            low ^= _mixed(high + second) & low_mask
        samples[pending] = walked = (high << low_bits) | low
        pending = pending[walked >= count]
    return samples.astype(np.int64)


def draws(samples: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """A random non-negative int64 for each sample, whichever rank or batch it is in."""
    first, second = _keys("window", seed, epoch)[:2]
    return (_mixed(_mixed(samples.astype(np.uint64) + first) + second) >> 1).astype(np.int64)


def uniform(draws: np.ndarray, count: int) -> np.ndarray:
    """So many numbers from 0 up to 1 for each draw, as SplitMix64 gives them for that seed."""
    states = draws.astype(np.uint64)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    return (_mixed(states) >> 11) / (1 << 53)


@dataclass(frozen=True)
class Order:
    """All ranks follow one order of the samples, and take turns: rank 1 of 3 has positions 1, 4, 7 and so on.

    So one number, the positions that all ranks together have used, says how far an epoch has come.
    """

    samples: int
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    exact: bool = False

    @property
    def stride(self) -> int:
        """The positions that one batch on every rank uses."""
        return self.batch_size * self.world_size

    def identity(self) -> dict[str, Any]:
        """What a saved state must share with this order."""
        return {"samples": self.samples, "shuffle": self.shuffle, "seed": self.seed}

    def dealing(self) -> dict[str, Any]:
        """What it must share besides, in the middle of an epoch."""
        return {}

    def positions(self, used: int) -> range:
        """This rank's share of what is left. Positions past the last sample wrap around to the first."""
        left = self.samples - used
        if self.drop_last:
            left -= left % self.stride
        elif not self.exact:
            left += -left % self.world_size
        return range(used + self.rank, used + left, self.world_size)

    def batch_count(self, used: int) -> int:
        return -(-len(self.positions(used)) // self.batch_size)

    def used_after(self, used: int, batches: int) -> int:
        over = self.drop_last and batches == self.batch_count(used)
        return self.samples if over else min(used + batches * self.stride, self.samples)

    def at(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        samples = positions % self.samples
        return shuffled(samples, self.samples, self.seed, epoch) if self.shuffle else samples

    def batches(self, epoch: int, used: int) -> Iterator[np.ndarray]:
        positions, block = self.positions(used), -(-BLOCK // self.batch_size) * self.batch_size
        for first in range(0, len(positions), block):
            part = positions[first : first + block]
            samples = self.at(np.arange(part.start, part.stop, part.step), epoch)
            yield from (samples[at : at + self.batch_size] for at in range(0, len(samples), self.batch_size))


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """A loader's rank and the number of ranks, checked."""
    if (rank is None) != (world_size is None):
        raise UsageError("rank and world_size must be given together", "give both, or neither")
    if rank is None:
        rank, world_size = _found_place()
    world_size = whole_number("world_size", world_size, 1)
    return whole_number("rank", rank, 0, world_size - 1), world_size


def _found_place() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    # Torchrun sets these before the program joins its group.
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE") or "1"
    if size == "1":
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal()):
        raise UsageError(
            f"WORLD_SIZE is {size}, but RANK is {rank or 'not set'}, so every rank could read the same batches",
            "make the loader after init_process_group, or pass rank= and world_size=",
        )
    return int(rank), int(size)


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise UsageError(f"{name}={value!r} is not valid", f"expected a whole number {bounds}")
    return int(value)
