"""The steps of one stream that some samples need: each once, in the order in which they are read."""

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import PADDING


class Needs:
    """Samples are worked `block` at a time, and a step is held only while a block that needs it is still to come."""

    steps: np.ndarray  # by position: sequence after sequence, each ascending
    lines: list[int]  # of the sequences that have any
    bounds: list[int]  # lines[i] has the positions bounds[i] to bounds[i + 1]
    positions: dict[str, np.ndarray]  # by take: (samples, T), with PADDING
    until: list[int]  # by block: the positions below this must have been read
    capacity: int  # the most steps that are held at once

    def __init__(self, plan: Samples, stream: str, owners: np.ndarray, starts: np.ndarray, block: int) -> None:
        limits = plan.low[owners], plan.begin[owners], plan.end[owners]
        takes = {name: take for name, take in plan.windows.takes.items() if take.stream == stream}
        wanted = {name: sample_steps(plan.windows, take, starts, *limits)[0] for name, take in takes.items()}
        table = np.concatenate(list(wanted.values()), axis=1) if len(wanted) > 1 else next(iter(wanted.values()))
        real = table != PADDING
        lowest, highest = table.min(1, where=real, initial=1 << 62), table.max(1)

        # Lay the sequences' stretches end to end, so that one number names a step of any of them.
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        high = np.maximum.reduceat(highest, firsts) + 1
        low = np.minimum(np.minimum.reduceat(lowest, firsts), high)
        ends = np.cumsum(high - low)
        shifts = np.repeat(ends - high, np.diff(firsts, append=len(owners)))
        table += shifts[:, None]
        padded = not real.all()
        distinct, ranks = _distinct(table[real] if padded else table.reshape(-1), int(ends[-1]))
        if padded:
            table[real], table[~real] = ranks, PADDING
        else:
            table = ranks.reshape(table.shape)

        bounds = np.searchsorted(distinct, [0, *ends])
        self.steps = distinct - np.repeat(ends - high, np.diff(bounds))
        filled = np.diff(bounds) > 0
        self.lines, self.bounds = plan.line[owners[firsts]][filled].tolist(), [0, *bounds[1:][filled].tolist()]
        columns = np.cumsum([take.length for take in takes.values()])[:-1]
        self.positions = dict(zip(takes, np.split(table, columns, axis=1), strict=True))

        blocks, used = np.arange(0, len(owners), block), highest != PADDING
        last = np.where(used, np.searchsorted(distinct, highest + shifts, "right"), 0)
        first = np.where(used, np.searchsorted(distinct, lowest + shifts), len(distinct))
        until = np.maximum.accumulate(np.maximum.reduceat(last, blocks))
        since = np.minimum.accumulate(np.minimum.reduceat(first, blocks)[::-1])[::-1]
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
