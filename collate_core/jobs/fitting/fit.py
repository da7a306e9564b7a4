"""Fits statistics: workers take the moments of fixed units, and these are merged in a fixed order."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.disk.scratch import Scratch
from collate_core.jobs.fitting.by_sequence import adopted, by_recording
from collate_core.jobs.fitting.quantiles import find_quantiles
from collate_core.jobs.fitting.unit_moments import FitJob, Measured, UnitMoments
from collate_core.jobs.inputs.skipping import Skips, with_siblings
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.kept import Spill, reserve_spill
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.running.devices import DeviceWork
from collate_core.jobs.running.runner import Runner
from collate_core.plan.reading_order import in_reading_order
from collate_core.plan.rows import Rows
from collate_core.plan.samples import Samples, every_step
from collate_core.plan.units import cut_units
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.moments import Moments
from collate_core.spec.sequences import TRAIN, Skipped, Stream
from collate_core.spec.statistics import Statistics, StreamStatistics, nested, statistic_shape

_COST_A_CELL = 0.4  # the least that a unit works for each statistic, since its result is sent and journalled


def refuse_if_counted(listing: Listing, lines: list[int], reasons: dict[int, Skipped]) -> None:
    """A sequence cannot be skipped once it is in the statistics."""
    if listing.fitted and listing.training[lines].any():
        raise CollateError(
            f"{reasons[min(reasons)].reason}, but the statistics already count that sequence",
            "fit again with --on-error skip, or without that input",
        )


def fit(
    supply: Supply,
    names: list[str],
    runner: Runner,
    skips: Skips,
    scratch: Scratch | None = None,
    spare: int = 0,
    bad: Collection[int] = (),
) -> tuple[Listing, list[int], Spill | None]:
    """The listing with these streams' statistics filled in, the lines found to have bad data, and the steps kept.

    `spare` is the space that `scratch` must leave on its disk, and `bad` has the lines that are known to be bad.
    """
    listing = supply.listing
    assert listing.statistics
    if not listing.training.any():
        raise UsageError(
            f"statistics are fitted on the split {TRAIN!r}, and the splits here are {', '.join(listing.lines.splits)}",
            f"name one of them {TRAIN}, or adopt the training set's statistics with --stats",
        )
    chosen = listing.statistics.streams
    # What may be skipped must be found before it is counted, also in a stream or a split that is not fitted.
    thorough = skips.allowed and bool(listing.options.split_time or len(names) < len(listing.streams))
    steps = _training_steps(listing, list(listing.streams) if thorough and not bad else names, bad)
    per = {name: chosen[name].per for name in names}
    cells = {name: math.prod(statistic_shape(listing.streams[name], per[name])) for name in names}
    units = cut_units(steps, listing, [0] * len(steps.groups), cheapest=sum(cells.values()) * _COST_A_CELL)
    # A resumed fit does not see every step.
    fresh = not (runner.cluster or any(stage.startswith("fit") for stage in runner.journal.stages()))
    spill = reserve_spill(listing, steps, names, scratch, spare) if scratch is not None and fresh else None

    prepare(runner, listing, fitted=steps.groups[0].windows.streams)
    other_splits = thorough and bool(listing.options.split_time)
    job = FitJob(supply.sharing(runner.options.cores, len(units)), per, steps, units, other_splits, spill)
    work = DeviceWork(partial(UnitMoments, job), supply.suits_nvdec)
    stage = job.stage(f"fit {thorough} {sorted(bad)}", "Fitting")
    totals: dict[str, Moments] = {}
    pending: dict[str, Moments] = {}  # of a sequence that spans several units, until all of it is known to be sound
    found: set[int] = set()
    by_line = {name: list[bytes]() for name in names if "S" in per[name]}
    stops = [0, *(unit.stop for unit in units)]
    ends = (steps.bounds[steps.bounds.searchsorted(stops)] == stops).tolist()
    for task, result in enumerate(_in_order(runner.run(stage, work, Measured))):
        for line, item in sorted(result.bad.items()):
            found.add(line)
            skips.add_line(listing, line, item)
        for name, packed in by_line.items():
            packed.append(result.packed.pop(name))
        _merge(pending, {n: Moments(*np.frombuffer(m).reshape(5, -1)) for n, m in result.packed.items()})
        if ends[task + 1]:
            if ends[task] or int(steps.line[steps.at(np.array([units[task].start]))[0][0]]) not in found:
                _merge(totals, pending)
            pending = {}
    if not steps.without(list(found)).count.any():
        raise CollateError("every sequence that the fit needs has bad data", "mend or replace them")
    for name, packed in by_line.items():
        totals[name] = by_recording(listing, packed, cells[name], found)
    fitted = {name: _statistics(name, chosen[name], listing.streams[name], totals[name]) for name in names}
    if ranked := {name: per[name] for name in names if chosen[name].method == "quantile"}:
        again = replace(supply, kept=spill or supply.kept)
        steps = _training_steps(listing, list(ranked), {*bad, *found})
        for name, figures in find_quantiles(again, steps, ranked, totals, runner, stage.name).items():
            lists = {field: nested(values, listing.streams[name], per[name]) for field, values in figures.items()}
            fitted[name] = msgspec.structs.replace(fitted[name], **lists)
    for name in by_line:
        every = listing.recordings.ids.texts(np.arange(len(listing.recordings)))
        sound = listing.without(with_siblings(listing, {*bad, *found}))
        fitted[name] = adopted(msgspec.structs.replace(fitted[name], sequences=every), sound)
    statistics = Statistics.by_stream(chosen | fitted)
    videos = (name for name in names if any(source.showing for source in listing.files[name]))
    checked = () if supply.trust_nvdec else tuple(videos)
    listing = msgspec.structs.replace(listing, statistics=statistics, fitted=True, checked=checked)
    return listing, with_siblings(listing, found), spill


def _training_steps(listing: Listing, streams: list[str], bad: Collection[int]) -> Samples:
    steps = every_step(listing, streams).without(np.flatnonzero(~listing.training)).without(list(bad))
    return in_reading_order(Rows(steps), listing).samples


def _in_order(results: Iterator[tuple[int, Measured]]) -> Iterator[Measured]:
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
    std = np.where(constant, 1, moments.std / stream.peak)
    fields = {"mean": mean, "std": std, "min": low, "max": high, "count": moments.total.astype(np.int64)}
    lists = {field: nested(values, stream, chosen.per) for field, values in fields.items()}
    result = msgspec.structs.replace(chosen, constant=np.flatnonzero(constant).tolist(), **lists)
    if not (np.isfinite(std).all() and std.all()):
        raise CollateError(f"the values of stream {name} are too large or too small to square", "rescale them first")
    return result
