"""Cuts samples into units of work. The cuts depend on the inputs alone, so any run can take up another's units."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing
from collate_core.spec.runs import bounds_of, spread
from collate_core.spec.sequences import DECODED, Source

# Costs are rough microseconds of one core. They balance the work and pace the progress bar, nothing more.
_WANTED_UNITS = 64
_FILE_COST, _CHEAPEST, _DEAREST = 100, 5_000, 1_000_000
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
    if file.format in DECODED:
        return 50 + values / 2000 + file.size / max(source.steps, 1) / 20
    return 0.02 + values / 1000 + (file.size / max(source.steps, 1) / 200 if file.format == "table" else 0)


def cut_units(samples: Samples, listing: Listing, sample_bytes: list[int], cheapest: float = 0) -> list[Unit]:
    """`sample_bytes` is what one sample of each group writes."""
    recordings, costs = listing.recordings, np.zeros(len(samples.line))
    step_costs = np.fromiter(map(_step_cost, recordings.sources), float)
    for group, entries, size in zip(samples.groups, samples.entries, sample_bytes, strict=True):
        count, length = samples.count[entries], sum(take.length for take in group.windows.takes.values())
        read = np.minimum(samples.end[entries] - samples.begin[entries], count * max(group.windows.span, length))
        for number, name in enumerate(sorted(group.windows.streams)):
            pieces = recordings.pieces[name]
            source = pieces.first_sources(listing.lines.recording[samples.line[entries]])
            costs[entries] += read * step_costs[source]
            if not number:
                costs[entries][np.flatnonzero((np.diff(source, prepend=-1) != 0) & (count > 0))] += _FILE_COST
        costs[entries] += count * (size / 2000 + length / 100)
    if any(len(each.source) > len(recordings) + len(step_costs) for each in recordings.pieces.values()):
        cheapest = max(cheapest, len(step_costs) * _FILE_COST)  # sequences run through the same files, and so do units
    target = max(min(max(costs.sum() / _WANTED_UNITS, _CHEAPEST), _DEAREST), cheapest)

    units: list[Unit] = []
    spent, bounds = np.cumsum(costs), samples.bounds
    for group, entries in zip(samples.groups, samples.entries, strict=True):
        most = max(1, _MOST_INDEXED_STEPS // sum(take.length for take in group.windows.takes.values()))
        owner = int(bounds.searchsorted(bounds[entries.start], "right")) - 1
        while owner < entries.stop:
            low, high, cost = int(bounds[owner]), int(bounds[owner + 1]), float(costs[owner])
            if cost > 1.5 * target or high - low > most:
                edges = _edges(samples, listing, owner, round(cost / target), most)
                units += [Unit(a, b, cost * (b - a) / (high - low)) for a, b in pairwise(edges)]
            else:
                before = spent[owner] - cost
                stops = spent.searchsorted(before + target, "right"), bounds.searchsorted(low + most, "right") - 1
                stop = max(owner + 1, min(*stops, entries.stop))
                units.append(Unit(low, int(bounds[stop]), float(spent[stop - 1] - before)))
            owner = int(bounds.searchsorted(units[-1].stop, "right")) - 1
    return units


def _cuts(listing: Listing, stream: str, recording: int) -> np.ndarray | None:
    """The only steps of a recording, besides 0, where reading starts cheaply; None if any will do."""
    recordings, fps = listing.recordings, listing.options.fps
    own = recordings.pieces[stream].taken(np.array([recording]))
    files = {number: recordings.sources[number].cuts for number in np.unique(own.source).tolist()}
    if None in files.values() or listing.is_computed(stream):
        return None
    # With the files laid far apart, one number names a row of any of them.
    cuts = np.array([(number << 40) + cut for number, each in files.items() for cut in each or ()], np.int64)
    firsts, passed = (own.source.astype(np.int64) << 40) + own.first, bounds_of(own.count)[:-1]
    low, high = cuts.searchsorted(firsts, "right"), cuts.searchsorted(firsts + own.count)
    rows = np.sort(np.append(passed[1:], cuts[spread(low, high - low)] + (passed - firsts).repeat(high - low)))
    return pace.steps_at(rows, fps) if fps and (pace := recordings.pace(stream, recording)) else rows


def _edges(samples: Samples, listing: Listing, owner: int, pieces: int, most: int) -> list[int]:
    """Divide one sequence's samples into about `pieces` ranges of at most `most`, where its files allow."""
    windows, recording = samples.groups[samples.group[owner]].windows, listing.lines.recording[samples.line[owner]]
    known = [cuts for name in sorted(windows.streams) if (cuts := _cuts(listing, name, recording)) is not None]
    low, high = samples.bounds[owner : owner + 2].tolist()
    if any(listing.recordings.source(name, recording).file.format in DECODED for name in windows.streams):
        steps = int(samples.end[owner] - samples.begin[owner])
        pieces = min(pieces, steps // (_SPANS_A_VIDEO_UNIT * windows.span))
    elif windows.span > 1:
        # A window that lies across a cut has the next slab of chunks read on both sides.
        pieces = min([pieces, *(len(cuts) // _SLABS_A_UNIT + 1 for cuts in known)])
    pieces = max(1, min(pieces, high - low))
    edges = np.array([low + (high - low) * piece // pieces for piece in range(1, pieces)], np.int64)
    cuts = min(known, key=len, default=None)
    if cuts is not None:
        edges = _moved_to_cuts(samples, edges, cuts, low, high) if len(cuts) else edges[:0]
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
