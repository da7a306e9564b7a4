"""Reads neighbours along an S axis at once. Beginning a sequence costs more than reading a short one."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from collate_core.engines import Steps
from collate_core.jobs.reading.feed import Cursor, Feed, read_steps
from collate_core.sources.discovery import check_unchanged
from collate_core.spec.sequences import Source


def runs_of(feed: Feed, name: str, lines: list[int]) -> Iterator[tuple[int, int]]:
    """Ranges of `lines` that a RunCursor can read. A line that joins no other is a range of one."""
    sources = feed.supply.listing.sources(name, lines)
    breaks = [at for at, pair in enumerate(pairwise(sources), 1) if feed.bad or not _follows(*pair)]
    return pairwise([0, *breaks, len(lines)] if lines else [])


def _follows(one: Source, other: Source) -> bool:
    if one.index is None or other.index is None or one.look:
        return False
    return one.index < other.index and (one.file, one.steps, one.details) == (other.file, other.steps, other.details)


class RunCursor:
    """As Cursor, for `counts[i]` of the steps from each of `lines`. Only `feed.bad` tells which have bad data."""

    def __init__(self, feed: Feed, lines: list[int], name: str, counts: np.ndarray, steps: np.ndarray) -> None:
        sources = feed.supply.listing.sources(name, lines)
        self._feed, self._name, self._steps, self._done = feed, name, steps, 0
        self._lines, self._source = np.repeat(lines, counts), sources[0]
        indices = np.array([source.index for source in sources])
        self._along = steps + np.repeat((indices - indices[0]) * self._source.steps, counts)

    def read(self, out: Steps) -> bool:
        feed, part = self._feed, slice(self._done, self._done + len(out))
        self._done = part.stop
        try:
            feed.engine.load(out, partial(read_steps, feed.array(self._name, self._source), self._along[part]))
        except Exception:
            # One at a time, each sequence answers for itself.
            feed.close_array(self._name)
            lines, steps = self._lines[part], self._steps[part]
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(lines)) + 1).tolist(), len(out)]):
                Cursor(feed, int(lines[start]), self._name, steps[start:stop]).read(out[start:stop])
        if self._done == len(self._steps):
            check_unchanged(self._source.file)
        return True
