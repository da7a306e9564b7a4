"""Fits statistics: workers take the moments of fixed units, and these are merged in a fixed order."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.jobs.fitting.fitter import Fit, Fitted, Fitter
from collate_core.jobs.fitting.methods import nested
from collate_core.jobs.inputs.skipping import Skips, with_siblings
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.kept import Spill
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.running.devices import DeviceWork
from collate_core.jobs.running.runner import Runner, Stage
from collate_core.plan.reading_order import reading_order
from collate_core.plan.samples import every_step
from collate_core.plan.units import cut_units
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.moments import Moments
from collate_core.spec.sequences import TRAIN, Stream
from collate_core.spec.statistics import FORMAT, Statistics, StreamStatistics, statistic_shape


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
    job = Fit(replace(supply, threads=threads), shapes, steps, units, thorough, spill)
    work = DeviceWork(partial(Fitter, job), supply.suits_nvdec)
    sizes = {task: float(unit.stop - unit.start) for task, unit in enumerate(units)}
    stage = Stage(f"fit {thorough} {sorted(bad)}", "Fitting", "steps", sizes)

    totals: dict[str, Moments] = {}
    pending: dict[str, Moments] = {}  # of a sequence that spans several units, until all of it is known to be sound
    found: set[int] = set()
    ends = set(steps.bounds.tolist())
    for unit, result in zip(units, _in_order(runner.run(stage, work, Fitted)), strict=True):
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
    videos = (name for name in names if any(each.sources[name].file.format == "video" for each in listing.sequences))
    checked = () if supply.trust_nvdec else tuple(videos)
    return msgspec.structs.replace(listing, statistics=statistics, fitted=True, checked=checked), with_siblings(
        listing, found
    )


def _in_order(results: Iterator[tuple[int, Fitted]]) -> Iterator[Fitted]:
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
