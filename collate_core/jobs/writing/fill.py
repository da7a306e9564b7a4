"""Fills rows: each unit reads the steps that its samples need, once and in order, and converts them into place."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec import field

from collate_core.engines import BLOCK_BYTES
from collate_core.jobs.reading.feed import Cursor, Feed, Outcome, Supply
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.reading.runs import RunCursor, runs_of
from collate_core.plan.needs import Needs
from collate_core.plan.rows import Rows
from collate_core.plan.units import Unit
from collate_core.spec.conversion import PADDING, Conversion, Faults
from collate_core.spec.dtypes import bits_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import OBSERVED
from collate_core.store.shards import ShardFiles
from collate_core.store.tensorfile import byte_count
from collate_core.store.writer import RowWriter


class Filled(Outcome):
    shares: dict[int, int] = field(default_factory=dict)  # of each shard's checksum
    underflowed: int = 0


@dataclass
class Fill:
    supply: Supply
    rows: Rows
    files: ShardFiles
    conversions: dict[str, Conversion]  # by take
    trials: dict[str, Conversion]  # by take: what the reader will do to it, where that could overflow
    units: Sequence[Unit] = ()
    owned: range = range(0)  # the rows that this run writes


class _Ring:
    """Slides over the steps that a unit needs of one stream. The step at position p is in slot p % capacity."""

    def __init__(self, feed: Feed, name: str, needs: Needs) -> None:
        self.name, self.needs, self.steps = name, needs, feed.room(name, needs.capacity)
        self._cursors, self._loaded, self._cursor_end = _cursors(feed, name, needs), 0, 0

    def load(self, until: int) -> None:
        while self._loaded < until:
            if self._loaded == self._cursor_end:
                self._cursor, self._cursor_end = next(self._cursors)
            slot = self._loaded % len(self.steps)
            count = min(min(until, self._cursor_end) - self._loaded, len(self.steps) - slot)
            sound = self._cursor.read(self.steps[slot : slot + count])
            self._loaded = self._loaded + count if sound else self._cursor_end

    def slots(self, positions: np.ndarray) -> np.ndarray:
        if len(self.steps) == len(self.needs.steps):
            return positions
        return np.where(positions == PADDING, PADDING, positions % len(self.steps))


def _cursors(feed: Feed, name: str, needs: Needs) -> Iterator[tuple[Cursor | RunCursor, int]]:
    """Each with the position at which it ends."""
    for start, stop in runs_of(feed, name, needs.lines):
        lines, bounds = needs.lines[start:stop], needs.bounds[start : stop + 1]
        steps = needs.steps[bounds[0] : bounds[-1]]
        alone = len(lines) == 1
        yield (
            Cursor(feed, lines[0], name, steps) if alone else RunCursor(feed, lines, name, np.diff(bounds), steps),
            bounds[-1],
        )


class Filler:
    def __init__(self, job: Fill, device: str) -> None:
        self._job, self._feed, self._listing = job, Feed(job.supply, device), job.supply.listing
        self._writer = RowWriter(job.files, self._feed.engine.host_bytes)
        self._streams = list(dict.fromkeys(take.stream for take in job.rows.samples.windows.takes.values()))
        self._missing = {name: missing_in(self._listing, name) for name in self._streams}
        largest = max(byte_count(*row) for row in job.files.data.values())
        self._block = max(1, BLOCK_BYTES // largest)

    def __call__(self, task: int, broken: dict[int, str]) -> Future[Filled]:
        job, feed, plan = self._job, self._feed, self._job.rows.samples
        feed.begin(broken)
        samples = np.arange(job.units[task].start, job.units[task].stop)
        rows = job.rows.of(samples)
        mine = (rows >= job.owned.start) & (rows < job.owned.stop)
        rows, (owners, starts) = rows[mine], plan.at(samples[mine])
        lines, underflowed = plan.line[owners], 0
        rings = [_Ring(feed, name, Needs(plan, name, owners, starts, self._block)) for name in self._streams]
        for number, first in enumerate(range(0, len(rows), self._block)):
            block: slice | np.ndarray = slice(first, first + self._block)
            for ring in rings:
                ring.load(ring.needs.until[number])
            if feed.bad:
                block = first + np.flatnonzero(~np.isin(lines[block], list(feed.bad)))
            for ring in rings if len(rows[block]) else ():
                for take, positions in ring.needs.positions.items():
                    underflowed += self._write(ring, take, positions[block], rows[block], lines[block])
        return self._writer.then(partial(Filled, feed.bad, feed.decoded, underflowed=underflowed))

    def _write(self, ring: _Ring, take: str, positions: np.ndarray, rows: np.ndarray, lines: np.ndarray) -> int:
        conversion, slots = self._job.conversions[take], ring.slots(positions)
        faults = self._writer.write(take, rows, partial(self._feed.engine.emit, ring.steps, slots, conversion))
        if OBSERVED.format(take) in self._job.files.data:
            observed = (
                ~self._absent(ring, slots) if faults.missing else np.ones((*slots.shape, *conversion.shape), bool)
            )
            observed[slots == PADDING] = False
            laid_out = observed.transpose(0, *(axis + 1 for axis in conversion.order))
            self._writer.write(
                OBSERVED.format(take), rows, lambda out: np.copyto(out.reshape(laid_out.shape), laid_out)
            )
        elif faults.missing:
            for line, step, values in self._first_missing(ring, positions, lines):
                source = self._listing.sequences[line].sources[ring.name]
                self._feed.reject(line, self._missing[ring.name].error(source, step, values))
        if trial := self._job.trials.get(take):
            conversion, faults = trial, self._try(ring, trial, slots)
        if faults.overflowed:
            self._refuse_overflow(ring, conversion, slots, lines)
        return faults.underflowed

    def _absent(self, ring: _Ring, slots: np.ndarray) -> np.ndarray:
        return self._missing[ring.name].find(self._feed.engine.to_host(ring.steps)[slots])

    def _first_missing(
        self, ring: _Ring, positions: np.ndarray, lines: np.ndarray
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        absent = self._absent(ring, ring.slots(positions)).reshape(*positions.shape, -1).any(2) & (positions != PADDING)
        for line in np.unique(lines[absent.any(1)]).tolist():
            position = int(positions[absent & (lines == line)[:, None]].min())
            slot = position % len(ring.steps)
            yield line, int(ring.needs.steps[position]), self._feed.engine.to_host(ring.steps[slot : slot + 1])[0]

    def _try(self, ring: _Ring, conversion: Conversion, slots: np.ndarray) -> Faults:
        sample = (slots.shape[1], *conversion.shape)
        out = np.empty((len(slots), *(sample[axis] for axis in conversion.order)), bits_dtype(conversion.target))
        return self._feed.engine.emit(ring.steps, slots, conversion, out)

    def _refuse_overflow(self, ring: _Ring, conversion: Conversion, slots: np.ndarray, lines: np.ndarray) -> None:
        line = next(line for line in np.unique(lines) if self._try(ring, conversion, slots[lines == line]).overflowed)
        raise CollateError(
            f"{self._listing.sequences[line].sources[ring.name].file} has values that overflow {conversion.target}"
            + ("" if conversion.shift is None else " once they are normalized"),
            "use a wider --dtype" + (", or normalize them" if conversion.shift is None else ""),
        )
