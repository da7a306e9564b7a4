"""Writes one unit's rows: it reads the steps that they need, once and in order, and converts them into place."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import field
from msgspec.structs import replace

from collate_core.disk.shards import ShardFiles
from collate_core.disk.tensorfile import byte_count
from collate_core.disk.writer import RowWriter
from collate_core.engines import BLOCK_BYTES, Steps
from collate_core.jobs.reading.cursor import open_cursor
from collate_core.jobs.reading.feed import Feed, Read, Supply
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.worker import Broken
from collate_core.plan.needs import Needs
from collate_core.plan.rows import Rows
from collate_core.plan.samples import Samples
from collate_core.plan.units import Unit
from collate_core.spec.conversion import PADDING, Conversion, Faults
from collate_core.spec.dtypes import bits_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import OBSERVED, Shard, Tensor
from collate_core.spec.sequences import Stream

# Where converted samples go. It takes a tensor's name and the samples' places, and has a function fill their array.
Sink = Callable[[str, np.ndarray, Callable[[np.ndarray], Any]], Any]


class Recipe(NamedTuple):
    """How the steps of one group become its tensors."""

    conversions: dict[str, Conversion]  # by take
    trials: dict[str, Conversion]  # by take: what the reader will do to it, where that could overflow


class Written(Read, omit_defaults=True):
    """What came of one unit, or of many."""

    shares: dict[int, int] = field(default_factory=dict)  # of each shard's checksum
    underflowed: int = 0
    seals: dict[int, tuple[str, str]] = field(default_factory=dict)  # of the shards that a cluster has finished
    shards: list[Shard] = field(default_factory=list)  # once all of them are finished
    # With a model: its tensors for each shape of sample, and their moments in each shard.
    outputs: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    moments: dict[int, dict[str, list[float]]] = field(default_factory=dict)


@dataclass
class WriteJob:
    supply: Supply
    rows: Rows
    files: ShardFiles
    recipes: list[Recipe]  # by group
    units: Sequence[Unit] = ()
    owned: range = range(0)  # the rows that this run writes

    def conversions(self) -> list[Conversion]:
        return [each for recipe in self.recipes for group in recipe for each in group.values()]


class UnitWriter:
    def __init__(self, job: WriteJob, device: str) -> None:
        self._job, self._feed = job, Feed(job.supply, device)
        self._writer = RowWriter(job.files, self._feed.engine.host_bytes)

    def __call__(self, task: int, broken: Broken) -> Future[Written]:
        job, feed = self._job, self._feed
        feed.begin(broken)
        samples = np.arange(job.units[task].start, job.units[task].stop)
        rows = job.rows.of(samples)
        mine = (rows >= job.owned.start) & (rows < job.owned.stop)
        rows, samples = rows[mine], samples[mine]
        block = max(1, BLOCK_BYTES // max(byte_count(*row) for row in job.files.shapes_at(rows[0]).data.values()))
        cutter = Cutter(feed, job.rows.samples, job.recipes, samples, block)
        underflowed = sum(
            cutter.cut(self._writer.write, rows[first : first + block]) for first in range(0, len(rows), block)
        )
        return self._writer.then(partial(Written, feed.bad, feed.decoded, underflowed=underflowed))


class _Ring:
    """Slides over the steps that some samples need of one stream. The step at position p is in slot p % capacity."""

    def __init__(self, feed: Feed, name: str, stream: Stream, needs: Needs) -> None:
        self.name, self.needs, self.steps = name, needs, feed.room(name, stream, needs.capacity)
        self.missing = missing_in(feed.supply.listing, name)
        self._cursor = open_cursor(feed, name, stream, needs.ranges)
        self._loaded, self._wraps = 0, needs.capacity < needs.until[-1]
        self._feed, self._stream, self._scaled = feed, stream, -1

    def load(self, until: int) -> None:
        while self._loaded < until:
            slot = self._loaded % len(self.steps)
            count = min(until - self._loaded, len(self.steps) - slot)
            self._cursor.read(self.steps[slot : slot + count])
            self._loaded += count

    @cached_property
    def _lines(self) -> np.ndarray:
        return self.needs.ranges.line.repeat(self.needs.ranges.length)

    def steps_for(self, conversion: Conversion) -> Steps:
        """Where each sequence has statistics of its own, they are applied here."""
        if conversion.by_line is None:
            return self.steps
        engine, (shift, scale), count = self._feed.engine, conversion.by_line, min(self._loaded, len(self.steps))

        def normalize(out: np.ndarray) -> None:
            lines = np.roll(self._lines[self._loaded - count : self._loaded], self._loaded % count)
            values = engine.to_host(self.steps)[:count]
            with np.errstate(all="ignore"):  # the steps of a sequence with bad data hold anything
                np.multiply(np.subtract(values, shift.take(lines, 0), out), scale.take(lines, 0), out)
            if self.missing.value is not None:
                out[values == self.missing.value] = np.nan

        room = self._feed.room(
            f"{self.name} scaled", replace(self._stream, dtype="float64", framing=None), len(self.steps)
        )
        if self._scaled != self._loaded and count:
            engine.load(room[:count], normalize)
        self._scaled = self._loaded
        return room

    def slots(self, positions: np.ndarray) -> np.ndarray:
        return np.where(positions == PADDING, PADDING, positions % len(self.steps)) if self._wraps else positions


class Cutter:
    """Makes the tensors of some ascending samples of one group, a block at a time."""

    def __init__(self, feed: Feed, plan: Samples, recipes: list[Recipe], samples: np.ndarray, block: int) -> None:
        owners, starts = plan.at(samples)
        group = plan.groups[plan.group[owners[0]]]
        self._feed, self._listing, self._recipe = feed, feed.supply.listing, recipes[plan.group[owners[0]]]
        self._lines, self._block, self._done = plan.line[owners], block, 0
        self._rings = [
            _Ring(feed, name, group.streams[name], Needs(plan, name, owners, starts, block))
            for name in group.windows.streams
        ]

    def load(self) -> None:
        """Read the steps of the next block, if that is not yet done."""
        for ring in self._rings:
            ring.load(ring.needs.until[self._done // self._block])

    def cut(self, sink: Sink, places: np.ndarray) -> int:
        """Give the next block's samples, but for those with bad data, to a sink. Returns the underflows."""
        self.load()
        block: Any = slice(self._done, self._done + len(places))
        self._done = block.stop
        if self._feed.bad:
            sound = np.flatnonzero(~np.isin(self._lines[block], list(self._feed.bad)))
            block, places = block.start + sound, places[sound]
        return sum(
            self._convert(ring, take, positions[block], self._lines[block], sink, places)
            for ring in (self._rings if len(places) else ())
            for take, positions in ring.needs.positions.items()
        )

    def _convert(
        self, ring: _Ring, take: str, positions: np.ndarray, lines: np.ndarray, sink: Sink, places: np.ndarray
    ) -> int:
        conversion, slots, engine = self._recipe.conversions[take], ring.slots(positions), self._feed.engine
        faults = sink(take, places, partial(engine.emit, ring.steps_for(conversion), slots, conversion))
        if ring.missing.masked:
            shape = (*slots.shape, *conversion.shape)
            observed = ~ring.missing.find(engine.to_host(ring.steps)[slots]) if faults.missing else np.ones(shape, bool)
            observed[slots == PADDING] = False
            laid_out = observed.transpose(0, *(axis + 1 for axis in conversion.order))
            sink(OBSERVED.format(take), places, lambda out: np.copyto(out.reshape(laid_out.shape), laid_out))
        elif faults.missing:
            needed = np.unique(positions[positions != PADDING])
            values, (owners, steps) = engine.to_host(ring.steps)[ring.slots(needed)], ring.needs.ranges.at(needed)
            self._feed.reject_missing(ring.name, values, owners, steps)
        if trial := self._recipe.trials.get(take):
            conversion, faults = trial, self._try(ring, trial, slots)
        if faults.overflowed:
            line = next(
                line for line in np.unique(lines) if self._try(ring, conversion, slots[lines == line]).overflowed
            )
            raise CollateError(
                f"{self._listing.source(ring.name, line).file} has values that overflow {conversion.target}"
                + ("" if conversion.shift is None else " once they are normalized"),
                "use a wider --dtype" + (", or normalize them" if conversion.shift is None else ""),
            )
        return faults.underflowed

    def _try(self, ring: _Ring, conversion: Conversion, slots: np.ndarray) -> Faults:
        sample = (slots.shape[1], *conversion.shape)
        out = np.empty((len(slots), *(sample[axis] for axis in conversion.order)), bits_dtype(conversion.target))
        return self._feed.engine.emit(ring.steps_for(conversion), slots, conversion, out)
