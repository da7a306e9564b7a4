"""How many samples each sequence gives and where each starts, computed by range and never listed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from collate_core.plan.windows import describe_windows, stride_of, take_offsets
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import NO_SPLIT
from collate_core.spec.options import PackOptions
from collate_core.spec.windows import Take, Windows


@dataclass(frozen=True)
class Samples:
    """Samples are numbered by split, then sequence, then time. Each array has an entry a sequence, in that order."""

    windows: Windows
    splits: tuple[str, ...]
    split: np.ndarray  # position in `splits`
    line: np.ndarray  # position in the listing
    low: np.ndarray  # the earliest step that a window may hold
    begin: np.ndarray
    end: np.ndarray
    first: np.ndarray  # the start of the first sample
    count: np.ndarray
    room: np.ndarray  # how far after that a window could still start
    stride: int | None = 1  # None: samples are spread evenly over that room

    @cached_property
    def bounds(self) -> np.ndarray:
        """Sequence i has the samples bounds[i] to bounds[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.count)])

    @cached_property
    def split_bounds(self) -> np.ndarray:
        return self.bounds[np.searchsorted(self.split, np.arange(len(self.splits) + 1))]

    def at(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's sequence, as a position in the arrays here, and its start."""
        owners = np.searchsorted(self.bounds, samples, "right") - 1
        ranks = samples - self.bounds[owners]
        if self.stride:
            return owners, self.first[owners] + ranks * self.stride
        gaps = self.count[owners] - 1
        moved = np.where(gaps > 0, ranks * self.room[owners] / np.maximum(gaps, 1), self.room[owners] / 2)
        return owners, self.first[owners] + np.round(moved).astype(np.int64)

    def without(self, lines: list[int]) -> "Samples":
        return replace(self, count=np.where(np.isin(self.line, lines), 0, self.count))

    def reordered(self, order: np.ndarray) -> "Samples":
        """`order` keeps each sequence in its split's place."""
        arrays: dict[str, Any] = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(self, **{name: each[order] for name, each in arrays.items() if isinstance(each, np.ndarray)})

    def steps(self, streams: list[str]) -> "Samples":
        """Every step that these samples can reach, each as a sample of its own."""
        low = np.maximum(self.low, np.minimum(self.first, self.begin))
        windows = Windows({stream: Take(stream, 0, 1) for stream in streams})
        count = np.where(self.count > 0, self.end - low, 0)
        return replace(self, windows=windows, first=low, count=count, room=count - 1, stride=1)

    @property
    def unused_steps(self) -> int:
        """Steps after the last sliding window of each sequence."""
        if self.stride is None:
            return 0
        reached = self.first + (self.count - 1) * self.stride + self.windows.span
        return int(np.maximum(self.end - reached, 0)[self.count > 0].sum())


def every_step(listing: Listing, streams: list[str]) -> Samples:
    names = [sequence.split or NO_SPLIT for sequence in listing.sequences]
    declared = [name for name, _ in (*listing.options.split, *listing.options.split_time)]
    present = dict.fromkeys(names)
    numbers = {name: n for n, name in enumerate(dict.fromkeys([*filter(present.__contains__, declared), *present]))}
    split = np.array([numbers[name] for name in names], np.int64)
    line = np.argsort(split, kind="stable")
    begin = np.array([sequence.begin for sequence in listing.sequences], np.int64)[line]
    end = np.array([sequence.stop for sequence in listing.sequences], np.int64)[line]
    windows = Windows({stream: Take(stream, 0, 1) for stream in streams})
    return Samples(windows, tuple(numbers), split[line], line, begin, begin, end, begin, end - begin, end - begin - 1)


def cut_samples(listing: Listing, options: PackOptions) -> tuple[Samples, list[int]]:
    """The samples, and the lines that are too short for one. Those have none, unless they are to be padded."""
    steps = every_step(listing, [])
    begin, end = steps.begin, steps.end
    offsets = take_offsets(options, listing.streams, int(steps.count.max()))
    windows, stride = describe_windows(options, offsets), stride_of(options)
    before, after = options.overhang or (0, 0)
    low, first = begin, begin - before
    if options.context == "past":
        low = _recording_starts(listing)[steps.line]
        # The first target step, or failing that "now", is the first that has to be inside the split.
        inside = min((max(a, 1) for _, a, b in offsets.values() if b > 0), default=0)
        earliest = min(a for _, a, _ in offsets.values())
        first = np.maximum(low - before, begin - (inside - earliest) * options.dilation)
    room = end + after - windows.span - first
    short = (room < 0) & (options.window != "all")
    room = np.maximum(room, 0)
    spread = options.sample != "slide" or options.window == "all"
    if options.sample.startswith("spread:"):
        count = np.full_like(room, int(options.sample.removeprefix("spread:")))
    elif spread:
        if windows.segments:
            first = begin + np.maximum(end - begin, windows.span) // (2 * windows.span)
        count, room = np.ones_like(room), np.zeros_like(room)
    else:
        count = room // stride + 1
        if options.tail == "pad":
            last = first + (count - 1) * stride
            count += (last + windows.span < end) & (last + stride < end)
    if options.short != "pad":
        count[short] = 0
    samples = replace(steps, windows=windows, low=low, first=first, count=count, room=room)
    return replace(samples, stride=None if spread else stride), sorted(steps.line[short].tolist())


def _recording_starts(listing: Listing) -> np.ndarray:
    """For each line, where the unbroken run of time splits that leads up to it begins."""
    order = {name: place for place, (name, _) in enumerate(listing.options.split_time)}
    runs: dict[tuple[str, int], tuple[int, int]] = {}  # by id and last stop: where a run begins, and its last split
    starts = []
    for sequence in listing.sequences:
        place = order.get(sequence.split or NO_SPLIT, 0)
        start, reached = runs.get((sequence.id, sequence.begin), (0, place))
        # A list may name adjacent ranges of one file, and the train split of one must not see the last of another.
        starts.append(start if reached < place else sequence.begin)
        runs[sequence.id, sequence.stop] = starts[-1], place
    return np.array(starts, np.int64)
