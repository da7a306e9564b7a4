"""Whole recordings, as columns of integers: a million short ones cost no Python object each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np

from collate_core.spec.runs import bounds_of, spread, starts_of_equal
from collate_core.spec.sequences import Source
from collate_core.spec.timeline import Timeline

WHOLE = -1  # in place of a part, for a recording that is all of its file


@dataclass(frozen=True, eq=False)
class Pieces:
    """One stream. Each piece is a range of a file, and recording r is the pieces bounds[r] to bounds[r + 1]."""

    bounds: np.ndarray
    source: np.ndarray  # position among the recordings' sources
    first: np.ndarray
    count: np.ndarray

    def taken(self, recordings: np.ndarray) -> "Pieces":
        counts = self.bounds[recordings + 1] - self.bounds[recordings]
        kept = spread(self.bounds[recordings], counts)
        return Pieces(bounds_of(counts), self.source[kept], self.first[kept], self.count[kept])

    def first_sources(self, recordings: np.ndarray) -> np.ndarray:
        return self.source[self.bounds[recordings]]

    def of(self, recording: int) -> Iterator[tuple[int, int, int]]:
        """The source, first row and count of each piece."""
        mine = slice(self.bounds[recording], self.bounds[recording + 1])
        return zip(self.source[mine].tolist(), self.first[mine].tolist(), self.count[mine].tolist(), strict=True)

    def rows(self) -> np.ndarray:
        """In each recording."""
        return np.diff(bounds_of(self.count)[self.bounds])

    def locate(self, recordings: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Ranges of recordings as ranges of files: the range that each came from, its source, first row and count."""
        edges = self._edges
        starts = starts + edges[self.bounds[recordings]]
        firsts, stops = edges.searchsorted(starts, "right") - 1, edges.searchsorted(starts + counts)
        piece, origin = spread(firsts, stops - firsts), np.arange(len(starts)).repeat(stops - firsts)
        begin, end = np.maximum(starts[origin], edges[piece]), np.minimum((starts + counts)[origin], edges[piece + 1])
        return origin, self.source[piece], self.first[piece] + begin - edges[piece], end - begin

    @cached_property
    def _edges(self) -> np.ndarray:
        return bounds_of(self.count)


@dataclass(frozen=True, eq=False)
class Ids:
    """Id i is `stems[stem[i]]`, followed by `#` and its part if its file holds several."""

    stems: list[str]
    stem: np.ndarray
    part: np.ndarray
    names: list[str] | None = None  # of the parts; None if they go by their numbers

    def parts(self, recordings: np.ndarray) -> list[str | None]:
        name = str if self.names is None else self.names.__getitem__
        return [None if part == WHOLE else name(part) for part in self.part[recordings].tolist()]

    def texts(self, recordings: np.ndarray) -> list[str]:
        stems, names = self.stems, self.names
        pairs = zip(self.stem[recordings].tolist(), self.part[recordings].tolist(), strict=True)
        return [stems[at] if part == WHOLE else f"{stems[at]}#{names[part] if names else part}" for at, part in pairs]

    def __getitem__(self, recording: int) -> str:
        return self.texts(np.array([recording]))[0]


@dataclass(frozen=True, eq=False)
class Recordings:
    ids: Ids
    steps: np.ndarray
    sources: list[Source]  # each file once, for each stream that reads it
    pieces: dict[str, Pieces]  # by stream

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def origins(self) -> np.ndarray:
        """With the recordings laid end to end, one number names a step of any of them. These are the bounds."""
        return bounds_of(self.steps)

    def taken(self, recordings: np.ndarray) -> "Recordings":
        ids = replace(self.ids, stem=self.ids.stem[recordings], part=self.ids.part[recordings])
        pieces = {name: each.taken(recordings) for name, each in self.pieces.items()}
        return replace(self, ids=ids, steps=self.steps[recordings], pieces=pieces)

    def source(self, stream: str, recording: int) -> Source:
        """That of its first piece."""
        pieces = self.pieces[stream]
        return self.sources[pieces.source[pieces.bounds[recording]]]

    def files(self, stream: str) -> list[Source]:
        """All the sources that a stream has pieces of."""
        return [self.sources[number] for number in np.flatnonzero(np.bincount(self.pieces[stream].source)).tolist()]

    def timeline(self, stream: str, recording: int) -> Timeline | None:
        """When the stream's rows are shown, if they are frames; or recorded, if they have a rate."""
        times, end, tick = [], 0.0, None
        for number, first, count in self.pieces[stream].of(recording):
            if (showing := self.sources[number].showing) is None:
                rate = self.sources[number].rate
                return Timeline(np.arange(count), count, 1 / Fraction(rate)) if rate else None
            own = showing.times.at(np.arange(first, min(first + count + 1, len(showing.times))))
            tick = tick or Fraction(*showing.tick)
            own = (np.append(own, showing.end)[: count + 1] - own[0]) * float(Fraction(*showing.tick) / tick) + end
            times.append(own[:-1])
            end = float(own[-1])
        return Timeline(np.concatenate(times), end, tick) if tick else None

    def rows_at(self, stream: str, recordings: np.ndarray, steps: np.ndarray, fps: float) -> np.ndarray:
        """The row that each of these steps shows under `--fps`. Each step comes with its recording."""
        rows = steps.copy()
        for start, stop in pairwise([*starts_of_equal(recordings).tolist(), len(steps)]):
            if pace := self.pace(stream, recordings[start]):
                rows[start:stop] = pace.frames_at(steps[start:stop], fps)
        return rows

    def pace(self, stream: str, recording: int) -> Timeline | None:
        """What `--fps` picks the stream's rows by: its own frames, or those of a video with as many."""
        rows = sum(count for _, _, count in self.pieces[stream].of(recording))
        timelines = (self.timeline(name, recording) for name in (stream, *self.pieces))
        return next((each for each in timelines if each and len(each.times) == rows), None)
