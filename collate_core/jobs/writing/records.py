"""The files of a pack besides its shards, and its manifest."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from collate_core import sources
from collate_core.jobs.inputs.identity import recorded_options
from collate_core.jobs.inputs.skipping import BAD_DATA
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.sources.discovery import locate
from collate_core.spec.manifest import FORMAT, INDEX, NO_SPLIT, SEQUENCES, STATIC, File, Manifest, Shard
from collate_core.spec.options import Options, PackOptions
from collate_core.spec.sequences import Skipped
from collate_core.store.files import write_file
from collate_core.store.tensorfile import whole_file
from collate_core.system.libraries import library_versions


def load_static(options: PackOptions) -> dict[str, np.ndarray]:
    return {name: sources.load_whole(locate(path)) for name, path in options.static.items()}


def record_names(options: PackOptions) -> list[str]:
    return [SEQUENCES, *[STATIC] * bool(options.static), *[INDEX] * (options.store == "frames")]


def write_records(blueprint: Blueprint, static: dict[str, np.ndarray], folder: str) -> list[File]:
    pieces: dict[str, Any] = {
        SEQUENCES: lambda: _sequence_lines(blueprint),
        STATIC: lambda: whole_file(static),
        INDEX: lambda: whole_file(_frames_index(blueprint)),
    }
    return [write_file(os.path.join(folder, name), pieces[name]()) for name in record_names(blueprint.options)]


def _sequence_lines(blueprint: Blueprint) -> Iterator[bytes]:
    encode, sequences = msgspec.json.Encoder().encode_lines, blueprint.listing.sequences
    for first in range(0, len(blueprint.lines), 4096):
        yield encode(
            {"id": s.id, "steps": s.steps, "split": s.split or NO_SPLIT, "begin": s.begin, "end": s.stop}
            | ({} if s.label is None else {"label": s.label})
            | s.columns
            for s in map(sequences.__getitem__, blueprint.lines[first : first + 4096].tolist())
        )


def _frames_index(blueprint: Blueprint) -> dict[str, np.ndarray]:
    steps = blueprint.data.samples.without(blueprint.bad)
    owners = np.argsort(steps.line)[blueprint.lines]
    index = {"begin": steps.begin, "end": steps.end, "low": steps.first, "row": steps.bounds, "split": steps.split}
    index |= {"first": blueprint.samples.first, "last": blueprint.samples.first + blueprint.samples.room}
    labels = {} if blueprint.labels is None else {"label": blueprint.labels[blueprint.lines]}
    return {name: values[owners] for name, values in index.items()} | labels


def describe_pack(blueprint: Blueprint, job: str, given: Options, **found: Any) -> Manifest:
    """The manifest; `found` has the shards, files, skipped and underflowed that writing gave."""
    listing, options, rows = blueprint.listing, blueprint.options, blueprint.index
    shards: list[Shard] = found.get("shards", [])
    bad: list[Skipped] = sorted(found["skipped"], key=lambda item: (item.id, item.reason))
    samples = blueprint.samples.without(blueprint.bad)
    dropped = listing.dropped | {
        BAD_DATA: len(bad),
        "sequences shorter than a window": len(blueprint.short),
        "steps after the last window": samples.unused_steps,
        "samples in short last batches": int(samples.count.sum() - rows.counts.sum()),
        "values that underflowed to 0": found.get("underflowed", 0),
    }
    return Manifest(
        format=FORMAT,
        job=job,
        store=options.store,
        batch_size=options.batch_size,
        splits=dict(zip(samples.splits, rows.counts.tolist(), strict=True)),
        sequences=len(blueprint.lines),
        streams=listing.streams,
        tensors=blueprint.tensors,
        windows=samples.windows,
        label=None if blueprint.labels is None else "int64" if blueprint.labels.dtype == np.int64 else "float32",
        classes=listing.classes,
        statistics=listing.statistics,
        prenormalized=listing.normalized,
        shards=shards,
        files=found.get("files", []),
        skipped=bad + blueprint.too_short(),
        dropped={reason: count for reason, count in dropped.items() if count},
        options=recorded_options(listing.options, given),
        versions=library_versions(),
    )
