"""How many samples each sequence gives and where each starts, computed by range and never listed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from collate_core.plan.windows import describe_windows, stride_of, take_offsets
from collate_core.spec.listing import UNSPLIT, Listing
from collate_core.spec.manifest import NO_SPLIT
from collate_core.spec.options import PackOptions
from collate_core.spec.runs import bounds_of, starts_of_equal
from collate_core.spec.sequences import Stream
from collate_core.spec.windows import Windows


class Group(NamedTuple):
    """Samples of one split and one shape. A shard holds one group."""

    split: str
    streams: dict[str, Stream]
    windows: Windows

    @property
    def shape(self) -> tuple[object, ...]:
        """What tells it from the other groups of its split."""
        return *(stream.shape for stream in self.streams.values()), self.windows.span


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
    stride: np.ndarray | None  # None: samples are spread evenly over that room

    def with_windows(self, windows: Windows) -> "Samples":
        return replace(self, groups=tuple(group._replace(windows=windows) for group in self.groups))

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
        if self.stride is not None:
            return owners, self.first[owners] + ranks * self.stride[owners]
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

    @cached_property
    def _heads(self) -> np.ndarray:
        """The first entry of each sequence. One that is cut at its breaks has an entry for each stretch."""
        return starts_of_equal(self.line)

    @property
    def broken(self) -> np.ndarray:
        """Whether each entry is one of several stretches."""
        counts = np.diff(self._heads, append=len(self.line))
        return (counts > 1).repeat(counts)

    def by_line(self) -> "Samples":
        """One entry a sequence, which covers all its stretches."""
        if len(self._heads) == len(self.line):
            return self
        whole, lasts = self.taken(self._heads), np.append(self._heads[1:], len(self.line)) - 1
        room = (self.first + self.room)[lasts] - whole.first
        return replace(whole, end=self.end[lasts], room=room, count=np.add.reduceat(self.count, self._heads))

    def divided(self, kinds: np.ndarray, changes: list[dict[str, Any]]) -> "Samples":
        """Each group becomes one for each kind of entry in it, with the fields that `changes` has for that kind."""
        if len(changes) == 1:
            return replace(self, groups=tuple(group._replace(**changes[0]) for group in self.groups))
        pairs, group = np.unique(self.group * np.int64(len(changes)) + kinds, return_inverse=True)
        groups = (
            self.groups[old]._replace(**changes[kind]) for old, kind in zip(*divmod(pairs, len(changes)), strict=True)
        )
        return replace(self, groups=tuple(groups), group=group).taken(np.argsort(group, kind="stable"))

    def steps(self) -> "Samples":
        """Every step that these samples can reach, each as a sample of its own."""
        low = np.maximum(self.low, np.minimum(self.first, self.begin))
        steps = self.with_windows(Windows.of_steps(self.groups[0].windows.streams))
        count = np.where(self.count > 0, self.end - low, 0)
        return replace(steps, first=low, count=count, room=count - 1, stride=np.ones_like(count))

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
    steps = Samples(groups, group[line], line, begin, begin, end, begin, n := end - begin, n - 1, np.ones_like(n))
    sizes, size = listing.sizes(streams)
    return steps.divided(size[line], [{"streams": each} for each in sizes])


def cut_samples(steps: Samples, options: PackOptions) -> tuple[Samples, np.ndarray]:
    """The samples, and whether each sequence is too short for one. Those have none, unless they are to be padded.

    Of several windows, each sequence gets the longest that fits, or failing that the shortest.
    """
    lengths = options.window if isinstance(options.window, tuple) else (options.window,)
    cuts = [_cut(steps, msgspec.structs.replace(options, window=length)) for length in lengths]
    samples, chosen = cuts[0], np.zeros(len(steps.line), np.int64)
    for number, cut in enumerate(cuts[1:], 1):
        chosen[fits := np.isin(steps.line, steps.line[cut.room >= 0])] = number
        fields = ("first", "count", "room") if cut.stride is None else ("first", "count", "room", "stride")
        longer: dict[str, Any] = {each: np.where(fits, getattr(cut, each), getattr(samples, each)) for each in fields}
        samples = replace(samples, **longer)
    samples = samples.divided(chosen, [{"windows": cut.groups[0].windows} for cut in cuts])
    short = samples.room < 0
    count = samples.count if options.short == "pad" else np.where(short, 0, samples.count)
    return replace(samples, count=count, room=np.maximum(samples.room, 0)), short


def _cut(steps: Samples, options: PackOptions) -> Samples:
    """With one window. A sequence that is too short is padded, and has a room of -1."""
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
    spread = options.sample not in ("slide", "first") or options.window == "all"
    if options.sample.startswith("spread:"):
        count = np.full_like(room, int(options.sample.removeprefix("spread:")))
    elif spread:
        if windows.segments:
            first = begin + np.maximum(end - begin, windows.span) // (2 * windows.span)
        count, room = np.ones_like(room), np.zeros_like(room)
    elif options.sample == "first":
        count = np.ones_like(room)
    else:
        count = room // stride + 1
        if options.tail == "pad":
            last = first + (count - 1) * stride
            count += (last + windows.span < end) & (last + stride < end)
    strides = None if spread else np.full_like(room, stride)
    return replace(steps.with_windows(windows), first=first, count=count, room=room - short, stride=strides)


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
