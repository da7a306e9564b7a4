"""Steps that no file holds as they are: the intervals of `--every`, the clock itself, and the numbers of classes."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from collate_core import sources
from collate_core.disk.tensorfile import byte_count
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.reading.rows import read_rows
from collate_core.spec.calendars import as_floats
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.listing import Listing
from collate_core.spec.runs import spread, starts_of_equal
from collate_core.spec.sequences import NO_CLASS, Source

_BLOCK_BYTES = 16 << 20
Opener = Callable[[Source], sources.ArrayReader]


class ClassReader:
    """From the places of classes among a file's own to those among the stream's."""

    def __init__(self, reader: sources.ArrayReader, own: tuple[str, ...], known: tuple[str, ...]) -> None:
        places = {name: place for place, name in enumerate(known)}
        self._reader, self._numbers = reader, np.array([*map(places.__getitem__, own), NO_CLASS])

    def read(self, start: int, out: np.ndarray) -> None:
        self._reader.read(start, out)
        out[...] = self._numbers[out]

    def close(self) -> None:
        self._reader.close()


class Computed:
    """Reads a stream as if one file held the steps of all recordings, one after another."""

    def __init__(self, listing: Listing, name: str) -> None:
        self._listing, self._name, self._stream = listing, name, listing.streams[name]
        self._bounds, self._ticks = listing.recordings.origins, lru_cache(1)(self._ticks_of)

    def read(self, open_file: Opener, start: int, out: np.ndarray) -> None:
        stop = start + len(out)
        first, last = int(self._bounds.searchsorted(start, "right")) - 1, int(self._bounds.searchsorted(stop))
        edges = self._bounds[first : last + 1].clip(start, stop)
        recordings, begins, counts = np.arange(first, last), edges[:-1] - self._bounds[first:last], np.diff(edges)
        if self._stream.clock:
            out[:] = as_floats(self._listing.clocks.of_steps(recordings, begins, counts))
            return
        steps, bounds = self._ticks(first, last)
        lows, highs = steps.searchsorted(start), steps.searchsorted(stop - 1, "right")
        # Rows outside the shared span have the step before or after their recording's, marked by a half.
        rows = np.arange(lows, highs)[steps[lows:highs] % 1 == 0]
        self._reduce(
            out, steps[rows].astype(np.int64) - start, rows, partial(self._values, open_file, recordings, bounds)
        )

    def _ticks_of(self, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The step that each row of these recordings falls in, and the bounds of each one's rows."""
        clocks, recordings = self._listing.clocks, np.arange(first, last)
        assert clocks.every
        times, bounds = clocks.of_all_rows(self._name, recordings)
        origins, lengths, passed = (each[first:last].repeat(np.diff(bounds)) for each in (*clocks.grid, self._bounds))
        steps = (clocks.every.ticks(times, clocks.calendar) - origins) // clocks.every.length
        return passed + steps.clip(-0.5, lengths - 0.5), bounds

    def _reduce(
        self, out: np.ndarray, steps: np.ndarray, rows: np.ndarray, read: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """The mean of the values in each step that are not missing, or the last class."""
        stream, missing = self._stream, missing_in(self._listing, self._name, stored=True)
        sums, counts = np.zeros(out.shape), np.zeros(out.shape, np.int64)
        size = max(1, _BLOCK_BYTES // byte_count("float64", stream.shape))
        out[...] = NO_CLASS if stream.classes else 0
        for first in range(0, len(rows), size):
            values, own = read(rows[first : first + size]), steps[first : first + size]
            seen, starts = ~missing.find(values), starts_of_equal(own)
            if stream.classes:
                kept = np.flatnonzero(seen.reshape(-1))
                lasts = kept[np.diff(own[kept], append=-1) != 0]
                out[own[lasts]] = values[lasts]
            else:
                sums[own[starts]] += np.add.reduceat(np.where(seen, values, 0), starts, dtype=np.float64)
                counts[own[starts]] += np.add.reduceat(seen, starts, dtype=np.int64)
        if not stream.classes:
            out[...] = np.divide(sums, counts, np.full_like(sums, np.nan), where=counts > 0)

    def _values(self, open_file: Opener, recordings: np.ndarray, bounds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        owners = bounds.searchsorted(rows, "right") - 1
        starts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (np.diff(owners, prepend=-1) != 0))
        ranges = recordings[owners[starts]], (rows - bounds[owners])[starts], np.diff(starts, append=len(rows))
        _, source, first, count = self._listing.recordings.pieces[self._name].locate(*ranges)
        rows, source = spread(first, count), source.repeat(count)
        order = np.lexsort((rows, source))
        values = np.empty((len(rows), *self._stream.shape), numpy_dtype(self._stream.dtype))
        for own in np.split(order, starts_of_equal(source[order])[1:]):
            reader = open_file(self._listing.recordings.sources[source[own[0]]])
            read_rows(reader.read, rows[own], part := np.empty_like(values[: len(own)]))
            values[own] = part
        return values
