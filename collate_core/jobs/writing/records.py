"""The files of a pack besides its shards, and its manifest."""

import operator
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from collate_core import sources
from collate_core.disk.files import write_file
from collate_core.disk.tensorfile import whole_file
from collate_core.jobs.inputs.identity import recorded_options
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.unit_writer import Written
from collate_core.sources.discovery import locate
from collate_core.spec.calendars import spelled_times
from collate_core.spec.clocks import Clocks, blocks
from collate_core.spec.listing import Lines, Listing
from collate_core.spec.manifest import INDEX, NO_SPLIT, SEQUENCES, STATIC, TIMES, File, Manifest, Times
from collate_core.spec.options import Options, PackOptions
from collate_core.spec.ramps import Ramps
from collate_core.spec.runs import spread
from collate_core.spec.sequences import Dropped, Skipped
from collate_core.system.libraries import library_versions

_BLOCK = 1 << 14  # lines


def load_static(options: PackOptions, listing: Listing) -> dict[str, np.ndarray]:
    like = [
        each for name in listing.recordings.pieces for each in listing.recordings.source(name, 0).coordinates.items()
    ]
    return {name: sources.load_whole(locate(path), like) for name, path in options.static.items()}


def write_records(blueprint: Blueprint, static: dict[str, np.ndarray], folder: str) -> list[File]:
    files = [write_file(os.path.join(folder, SEQUENCES), _sequence_lines(blueprint))]
    for name, arrays in ((STATIC, static), (INDEX, blueprint.arrays())):
        files += [write_file(os.path.join(folder, name), whole_file(arrays))] if arrays else []
    if (clocks := blueprint.listing.clocks) and not clocks.doubtful:
        times = _times(clocks, blueprint.listing.recordings.steps, blueprint.listing.lines.recording[blueprint.lines])
        files.append(write_file(os.path.join(folder, TIMES), [msgspec.json.encode(times)]))
    return files


def _times(clocks: Clocks, steps: np.ndarray, recordings: np.ndarray) -> Times:
    used, places, times = np.flatnonzero(np.bincount(recordings)), [], []
    counts = np.where(clocks.even[used], np.minimum(steps[used], 2), steps[used])
    for own, count in ((used[block], counts[block]) for block in blocks(counts)):
        # Two ranges of each recording, of which the second is its last step.
        zeros = np.zeros_like(count)
        starts, lengths = (np.ravel(pair, "F") for pair in ((zeros, steps[own] - 1), (count - 1, zeros + 1)))
        places.append(Ramps.of(spread((own.astype(np.int64) << 40).repeat(2) + starts, lengths)))
        times.append(Ramps.of(clocks.of_steps(own.repeat(2), starts, lengths)))
    return Times(clocks.calendar, Ramps.of(recordings.astype(np.int64)), Ramps.chained(places), Ramps.chained(times))


def _first_and_last(clocks: Clocks, lines: Lines) -> list[list[Any]]:
    if not clocks or clocks.doubtful:
        return []
    times = spelled_times(
        clocks.at(np.tile(lines.recording, 2), np.append(lines.begin, lines.end - 1)), clocks.calendar
    )
    return [times[: len(lines)], times[len(lines) :]]


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    steps: int
    split: str
    begin: int
    end: int
    label: float | None = None
    first_time: str | float | None = None
    last_time: str | float | None = None


def _sequence_lines(blueprint: Blueprint) -> Iterator[bytes]:
    for first in range(0, len(blueprint.lines), _BLOCK):
        listing = blueprint.listing.taken(blueprint.lines[first : first + _BLOCK])
        lines, splits = listing.lines, np.array([*listing.lines.splits, NO_SPLIT], object)[listing.lines.split]
        columns = (
            each.tolist() for each in (listing.recordings.steps[lines.recording], splits, lines.begin, lines.end)
        )
        records: Iterator[Any] = map(
            _Line, listing.ids(), *columns, lines.labels(), *_first_and_last(blueprint.listing.clocks, lines)
        )
        if lines.columns is not None:
            records = map(operator.or_, map(msgspec.to_builtins, records), lines.dicts())
        yield msgspec.json.Encoder().encode_lines(records)


def describe_pack(
    blueprint: Blueprint, job: str, given: Options, skipped: list[Skipped], written: Written, files: list[File]
) -> Manifest:
    listing, options, samples = blueprint.listing, blueprint.options, blueprint.samples.without(blueprint.bad)
    dropped = listing.dropped | {
        Dropped.BAD_DATA: len(skipped),
        Dropped.SHORT: len(blueprint.short),
        Dropped.STRETCHES: int((blueprint.samples.broken & (blueprint.samples.count == 0)).sum()),
        Dropped.TAILS: samples.unused_steps,
        Dropped.LAST_BATCHES: int(samples.count.sum() - blueprint.index.counts.sum()),
        Dropped.UNDERFLOWED: written.underflowed,
    }
    first, *others = blueprint.buckets
    return Manifest(
        format=blueprint.format,
        job=job,
        store=options.store,
        batch_size=options.batch_size,
        splits=blueprint.splits,
        sequences=len(blueprint.lines),
        streams=first.streams,
        tensors=first.tensors,
        windows=first.windows,
        buckets=blueprint.buckets if others else [],
        video=blueprint.video,
        label=None if blueprint.labels is None else "int64" if blueprint.labels.dtype == np.int64 else "float32",
        classes=listing.classes,
        statistics=listing.statistics,
        prenormalized=listing.normalized,
        shards=written.shards,
        files=files,
        skipped=sorted(skipped, key=lambda item: (item.id, item.reason)) + blueprint.too_short(),
        dropped={str(reason): count for reason, count in dropped.items() if count},
        options=recorded_options(listing.options, given),
        versions=library_versions(),
        checksum="",
    )
