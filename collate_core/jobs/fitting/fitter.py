"""Takes the moments of one unit of a fit."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np

from collate_core.engines import BLOCK_BYTES, Accumulator
from collate_core.jobs.reading.feed import Cursor, Feed, Outcome, Supply
from collate_core.jobs.reading.kept import Spill
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.reading.runs import RunCursor, runs_of
from collate_core.plan.samples import Samples
from collate_core.plan.units import Unit
from collate_core.store.tensorfile import byte_count


class Fitted(Outcome):
    moments: dict[str, bytes] = msgspec.field(default_factory=dict)


@dataclass
class Fit:
    supply: Supply
    shapes: dict[str, tuple[int, ...]]  # of each fitted stream's statistics
    steps: Samples
    units: list[Unit]
    thorough: bool
    spill: Spill | None


class Fitter:
    def __init__(self, job: Fit, device: str) -> None:
        self._job, self._feed, self._listing = job, Feed(job.supply, device), job.supply.listing
        self._missing = {name: missing_in(self._listing, name) for name in job.steps.windows.takes}
        self._sums = {name: self._accumulator(name, shape) for name, shape in job.shapes.items()}
        self._empty = self._snapshots()
        # Steps that are only checked go through a sum that nobody reads.
        checked = self._missing if job.thorough else ()
        self._unread = {
            name: self._accumulator(name, (1,) * len(self._listing.streams[name].shape)) for name in checked
        }
        streams, size = self._listing.streams, BLOCK_BYTES // 8
        self._block = {name: max(1, size // byte_count(streams[name].dtype, streams[name].shape)) for name in streams}

    def _accumulator(self, name: str, shape: tuple[int, ...]) -> Accumulator:
        return self._feed.engine.accumulator(self._listing.streams[name], shape, self._missing[name].value)

    def __call__(self, task: int, broken: dict[int, str]) -> Fitted:
        feed, steps, unit = self._feed, self._job.steps, self._job.units[task]
        feed.begin(broken)
        self._restore(self._empty)
        first, last = steps.at(np.array([unit.start, unit.stop - 1]))[0].tolist()
        owners = first + np.flatnonzero(steps.count[first : last + 1])
        passed = np.maximum(unit.start - steps.bounds[owners], 0)
        counts = np.minimum(unit.stop - steps.bounds[owners], steps.count[owners]) - passed
        lines, begins = steps.line[owners].tolist(), steps.begin[owners] + passed
        # Time splits have steps outside the sequences to check.
        streams = [] if self._listing.options.split_time else self._missing
        cuts = {cut for name in streams for run in runs_of(feed, name, lines) for cut in run}
        for start, stop in pairwise(sorted(cuts) or range(len(lines) + 1)):
            if stop - start == 1 or not self._add_run(lines[start:stop], begins[start:stop], counts[start:stop]):
                for at in range(start, stop):
                    self._add_sequence(lines[at], range(begins[at], begins[at] + counts[at]))
        moments = {name: np.stack(sums.moments()).tobytes() for name, sums in self._sums.items()}
        return Fitted(feed.bad, feed.decoded, moments)

    def _add_sequence(self, line: int, steps: range) -> None:
        before, sequence = self._snapshots() if self._feed.supply.skip else {}, self._listing.sequences[line]
        for name in self._missing:
            self._add(line, name, steps, self._sums.get(name))
            if self._job.thorough and self._listing.options.split_time and steps.start == sequence.begin:
                self._add(line, name, range(sequence.begin), None)
                self._add(line, name, range(sequence.stop, sequence.steps), None)
        if line in self._feed.bad:
            self._restore(before)

    def _add_run(self, lines: list[int], begins: np.ndarray, counts: np.ndarray) -> bool:
        """False, with nothing added, if any of the sequences has bad data."""
        feed, before = self._feed, self._snapshots()
        steps = np.arange(counts.sum()) + np.repeat(begins + counts - np.cumsum(counts), counts)
        for name, missing in self._missing.items():
            cursor, room = RunCursor(feed, lines, name, counts, steps), feed.room(name, self._block[name])
            for start in range(0, len(steps), len(room)):
                cursor.read(block := room[: len(steps) - start])
                absent = (self._sums.get(name) or self._unread[name]).add(block)
                if (absent and not missing.masked) or (feed.bad and not feed.bad.keys().isdisjoint(lines)):
                    self._restore(before)
                    return False
        return True

    def _snapshots(self) -> dict[str, object]:
        return {name: sums.snapshot() for name, sums in self._sums.items()}

    def _restore(self, snapshots: dict[str, object]) -> None:
        for name, snapshot in snapshots.items():
            self._sums[name].restore(snapshot)

    def _add(self, line: int, name: str, steps: range, sums: Accumulator | None) -> None:
        feed, missing, size = self._feed, self._missing[name], self._block[name]
        cursor, room = Cursor(feed, line, name, steps), feed.room(name, size)
        for start in steps[::size]:
            block = room[: steps.stop - start]
            if not cursor.read(block):
                return
            if (sums or self._unread[name]).add(block) and not missing.masked:
                cursor.close()
                values = feed.engine.to_host(block)
                at = int(missing.find(values).reshape(len(values), -1).any(1).argmax())
                feed.reject(line, missing.error(self._listing.sequences[line].sources[name], start + at, values[at]))
                return
            if sums and self._job.spill:
                self._job.spill.write(line, name, start, partial(feed.engine.to_host, block))
