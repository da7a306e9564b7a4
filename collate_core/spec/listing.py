"""A listing in memory: sequences, and what has been decided about them so far."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from collate_core.spec.clocks import Clocks
from collate_core.spec.options import InputOptions
from collate_core.spec.recordings import Recordings
from collate_core.spec.sequences import TIME, TRAIN, Location, Reading, Skipped, Source, Spooled, Stream
from collate_core.spec.statistics import Statistics

FORMAT = 2
UNSPLIT = -1  # in place of a split
Spools = dict[tuple[str, Location], Spooled]  # by stream and file


@dataclass(frozen=True, eq=False)
class Lines:
    """A line is a sequence: a recording, or the range of one that a list or a time split names."""

    recording: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    split: np.ndarray  # position in `splits`
    splits: tuple[str, ...] = ()
    label: np.ndarray | None = None  # of Python numbers
    columns: np.ndarray | None = None  # of dicts, which lines may share; `class` is the name behind a label

    @classmethod
    def whole(cls, steps: np.ndarray) -> "Lines":
        return cls(np.arange(len(steps)), np.zeros(len(steps), np.int64), steps, np.full(len(steps), UNSPLIT, np.int32))

    def __len__(self) -> int:
        return len(self.recording)

    def taken(self, lines: np.ndarray) -> "Lines":
        arrays = {name: each[lines] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return Lines(**vars(self) | arrays)

    def used(self) -> np.ndarray:
        """The recordings that have a line."""
        return np.flatnonzero(np.bincount(self.recording))

    def split_names(self) -> list[str | None]:
        return np.array([*self.splits, None])[self.split].tolist()

    def labels(self) -> list[Any]:
        return [None] * len(self) if self.label is None else self.label.tolist()

    def dicts(self) -> list[dict[str, Any]]:
        return [{}] * len(self) if self.columns is None else self.columns.tolist()


def objects(values: list[Any]) -> np.ndarray | None:
    """As a column of `Lines`, which is None if there is nothing in it."""
    return None if all(value in (None, {}) for value in values) else np.fromiter(values, object, len(values))


def numbered_splits(names: list[str | None]) -> dict[str, Any]:
    """The `split` and `splits` of lines."""
    numbers = {name: number for number, name in enumerate(filter(None, dict.fromkeys(names)))}
    return {
        "split": np.array([numbers[name] if name else UNSPLIT for name in names], np.int32),
        "splits": tuple(numbers),
    }


class Sequence(Struct, frozen=True, gc=False):
    """One line, for those who want an object."""

    id: str
    steps: int  # of the whole recording
    split: str | None
    begin: int
    end: int
    label: int | float | None
    columns: dict[str, Any]
    sources: dict[str, Source]  # the first file of each stream


class Header(Struct, frozen=True, omit_defaults=True, kw_only=True):
    options: InputOptions = InputOptions()
    streams: dict[str, Stream] = {}  # settled by `normalize`, so that dropping lines cannot change them
    statistics: Statistics | None = None
    fitted: bool = False  # the statistics were fitted on these sequences
    checked: tuple[str, ...] = ()  # the streams whose training steps a CPU has decoded without fault
    normalized: bool = False  # the files named here already hold normalized values
    classes: dict[str, int] = {}
    skipped: list[Skipped] = []
    on_error: str = "fail"  # a later command in the pipe inherits it
    dropped: dict[str, int] = {}  # counts of what was passed over


class Listing(Header, frozen=True, kw_only=True, eq=False, dict=True):
    recordings: Recordings
    lines: Lines
    stale: int = 0  # the format of a listing whose files must be probed again, since another release probed them
    spooled: Spools = {}  # the tables that this command has parsed already

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def sequences(self) -> list[Sequence]:
        lines, recordings = self.lines, self.recordings
        steps, ranges = recordings.steps[lines.recording].tolist(), (lines.begin.tolist(), lines.end.tolist())
        sources = [{name: recordings.source(name, at) for name in recordings.pieces} for at in lines.recording.tolist()]
        return list(
            map(Sequence, self.ids(), steps, lines.split_names(), *ranges, lines.labels(), lines.dicts(), sources)
        )

    @cached_property
    def files(self) -> dict[str, list[Source]]:
        """By stream, those that the lines read."""
        used = self.lines.used()
        recordings = self.recordings if len(used) == len(self.recordings) else self.recordings.taken(used)
        return {name: recordings.files(name) for name in recordings.pieces}

    @property
    def all_files(self) -> list[Source]:
        return [source for group in self.files.values() for source in group]

    @cached_property
    def training(self) -> np.ndarray:
        """Whether statistics are fitted on each line."""
        return np.array([*(name == TRAIN for name in self.lines.splits), True])[self.lines.split]

    @cached_property
    def clocks(self) -> Clocks:
        return Clocks(self.recordings, self.options.every, self.options.fps)

    @property
    def has_several_streams(self) -> bool:
        return sum(not stream.clock for stream in self.streams.values()) > 1

    def is_computed(self, stream: str) -> bool:
        """Whether its steps are worked out, and are not rows of its files."""
        return bool(self.options.every) or self.streams[stream].clock

    def with_time(self) -> "Listing":
        """With the clock as one more stream."""
        self.clocks.require(f"--take of {TIME}")
        recordings = dataclasses.replace(self.recordings, pieces=self.recordings.pieces | {TIME: self.clocks.pieces()})
        return replace(
            self, recordings=recordings, streams=self.streams | {TIME: Stream("", (), "float64", clock=True)}
        )

    def without_time(self) -> "Listing":
        if not (TIME in self.streams and self.streams[TIME].clock):
            return self
        streams = {name: stream for name, stream in self.streams.items() if name != TIME}
        pieces = {name: self.recordings.pieces[name] for name in streams}
        return replace(self, recordings=dataclasses.replace(self.recordings, pieces=pieces), streams=streams)

    def sizes(self, names: Collection[str]) -> tuple[list[dict[str, Stream]], np.ndarray]:
        """The streams at each size that the named ones come in, and the position of each line's among these."""
        found, numbers = [self.streams], np.zeros(len(self), np.int64)
        for name in names:
            stream, kinds = self.streams[name], {(each.shape, each.look): each for each in self.files[name]}
            shapes = {kind: stream.shape_of(source) for kind, source in kinds.items()}
            if set(shapes.values()) == {stream.shape}:
                continue
            places = {shape: n for n, shape in enumerate(sorted({*shapes.values()}))}
            pieces = self.recordings.pieces[name]
            by_source = [places.get(shapes.get((each.shape, each.look), ()), 0) for each in self.recordings.sources]
            own = np.array(by_source)[pieces.first_sources(self.lines.recording)]
            pairs, numbers = np.unique(numbers * len(places) + own, return_inverse=True)
            sized = [replace(stream, shape=shape) for shape in places]
            found = [found[pair // len(places)] | {name: sized[pair % len(places)]} for pair in pairs.tolist()]
        return found, numbers

    def ids(self) -> list[str]:
        return self.recordings.ids.texts(self.lines.recording)

    def id(self, line: int) -> str:
        return self.recordings.ids[self.lines.recording[line]]

    def source(self, stream: str, line: int) -> Source:
        return self.recordings.source(stream, self.lines.recording[line])

    def reading(self, stream: str) -> Reading:
        if self.normalized:
            return Reading(stream, "T" + self.streams[stream].axes)
        return self.options.reading(stream)

    def taken(self, lines: np.ndarray) -> "Listing":
        return replace(self, lines=self.lines.taken(lines))

    def without(self, lines: Collection[int]) -> "Listing":
        return self.taken(np.delete(np.arange(len(self)), list(lines))) if len(lines) else self
