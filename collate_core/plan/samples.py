"""How many samples each sequence gives and where each starts, computed by range and never listed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from collate_core.plan.windows import describe_windows, stride_of, take_offsets
from collate_core.spec.listing import UNSPLIT, Listing
from collate_core.spec.manifest import NO_SPLIT
from collate_core.spec.options import PackOptions
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import Stream
from collate_core.spec.windows import Windows


class Group(NamedTuple):
    """Samples of one split and one shape. A shard holds one group."""

    split: str
    streams: dict[str, Stream]
    windows: Windows


@dataclass(frozen=True)
class Samples:
    """Samples are numbered by group, then sequence, then time. Each array has an entry a sequence, in that order."""

    groups: tuple[Group, ...]
    group: np.ndarray  # position in `groups`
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
        return bounds_of(self.count)

    @cached_property
    def entries(self) -> list[slice]:
        """Of each group, in the arrays here."""
        edges = np.searchsorted(self.group, np.arange(len(self.groups) + 1)).tolist()
        return list(map(slice, edges, edges[1:]))

    @cached_property
    def group_bounds(self) -> np.ndarray:
        return self.bounds[[0, *(entries.stop for entries in self.entries)]]

    def at(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's sequence, as a position in the arrays here, and its start."""
        owners = np.searchsorted(self.bounds, samples, "right") - 1
        ranks = samples - self.bounds[owners]
        if self.stride:
            return owners, self.first[owners] + ranks * self.stride
        gaps = self.count[owners] - 1
        moved = np.where(gaps > 0, ranks * self.room[owners] / np.maximum(gaps, 1), self.room[owners] / 2)
        return owners, self.first[owners] + np.round(moved).astype(np.int64)

    def limits(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.low[owners], self.begin[owners], self.end[owners]

    def without(self, lines: list[int] | np.ndarray) -> "Samples":
        return replace(self, count=np.where(np.isin(self.line, lines), 0, self.count)) if len(lines) else self

    def taken(self, entries: np.ndarray) -> "Samples":
        """`entries` keeps the groups in their order."""
        arrays: dict[str, Any] = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(self, **{name: each[entries] for name, each in arrays.items() if isinstance(each, np.ndarray)})

    def steps(self) -> "Samples":
        """Every step that these samples can reach, each as a sample of its own."""
        low = np.maximum(self.low, np.minimum(self.first, self.begin))
        groups = tuple(group._replace(windows=Windows.of_steps(group.windows.streams)) for group in self.groups)
        count = np.where(self.count > 0, self.end - low, 0)
        return replace(self, groups=groups, first=low, count=count, room=count - 1, stride=1)

    @property
    def unused_steps(self) -> int:
        """Steps after the last sliding window of each sequence."""
        if self.stride is None:
            return 0
        spans = np.array([group.windows.span for group in self.groups])[self.group]
        return int(np.maximum(self.end - self.first - (self.count - 1) * self.stride - spans, 0)[self.count > 0].sum())


def every_step(listing: Listing, streams: list[str]) -> Samples:
    lines, names = listing.lines, dict(enumerate(listing.lines.splits)) | {UNSPLIT: NO_SPLIT}
    declared = [name for name, _ in (*listing.options.split, *listing.options.split_time)]
    changes = lines.split[np.flatnonzero(np.diff(lines.split, prepend=-2))]
    present = dict.fromkeys(names[split] for split in dict.fromkeys(changes.tolist()))
    numbers = {name: n for n, name in enumerate(dict.fromkeys([*filter(present.__contains__, declared), *present]))}
    group = np.array([numbers.get(name, 0) for name in names.values()], np.int32)[lines.split]
    line = np.argsort(group, kind="stable")
    begin, end = lines.begin[line], lines.end[line]
    groups = tuple(Group(name, listing.streams, Windows.of_steps(streams)) for name in numbers)
    return Samples(groups, group[line], line, begin, begin, end, begin, count := end - begin, count - 1)


def cut_samples(steps: Samples, options: PackOptions) -> tuple[Samples, np.ndarray]:
    """The samples, and whether each sequence is too short for one. Those have none, unless they are to be padded."""
    low, begin, end = steps.low, steps.begin, steps.end
    offsets = take_offsets(options, steps.groups[0].streams, int((end - begin).max()))
    windows, stride = describe_windows(options, offsets), stride_of(options)
    before, after = options.overhang or (0, 0)
    first = begin - before
    if options.context == "past":
        # The first target step, or failing that "now", is the first that has to be inside the split.
        inside = min((max(a, 1) for _, a, b in offsets.values() if b > 0), default=0)
        earliest = min(a for _, a, _ in offsets.values())
        first = np.maximum(low - before, begin - (inside - earliest) * options.dilation)
    room = end + (after - windows.span) - first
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
    groups = tuple(group._replace(windows=windows) for group in steps.groups)
    return replace(steps, groups=groups, first=first, count=count, room=room, stride=None if spread else stride), short


def reaching_back(steps: Samples, listing: Listing) -> Samples:
    """For `--context past`: each line may reach over the unbroken run of time splits that leads up to it."""
    lines, order = listing.lines, {name: place for place, (name, _) in enumerate(listing.options.split_time)}
    runs: dict[tuple[int, int], tuple[int, int]] = {}  # by recording and last stop: its start, and its last split
    starts = []
    columns = lines.recording.tolist(), lines.begin.tolist(), lines.end.tolist(), lines.split_names()
    for recording, begin, end, split in zip(*columns, strict=True):
        place = order.get(split or NO_SPLIT, 0)
        start, reached = runs.get((recording, begin), (0, place))
        # A list may name adjacent ranges of one file, and the train split of one must not see the last of another.
        starts.append(start if reached < place else begin)
        runs[recording, end] = starts[-1], place
    return replace(steps, low=np.array(starts, np.int64)[steps.line])
