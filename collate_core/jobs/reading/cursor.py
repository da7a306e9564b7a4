"""Reads ranges of steps into an engine's memory, whatever kind of file holds them."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np

from collate_core import sources
from collate_core.disk.tensorfile import byte_count
from collate_core.engines import BLOCK_BYTES, Steps
from collate_core.jobs.reading.feed import Feed, raise_blaming
from collate_core.jobs.reading.rows import read_rows
from collate_core.plan.needs import Ranges
from collate_core.plan.pieces import in_files
from collate_core.sources.discovery import check_unchanged
from collate_core.spec.errors import DataError
from collate_core.spec.pictures import Framing, Picture
from collate_core.spec.runs import bounds_of, spread, starts_of_equal
from collate_core.spec.sequences import DECODED, Source, Stream
from collate_core.system import pulse

_KEPT = -1  # in place of a source
_Located = tuple[np.ndarray, ...]  # the line, source, first row and count of each piece


class Cursor:
    """Hands out the steps of one stream, some at a time.

    It reads in runs, each from front to back of one file. A run may pass through many sequences, since beginning one
    costs more than reading a short one.
    """

    def __init__(self, feed: Feed, name: str, stream: Stream, pieces: _Located) -> None:
        self._feed, self._name, self._stream, (self._lines, source, row, count) = feed, name, stream, pieces
        self._rows, self._counts, self._bounds = row, count, bounds_of(count)
        follows = row[1:] - row[:-1] - count[:-1]  # -1 where --fps shows a frame again
        firsts = np.flatnonzero(np.append(True, (source[1:] != source[:-1]) | (follows < -1)))[: len(row)]
        gaps = bounds_of(follows != 0)
        self._firsts, self._sources = [*firsts.tolist(), len(row)], source[firsts].tolist()
        self._starts = self._bounds[self._firsts].tolist()
        # The first row of each run that has no gap, or else -1.
        self._dense = np.where(gaps[firsts] == gaps[np.array(self._firsts[1:], int) - 1], row[firsts], -1).tolist()
        changes = starts_of_equal(self._lines)
        self._line_starts = [*self._bounds[changes].tolist(), self._starts[-1]]
        self._line_numbers = self._lines[changes].tolist()
        self._at, self._careful = 0, False
        self._pictures: Generator[Picture] | None = None
        self._pictures_end, self._spread = 0, (-1, np.zeros(0, np.int64))

    def read(self, out: Steps) -> None:
        """Fill `out` with the next steps. Those of a sequence with bad data are left, and are on the feed's account."""
        feed, origin = self._feed, self._at
        while self._at < origin + len(out):
            run, turn = bisect_right(self._starts, self._at) - 1, bisect_right(self._line_starts, self._at) - 1
            line, end = self._line_numbers[turn], self._starts[run + 1]
            alone = self._line_starts[turn + 1] >= end
            # Once anything is wrong, each sequence answers for itself.
            if self._careful or feed.bad:
                end, alone = min(end, self._line_starts[turn + 1]), True
            stop = min(end, origin + len(out), self._line_starts[turn + 1] if self._stream.framing else end)
            part = out[self._at - origin : stop - origin]
            if self._sources[run] == _KEPT:
                assert feed.supply.kept
                self._load(partial(feed.supply.kept.read, self._name), run, part)
            elif line in feed.bad:
                self.close()
            elif error := self._attempt(run, line, end, part):
                if feed.supply.skip and not alone:
                    self._careful = True
                    continue
                feed.reject(line, error)
            self._at = stop

    def close(self) -> None:
        if self._pictures is not None:
            self._pictures.close()
        self._pictures = None

    def _attempt(self, run: int, line: int, end: int, out: Steps) -> DataError | None:
        feed = self._feed
        source = feed.supply.listing.recordings.sources[self._sources[run]]
        pulse.hold(line, source.file.format in DECODED)
        try:
            if self._stream.framing:
                self._render(source, self._stream.framing.chosen(*source.upright), run, end, out)
            else:
                self._load(feed.array(self._name, source), run, out)
        except Exception as error:
            self.close()
            feed.close_array(self._name)
            if not isinstance(error, DataError):
                raise_blaming(source.file, error)
            check_unchanged(source.file)
            return error
        finally:
            pulse.hold(pulse.NOTHING)
        # Checking a folder means a look at each of its files, so a small piece of one leaves that to the job's end.
        is_folder = len(source.file.names) > 1 or source.file.format == "zarr"
        if self._at + len(out) == self._starts[run + 1] and not (
            is_folder and 4 * (end - self._starts[run]) < source.steps
        ):
            check_unchanged(source.file)
        return None

    def _rows_of(self, run: int, count: int) -> np.ndarray | range:
        """The next so many."""
        passed = self._at - self._starts[run]
        if (first := self._dense[run]) >= 0:
            return range(first + passed, first + passed + count)
        if self._spread[0] != run:
            mine = slice(*self._firsts[run : run + 2])
            self._spread = run, spread(self._rows[mine], self._counts[mine])
        return self._spread[1][passed : passed + count]

    def _load(self, read: Callable[[int, np.ndarray], None], run: int, out: Steps) -> None:
        self._feed.engine.load(out, partial(read_rows, read, self._rows_of(run, len(out))))

    def _render(self, source: Source, framing: Framing, run: int, end: int, out: Steps) -> None:
        if self._pictures is None:
            lines = self._lines[slice(*self._firsts[run : run + 2])]
            gpu = self._feed.engine.gpu if self._feed.supply.allows_nvdec(self._name, lines) else None
            self._pictures = self._fitting(source, framing, np.asarray(self._rows_of(run, end - self._at)), gpu)
            self._pictures_end = end
        self._feed.engine.render(self._pictures, framing, out)
        if self._at + len(out) == self._pictures_end:
            next(self._pictures, None)  # for the reader's closing checks
            self.close()

    def _fitting(self, source: Source, framing: Framing, rows: np.ndarray, gpu: int | None) -> Generator[Picture]:
        """The source's pictures, each checked to come out at the stream's size."""
        feed, form, size = self._feed, None, self._stream.shape[1:]
        pictures = sources.read_pictures(source, rows, feed.supply.threads, gpu)
        try:
            for number, picture in enumerate(pictures):
                if picture.form is not form:
                    form, step, names = picture.form, int(rows[number]), source.file.names
                    subject = f"frame {step} of {source.file}" + (f" ({names[step]})" if step < len(names) else "")
                    if (found := framing.box(*form.upright, subject)[2:]) != size:
                        raise DataError(
                            f"{subject} is {found[0]}x{found[1]}, but the frames before it are {size[0]}x{size[1]}",
                            "give them one size, for example --resize 224 --crop 224",
                            step,
                        )
                if source.file.format in DECODED:
                    feed.decoded["nvdec" if picture.on_device else "cpu"] += 1
                pulse.beat()
                yield picture
        finally:
            pictures.close()


class FileByFile:
    """For steps that go back and forth between files, as when each file has one day of many series."""

    def __init__(self, feed: Feed, name: str, stream: Stream, pieces: _Located) -> None:
        self._feed, self._name, self._stream, self._at = feed, name, stream, 0
        self._pieces, self._bounds, self._ahead = pieces[:3], bounds_of(pieces[3]), np.zeros(0)

    def read(self, out: Steps) -> None:
        if len(self._ahead) < len(out):
            # Each time costs a visit to every file, so it takes more than is asked for.
            count = max(len(out), BLOCK_BYTES // byte_count(self._stream.dtype, self._stream.shape))
            self._ahead = self._steps_at(np.arange(self._at, min(self._at + count, self._bounds[-1])))
        self._feed.engine.load(out, partial(np.copyto, src=self._ahead[: len(out)]))
        self._ahead, self._at = self._ahead[len(out) :], self._at + len(out)

    def _steps_at(self, positions: np.ndarray) -> np.ndarray:
        piece = self._bounds.searchsorted(positions, "right") - 1
        lines, source, rows = (column[piece] for column in self._pieces)
        order = np.lexsort((rows := rows + positions - self._bounds[piece], source))
        room = self._feed.room(f"{self._name} by file", self._stream, len(order))
        pieces = lines[order], source[order], rows[order], np.ones_like(order)
        Cursor(self._feed, self._name, self._stream, pieces).read(room)
        return self._feed.engine.to_host(room)[order.argsort()]


def open_cursor(feed: Feed, name: str, stream: Stream, ranges: Ranges) -> Cursor | FileByFile:
    supply = feed.supply
    kept = supply.kept.has(name, ranges.line) if supply.kept else np.zeros(len(ranges.line), bool)
    origin, source, row, count = in_files(supply.listing, name, ranges, ~kept)
    if supply.kept and kept.any():
        mine = kept[origin]
        source[mine], row[mine] = _KEPT, supply.kept.origins[name][ranges.line[origin[mine]]] + row[mine]
    visited = source[starts_of_equal(source)].tolist()
    kind = Cursor if stream.framing or len(set(visited)) == len(visited) else FileByFile
    return kind(feed, name, stream, (ranges.line[origin], source, row, count))


def in_blocks(feed: Feed, name: str, stream: Stream, ranges: Ranges, size: int) -> Iterator[tuple[int, Steps]]:
    """All steps of these ranges, so many at a time in one room, each with the position of its first."""
    cursor, total = open_cursor(feed, name, stream, ranges), int(ranges.length.sum())
    room = feed.room(name, stream, size)
    for start in range(0, total, size):
        cursor.read(block := room[: total - start])
        yield start, block
