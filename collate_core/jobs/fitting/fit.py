"""Fits statistics: workers take the moments of fixed units, and these are merged in a fixed order."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np

from collate_core.engines import BLOCK_BYTES, Accumulator
from collate_core.jobs.fitting.methods import nested
from collate_core.jobs.inputs.skipping import Skips, with_siblings
from collate_core.jobs.reading.feed import Cursor, Feed, Outcome, Supply
from collate_core.jobs.reading.kept import Spill
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.reading.runs import RunCursor, runs_of
from collate_core.jobs.running.devices import DeviceWork
from collate_core.jobs.running.runner import Runner, Stage
from collate_core.plan.reading_order import reading_order
from collate_core.plan.samples import Samples, every_step
from collate_core.plan.units import Unit, cut_units
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.moments import Moments
from collate_core.spec.sequences import Stream
from collate_core.spec.statistics import FORMAT, Statistics, StreamStatistics, statistic_shape
from collate_core.store.tensorfile import byte_count

TRAIN = "train"


class _Fitted(Outcome):
    moments: dict[str, bytes] = msgspec.field(default_factory=dict)


@dataclass
class _Fit:
    supply: Supply
    shapes: dict[str, tuple[int, ...]]  # of each fitted stream's statistics
    steps: Samples
    units: list[Unit]
    thorough: bool
    spill: Spill | None


def training_lines(listing: Listing) -> list[int]:
    splits = dict.fromkeys(sequence.split for sequence in listing.sequences)
    if TRAIN not in splits and list(splits) != [None]:
        raise UsageError(
            f"statistics are fitted on the split {TRAIN!r}, and the splits here are {', '.join(map(str, splits))}",
            f"name one of them {TRAIN}, or adopt the training set's statistics with --stats",
        )
    return [line for line, sequence in enumerate(listing.sequences) if sequence.split in (None, TRAIN)]


def refuse_if_counted(listing: Listing, lines: list[int], reasons: dict[int, str]) -> None:
    """A sequence cannot be skipped once it is in the statistics."""
    if listing.fitted and any(listing.sequences[line].split in (None, TRAIN) for line in lines):
        raise CollateError(
            f"{reasons[min(reasons)]}, but the statistics already count that sequence",
            "fit again with --on-error skip, or without that input",
        )


def fit(
    supply: Supply,
    names: list[str],
    runner: Runner,
    skips: Skips,
    spill: Spill | None = None,
    bad: Collection[int] = (),
) -> tuple[Listing, list[int]]:
    """The listing with these streams' statistics filled in, and the lines found to have bad data, besides `bad`."""
    listing = supply.listing
    assert listing.statistics
    chosen, training = listing.statistics.streams, set(training_lines(listing)) - set(bad)
    # What may be skipped must be found before it is counted, also in a stream or a split that is not fitted.
    thorough = skips.allowed and bool(listing.options.split_time or len(names) < len(listing.streams))
    steps = every_step(listing, list(listing.streams) if thorough and not bad else names)
    steps = steps.without([line for line in range(len(listing)) if line not in training])
    steps = steps.reordered(reading_order(steps, listing))
    units = cut_units(steps, listing, 0)
    shapes = {name: statistic_shape(listing.streams[name], chosen[name].per) for name in names}
    prepare(runner, listing, fitted=steps.windows.takes)
    threads = max(1, runner.options.cores // max(1, len(units)))
    job = _Fit(replace(supply, threads=threads), shapes, steps, units, thorough, spill)
    work = DeviceWork(partial(_Fitter, job), supply.suits_nvdec)
    sizes = {task: float(unit.stop - unit.start) for task, unit in enumerate(units)}
    stage = Stage(f"fit {thorough} {sorted(bad)}", "Fitting", "steps", sizes)

    totals: dict[str, Moments] = {}
    pending: dict[str, Moments] = {}  # of a sequence that spans several units, until all of it is known to be sound
    found: set[int] = set()
    ends = set(steps.bounds.tolist())
    for unit, result in zip(units, _in_order(runner.run(stage, work, _Fitted)), strict=True):
        for line, reason in sorted(result.bad.items()):
            found.add(line)
            skips.add_line(listing, line, reason)
        _merge(pending, {n: Moments(*np.frombuffer(m).reshape(5, -1)) for n, m in result.moments.items()})
        if unit.stop in ends:
            whole = unit.start in ends
            if whole or int(steps.line[steps.at(np.array([unit.start]))[0][0]]) not in found:
                _merge(totals, pending)
            pending = {}
    if training <= found:
        raise CollateError("every sequence that the fit needs has bad data", "mend or replace them")
    fitted = {name: _statistics(name, chosen[name], listing.streams[name], totals[name]) for name in names}
    statistics = Statistics(FORMAT, chosen | fitted)
    return msgspec.structs.replace(listing, statistics=statistics, fitted=True), with_siblings(listing, found)


def _in_order(results: Iterator[tuple[int, _Fitted]]) -> Iterator[_Fitted]:
    early, due = {}, 0
    for task, result in results:
        early[task] = result
        while due in early:
            yield early.pop(due)
            due += 1


def _merge(into: dict[str, Moments], more: dict[str, Moments]) -> None:
    for name, moments in more.items():
        into[name] = into[name].merged(moments) if name in into else moments


def _statistics(name: str, chosen: StreamStatistics, stream: Stream, moments: Moments) -> StreamStatistics:
    seen = moments.total > 0
    if not seen.any():
        raise CollateError(f"every value of stream {name} that the fit sees is missing", "check --missing-value")
    low, high = (np.where(seen, bound, 0) / stream.peak for bound in (moments.low, moments.high))
    constant = low == high
    mean = np.where(constant, low, moments.mean / stream.peak)
    std = np.where(constant, 1, np.sqrt(np.maximum(moments.squares, 0) / np.maximum(moments.total, 1)) / stream.peak)
    fields = {"mean": mean, "std": std, "min": low, "max": high, "count": moments.total.astype(np.int64)}
    lists = {field: nested(values, stream, chosen.per) for field, values in fields.items()}
    result = msgspec.structs.replace(chosen, constant=np.flatnonzero(constant).tolist(), **lists)
    if not (np.isfinite(std).all() and std.all()):
        raise CollateError(f"the values of stream {name} are too large or too small to square", "rescale them first")
    return result


class _Fitter:
    def __init__(self, job: _Fit, device: str) -> None:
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

    def __call__(self, task: int, broken: dict[int, str]) -> _Fitted:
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
        return _Fitted(feed.bad, feed.decoded, moments)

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
