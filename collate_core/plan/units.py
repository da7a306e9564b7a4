"""Cuts samples into units of work. The cuts depend on the inputs alone, so any run can take up another's units."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing
from collate_core.spec.sequences import Source

# Costs are rough microseconds of one core. They balance the work and pace the progress bar, nothing more.
_WANTED_UNITS = 64
_CHEAPEST, _DEAREST = 5_000, 1_000_000
_MOST_INDEXED_STEPS = 1 << 19
_SPANS_A_VIDEO_UNIT = 4  # at least: the steps that windows share across a cut are decoded on both sides
_SLABS_A_UNIT = 4


class Unit(NamedTuple):
    """Samples `start` to `stop`: either whole sequences, or a piece of one."""

    start: int
    stop: int
    cost: float


def _step_cost(source: Source) -> float:
    values, file = math.prod(source.shape), source.file
    if file.format in ("video", "images"):
        return 50 + values / 2000 + file.size / max(source.steps, 1) / 20
    return 0.02 + values / 1000 + (file.size / max(source.steps, 1) / 200 if file.format == "table" else 0)


def cut_units(samples: Samples, listing: Listing, sample_bytes: int) -> list[Unit]:
    takes = samples.windows.takes.values()
    streams, length = {take.stream for take in takes}, sum(take.length for take in takes)
    sources = [listing.sources(name, samples.line.tolist()) for name in sorted(streams)]
    read = np.minimum(samples.end - samples.begin, samples.count * max(samples.windows.span, length))
    step_costs = sum(np.fromiter(map(_step_cost, group), float) for group in sources)
    costs = 100 * (samples.count > 0) + read * step_costs + samples.count * (sample_bytes / 2000 + length / 100)
    target = min(max(costs.sum() / _WANTED_UNITS, _CHEAPEST), _DEAREST)
    most = max(1, _MOST_INDEXED_STEPS // length)

    units: list[Unit] = []
    start, gathered = 0, 0.0
    for owner, (cost, (low, high)) in enumerate(zip(costs.tolist(), pairwise(samples.bounds.tolist()), strict=True)):
        if low > start and (gathered + cost > target or high - start > most):
            units.append(Unit(start, low, gathered))
            start, gathered = low, 0.0
        gathered += cost
        if cost > 1.5 * target or high - low > most:
            edges = _edges(samples, owner, [group[owner] for group in sources], round(cost / target), most)
            units += [Unit(a, b, cost * (b - a) / (high - low)) for a, b in pairwise(edges)]
            start, gathered = high, 0.0
    if start < samples.bounds[-1]:
        units.append(Unit(start, int(samples.bounds[-1]), gathered))
    return units


def _edges(samples: Samples, owner: int, sources: list[Source], pieces: int, most: int) -> list[int]:
    """Divide one sequence's samples into about `pieces` ranges of at most `most`, where its files allow."""
    low, high = samples.bounds[owner : owner + 2].tolist()
    if any(source.file.format in ("video", "images") for source in sources):
        steps = int(samples.end[owner] - samples.begin[owner])
        pieces = min(pieces, steps // (_SPANS_A_VIDEO_UNIT * samples.windows.span))
    elif samples.windows.span > 1:
        # A window that lies across a cut has the next slab of chunks read on both sides.
        pieces = min(
            [pieces, *(len(source.cuts) // _SLABS_A_UNIT + 1 for source in sources if source.cuts is not None)]
        )
    pieces = max(1, min(pieces, high - low))
    edges = np.array([low + (high - low) * piece // pieces for piece in range(1, pieces)], np.int64)
    cuts = min((source.cuts for source in sources if source.cuts is not None), key=len, default=None)
    if cuts is not None:
        edges = _moved_to_cuts(samples, edges, np.array(cuts, np.int64), low, high) if cuts else edges[:0]
    ranges = pairwise(sorted({low, *edges.tolist(), high}))
    return [*(edge for a, b in ranges for edge in range(a, b, most)), high]


def _moved_to_cuts(samples: Samples, edges: np.ndarray, cuts: np.ndarray, low: int, high: int) -> np.ndarray:
    """For each edge, the first sample that starts at or after the nearest cut."""
    starts = samples.at(edges)[1]
    nearest = cuts[np.searchsorted((cuts[:-1] + cuts[1:]) / 2, starts)]
    before, after = np.full_like(edges, low), np.full_like(edges, high)
    while (open_ := before < after).any():
        middle = (before + after) // 2
        reached = samples.at(np.minimum(middle, high - 1))[1] >= nearest
        before, after = np.where(open_ & ~reached, middle + 1, before), np.where(open_ & reached, middle, after)
    return before
