"""Takes the moments of one unit of a fit."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np

from collate_core.disk.tensorfile import byte_count
from collate_core.engines import BLOCK_BYTES
from collate_core.jobs.fitting.by_sequence import LineSums
from collate_core.jobs.reading.cursor import in_blocks
from collate_core.jobs.reading.feed import Feed, Read, Supply
from collate_core.jobs.reading.kept import Spill
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Stage
from collate_core.jobs.running.worker import Broken
from collate_core.plan.needs import Ranges
from collate_core.plan.samples import Group, Samples
from collate_core.plan.units import Unit
from collate_core.spec.sequences import Stream
from collate_core.spec.statistics import statistic_shape


class Measured(Read):
    packed: dict[str, bytes] = msgspec.field(default_factory=dict)  # by stream: its moments, or its histogram


@dataclass
class FitJob:
    supply: Supply
    per: dict[str, str]  # of each fitted stream. The other streams of `steps` are only checked.
    steps: Samples
    units: list[Unit]
    check_other_splits: bool = False
    spill: Spill | None = None

    def group(self, task: int) -> Group:
        return self.steps.groups[self.steps.group[self.steps.at(np.array([self.units[task].start]))[0][0]]]

    def stage(self, name: str, title: str) -> Stage:
        sizes = {task: float(unit.stop - unit.start) for task, unit in enumerate(self.units)}
        return Stage(name, title, "steps", sizes)


def ranges_of(steps: Samples, unit: Unit, bad: Collection[int]) -> Ranges:
    """A unit's steps, but for those of the bad lines."""
    first, last = steps.at(np.array([unit.start, unit.stop - 1]))[0].tolist()
    owners = first + np.flatnonzero(steps.count[first : last + 1])
    owners = owners[~np.isin(steps.line[owners], list(bad))] if bad else owners
    passed = np.maximum(unit.start - steps.bounds[owners], 0)
    counts = np.minimum(unit.stop - steps.bounds[owners], steps.count[owners]) - passed
    return Ranges(steps.line[owners], steps.begin[owners] + passed, counts)


class UnitMoments:
    def __init__(self, job: FitJob, device: str) -> None:
        self._job, self._feed, self._listing = job, Feed(job.supply, device), job.supply.listing
        self._missing = {name: missing_in(self._listing, name) for name in self._listing.streams}
        self._accumulator = lru_cache(maxsize=2 * len(self._missing))(self._feed.engine.accumulator)

    def __call__(self, task: int, broken: Broken) -> Measured:
        feed, job, steps, unit = self._feed, self._job, self._job.steps, self._job.units[task]
        feed.begin(broken)
        group, known, moments = job.group(task), -1, {}
        # A sequence with bad data is already in the sums when that shows, so the others are counted again.
        while known < len(feed.bad):
            known, ranges = len(feed.bad), ranges_of(steps, unit, feed.bad)
            for name in group.windows.streams:
                packed = self._add(name, group.streams[name], ranges, name in job.per)
                if name in job.per:
                    moments[name] = packed
                if job.check_other_splits:
                    begun = ranges.line[ranges.start == self._listing.lines.begin[ranges.line]]
                    self._add(name, group.streams[name], self._around(begun), False)
        return Measured(feed.bad, feed.decoded, moments)

    def _around(self, lines: np.ndarray) -> Ranges:
        """The steps of these lines' recordings that are outside them."""
        own = self._listing.lines.taken(lines)
        starts = np.column_stack([np.zeros_like(own.end), own.end]).ravel()
        lengths = np.column_stack([own.begin, self._listing.recordings.steps[own.recording] - own.end]).ravel()
        return Ranges(*(column[lengths > 0] for column in (lines.repeat(2), starts, lengths)))

    def _add(self, name: str, stream: Stream, ranges: Ranges, counted: bool) -> bytes:
        feed, missing, spill = self._feed, self._missing[name], self._job.spill
        shape = statistic_shape(stream, per := self._job.per[name] if counted else "")
        sums, own = self._accumulator(stream, shape, missing.value), LineSums(shape, missing) if "S" in per else None
        owners = ranges.line.repeat(ranges.length if own else 0)
        sums.clear()
        size = max(1, BLOCK_BYTES // 8 // byte_count(stream.dtype, stream.shape))
        for start, block in in_blocks(feed, name, stream, ranges, size):
            lacks = own.add(feed.engine.to_host(block), owners[start : start + size]) if own else sums.add(block)
            if lacks and not missing.masked:
                feed.reject_missing(name, feed.engine.to_host(block), *ranges.at(start + np.arange(len(block))))
            if counted and spill and name in spill.origins:
                spill.write(name, ranges, start, feed.engine.to_host(block))
        return own.packed() if own else np.stack(sums.moments()).tobytes()
