"""When the rows and the steps of recordings are, and where their breaks lie."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from collate_core.spec.breaks import find_breaks
from collate_core.spec.errors import CollateError
from collate_core.spec.intervals import Every
from collate_core.spec.recordings import Pieces, Recordings
from collate_core.spec.runs import bounds_of, spread
from collate_core.spec.sequences import DOUBT_HINT, Clock, Source

_BLOCK = 1 << 20  # times


class Breaks(NamedTuple):
    """In order. Each lies between its step and the one before."""

    owner: np.ndarray  # a recording, or a line
    step: np.ndarray


def blocks(counts: np.ndarray) -> Iterator[slice]:
    """Of ranges with these counts, few enough at a time to hold their times."""
    starts = np.flatnonzero(np.diff(bounds_of(counts)[:-1] // _BLOCK, prepend=-1))
    return (slice(*pair) for pair in pairwise([*starts.tolist(), len(counts)]))


def times_in(sources: list[Source], source: np.ndarray, first: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Of these pieces, one after another."""
    order = np.argsort(source, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(source[order])) + 1)
    parts = [_clock_of(sources[source[own[0]]]).times.at(spread(first[own], count[own])) for own in groups]
    if len(parts) == 1:
        return parts[0]
    times = np.concatenate(parts)
    times[spread(bounds_of(count)[order], count[order])] = times.copy()
    return times


def _clock_of(source: Source) -> Clock:
    assert source.clock
    return source.clock


class Clocks:
    """Of recordings whose streams agree in time, or are brought onto one regular clock."""

    def __init__(self, recordings: Recordings, every: str | None = None, fps: float | None = None) -> None:
        self._recordings, self._fps, self.every = recordings, fps, Every.parse(every) if every else None
        files = {name: recordings.files(name) for name in recordings.pieces}
        self._files = {name: own for name, own in files.items() if all(source.clock for source in own)}
        self.streams = list(self._files)  # those that have a clock in every file

    def __bool__(self) -> bool:
        return bool(self.streams)

    @property
    def calendar(self) -> str | None:
        return _clock_of(self._files[self.streams[0]][0]).calendar

    @cached_property
    def doubtful(self) -> Source | None:
        return next((source for own in self._files.values() for source in own if _clock_of(source).doubtful), None)

    @cached_property
    def even(self) -> np.ndarray:
        """Whether each recording is known to have steps of one length."""
        if self.every:
            return np.full(len(self._recordings), self.every.unit != "mo")
        pieces, sources = self._recordings.pieces[self.streams[0]], self._recordings.sources
        even = np.array([bool(source.clock and source.clock.even) for source in sources])
        return even[pieces.source[pieces.bounds[:-1]]] & (np.diff(pieces.bounds) == 1)

    def require(self, flag: str) -> None:
        """For a flag that needs to know the times."""
        if not self:
            source = next(source for source in self._recordings.sources if not source.clock)
            raise CollateError(
                f"{flag} needs a clock, and {source.file} has none", "name its column or array with --time"
            )
        if self.doubtful:
            raise CollateError(
                f"{flag} needs the dates of {self.doubtful.file}, which may have the day or the month first", DOUBT_HINT
            )

    def pieces(self, stream: str | None = None) -> Pieces:
        return self._recordings.pieces[stream or self.streams[0]]

    def of_rows(self, stream: str | None, recordings: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return times_in(self._recordings.sources, *self.pieces(stream).locate(recordings, starts, counts)[1:])

    def of_all_rows(self, stream: str | None, recordings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the bounds of each recording's."""
        own = self.pieces(stream).taken(recordings)
        return times_in(self._recordings.sources, own.source, own.first, own.count), bounds_of(own.rows())

    def of_steps(self, recordings: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        if self.every:
            ticks = self.grid[0][recordings].repeat(counts) + spread(starts, counts) * self.every.length
            return self.every.times(ticks, self.calendar)
        if self._fps:
            recordings = recordings.repeat(counts)
            starts = self._recordings.rows_at(self.streams[0], recordings, spread(starts, counts), self._fps)
            counts = np.ones_like(starts)
        return self.of_rows(None, recordings, starts, counts)

    def at(self, recordings: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.of_steps(recordings, steps, np.ones_like(steps))

    def ends(self, stream: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The time of each recording's first row, and of its last."""
        every, rows = np.arange(len(self._recordings)), self.pieces(stream).rows()
        first, last = (self.of_rows(stream, every, row, np.ones_like(rows)) for row in (rows * 0, rows - 1))
        return first, last

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Under `--every`: the tick at which each recording's shared span begins, and the intervals in it."""
        assert self.every
        ticks = np.array([[self.every.ticks(end, self.calendar) for end in self.ends(name)] for name in self.streams])
        origins = self.every.origins(ticks[:, 0].max(0))
        return origins, (ticks[:, 1].min(0) - origins) // self.every.length + 1

    @cached_property
    def breaks(self) -> Breaks:
        found = [np.zeros((2, 0), np.int64)]
        uneven = np.flatnonzero(~self.even) if self and not self.every else found[0][0]
        for block in blocks(self.pieces().rows()[uneven]) if len(uneven) else ():
            times, bounds = self.of_all_rows(None, uneven[block])
            places = find_breaks(times, bounds, self.calendar)
            owners = bounds.searchsorted(places, "right") - 1
            found.append(np.array([uneven[block][owners], places - bounds[owners]]))
        owners, steps = np.concatenate(found, axis=1)
        for recording in set(owners.tolist()) if self._fps else ():
            if pace := self._recordings.pace(self.streams[0], recording):
                steps[owners == recording] = pace.steps_at(steps[owners == recording], self._fps or 0)
        return Breaks(owners, steps)
