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
from collate_core.sources.discovery import locate
from collate_core.spec.manifest import FORMAT, INDEX, NO_SPLIT, SEQUENCES, STATIC, File, Manifest, Shard
from collate_core.spec.options import Options, PackOptions
from collate_core.spec.sequences import Dropped, Skipped
from collate_core.system.libraries import library_versions

_BLOCK = 1 << 14  # lines


def load_static(options: PackOptions) -> dict[str, np.ndarray]:
    return {name: sources.load_whole(locate(path)) for name, path in options.static.items()}


def write_records(blueprint: Blueprint, static: dict[str, np.ndarray], folder: str) -> list[File]:
    files = [write_file(os.path.join(folder, SEQUENCES), _sequence_lines(blueprint))]
    for name, arrays in ((STATIC, static), (INDEX, blueprint.arrays())):
        files += [write_file(os.path.join(folder, name), whole_file(arrays))] if arrays else []
    return files


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    steps: int
    split: str
    begin: int
    end: int
    label: float | None = None


def _sequence_lines(blueprint: Blueprint) -> Iterator[bytes]:
    for first in range(0, len(blueprint.lines), _BLOCK):
        listing = blueprint.listing.taken(blueprint.lines[first : first + _BLOCK])
        lines, splits = listing.lines, np.array([*listing.lines.splits, NO_SPLIT], object)[listing.lines.split]
        columns = (
            each.tolist() for each in (listing.recordings.steps[lines.recording], splits, lines.begin, lines.end)
        )
        records: Iterator[Any] = map(_Line, listing.ids(), *columns, lines.labels())
        if lines.columns is not None:
            records = map(operator.or_, map(msgspec.to_builtins, records), lines.dicts())
        yield msgspec.json.Encoder().encode_lines(records)


def describe_pack(
    blueprint: Blueprint,
    job: str,
    given: Options,
    skipped: list[Skipped],
    shards: list[Shard],
    files: list[File],
    underflowed: int,
) -> Manifest:
    listing, options, samples = blueprint.listing, blueprint.options, blueprint.samples.without(blueprint.bad)
    dropped = listing.dropped | {
        Dropped.BAD_DATA: len(skipped),
        Dropped.SHORT: len(blueprint.short),
        Dropped.TAILS: samples.unused_steps,
        Dropped.LAST_BATCHES: int(samples.count.sum() - blueprint.index.counts.sum()),
        Dropped.UNDERFLOWED: underflowed,
    }
    first, *others = blueprint.buckets
    return Manifest(
        format=FORMAT if others or blueprint.video else listing.statistics.format if listing.statistics else 1,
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
        shards=shards,
        files=files,
        skipped=sorted(skipped, key=lambda item: (item.id, item.reason)) + blueprint.too_short(),
        dropped={str(reason): count for reason, count in dropped.items() if count},
        options=recorded_options(listing.options, given),
        versions=library_versions(),
        checksum="",
    )
