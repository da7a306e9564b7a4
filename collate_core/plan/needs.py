"""The steps of one stream that some samples need: each once, in the order in which they are read."""

from typing import NamedTuple

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import PADDING
from collate_core.spec.runs import bounds_of, starts_of_equal


class Ranges(NamedTuple):
    """Ranges of steps, to be read one after another. A step's position is its place among all of theirs."""

    line: np.ndarray
    start: np.ndarray
    length: np.ndarray

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The line and the step at each position."""
        bounds = bounds_of(self.length)
        which = bounds.searchsorted(positions, "right") - 1
        return self.line[which], self.start[which] + positions - bounds[which]


class Needs:
    """Samples are worked `block` at a time, and a step is held only while a block that needs it is still to come."""

    ranges: Ranges
    positions: dict[str, np.ndarray]  # by take: (samples, T), with PADDING
    until: list[int]  # by block: the positions below this must have been read
    capacity: int  # the most steps that are held at once

    def __init__(self, plan: Samples, stream: str, owners: np.ndarray, starts: np.ndarray, block: int) -> None:
        windows, (low, begin, end) = plan.groups[plan.group[owners[0]]].windows, plan.limits(owners)
        takes = {name: take for name, take in windows.takes.items() if take.stream == stream}
        wanted = [sample_steps(windows, take, starts, low, begin, end)[0] for take in takes.values()]
        # A long sequence that loops is read again, in a lap of its own, or all of it would be held until then.
        lap = np.zeros((len(owners), 1), np.int64)
        if any(take.pad == "loop" for take in takes.values()):
            lap[:, 0] = np.where(end - begin > 4 * windows.span, end - low, 0)
            for take, steps in zip(takes.values(), wanted, strict=True):
                unlooped = starts[:, None] + (take.offset + np.arange(take.length)) * windows.dilation
                looped = take.pad == "loop" and not windows.segments
                steps += lap * (steps != PADDING) * (1 + looped * np.sign(unlooped - steps))
        table = np.concatenate(wanted, axis=1) if len(wanted) > 1 else wanted[0]
        real, rows = table != PADDING, np.arange(0, table.size, table.shape[1])
        padded = not real.all()
        lowest = np.minimum.reduceat((np.where(real, table, 1 << 62) if padded else table).ravel(), rows)
        highest = np.maximum.reduceat(table.ravel(), rows)

        # Lay the sequences' stretches end to end, so that one number names a step of any of them.
        firsts = starts_of_equal(owners)
        top = np.maximum.reduceat(highest, firsts) + 1
        ends = np.cumsum(top - np.minimum(np.minimum.reduceat(lowest, firsts), top))
        shifts = np.repeat(ends - top, np.diff(firsts, append=len(owners)))
        table += shifts[:, None]
        distinct, ranks = _distinct(table[real] if padded else table.reshape(-1), int(ends[-1]))
        if padded:
            table[real], table[~real] = ranks, PADDING
        else:
            table = ranks.reshape(table.shape)
        columns = np.cumsum([take.length for take in takes.values()])[:-1]
        self.positions = dict(zip(takes, np.split(table, columns, axis=1), strict=True))

        # A range ends at a gap, at the end of a sequence, and at the end of a lap.
        origins, laps = ends - top + low[firsts], lap[firsts, 0]
        edges = np.ones(len(distinct) + 1, bool)
        edges[1:-1] = distinct[1:] != distinct[:-1] + 1
        edges[distinct.searchsorted(np.concatenate([ends, origins + laps, origins + 2 * laps]))] = True
        edges = np.flatnonzero(edges)
        heads = distinct[edges[:-1]]
        owner = ends.searchsorted(heads, "right")
        passed = np.where(laps[owner], (heads - origins[owner]) % np.maximum(laps[owner], 1), heads - origins[owner])
        self.ranges = Ranges(plan.line[owners[firsts]][owner], low[firsts][owner] + passed, np.diff(edges))

        blocks, used = np.arange(0, len(owners), block), highest != PADDING
        last = distinct.searchsorted(np.maximum.reduceat(np.where(used, highest + shifts, -1), blocks), "right")
        first = distinct.searchsorted(np.minimum.reduceat(lowest + shifts, blocks))
        until, since = np.maximum.accumulate(last), np.minimum.accumulate(first[::-1])[::-1]
        self.until, self.capacity = until.tolist(), max(1, int((until - since).max()))


def _distinct(numbers: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, for numbers below `size`; without a sort unless they are sparse."""
    if size > 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    present = np.zeros(size, bool)
    present[numbers] = True
    if present.all():
        return np.arange(size), numbers
    return np.flatnonzero(present), (np.cumsum(present) - 1)[numbers]
