"""`normalize -o`: writes each sequence, whole and normalized, as a safetensors file of its own."""

import dataclasses
import os
from typing import cast
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec.structs import replace

from collate_core.disk.files import remove, start_of, sync
from collate_core.disk.folder import Folder
from collate_core.disk.journal import Journal
from collate_core.disk.shards import RowShapes, ShardFiles
from collate_core.disk.tensorfile import Shapes
from collate_core.jobs.fitting.fit import refuse_if_counted
from collate_core.jobs.inputs.assembling import Probed, assemble
from collate_core.jobs.inputs.gathering import check_files
from collate_core.jobs.inputs.identity import digest
from collate_core.jobs.inputs.probing import probe_all
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing.shard_writer import forget_if_replanned, write_shards
from collate_core.jobs.writing.tensors import conversion_of, describe_tensors
from collate_core.jobs.writing.unit_writer import Recipe, WriteJob
from collate_core.plan.rows import Rows
from collate_core.plan.samples import every_step
from collate_core.sources.discovery import locate
from collate_core.spec.dtypes import is_float
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Lines, Listing
from collate_core.spec.manifest import OBSERVED
from collate_core.spec.options import PackOptions
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import TIME, Clock, shown

_MARK = {"collate_tool": "normalized"}
_SUFFIX = ".safetensors"


def export(listing: Listing, folder: Folder, job: str, runner: Runner, skips: Skips) -> Listing:
    """The listing of the new files. Each appears whole or not at all."""
    used = listing.lines.used()
    whole = replace(listing, lines=Lines.whole(listing.recordings.steps).taken(used), checked=())
    ids, inputs = whole.ids(), {source.file.path for source in listing.all_files}
    paths = [os.path.join(folder.path, _file_name(id)) for id in ids]
    for path in paths:
        if os.path.lexists(path) and (path in inputs or not _is_ours(path)):
            raise CollateError(f"{shown(path)} is in the way", "move it away, or choose another -o")

    steps = every_step(whole, list(listing.streams))
    # Integers cannot be read back with their missing values as NaN.
    lacking = [
        n
        for n, s in listing.streams.items()
        if not is_float(s.dtype)
        and (missing := missing_in(listing, n)).value is not None
        and (missing.masked or not s.classes)
    ]
    options, shapes, recipes = PackOptions(dtype=dict.fromkeys(lacking, "float32")), [], []
    for group in steps.groups:
        tensors = describe_tensors(listing, group, options, raw=False)
        rows: Shapes = {name: (tensor.dtype, tensor.shape[1:]) for name, tensor in tensors.items()}
        rows |= {OBSERVED.format(name): ("bool", rows[name][1]) for name, tensor in tensors.items() if tensor.observed}
        shapes.append(
            RowShapes(rows, {}, _MARK | ({"axes": next(iter(tensors.values())).axes} if len(tensors) == 1 else {}))
        )
        recipes.append(Recipe({name: conversion_of(whole, group, name, each) for name, each in tensors.items()}, {}))
    names, staged = [f"{line}{_SUFFIX}" for line in steps.line.tolist()], os.path.join(folder.staging(job), "files")
    files = ShardFiles(
        staged,
        names,
        steps.bounds.tolist(),
        [0] * len(ids),
        [_with_clock(shapes[group], whole, line) for group, line in zip(steps.group, steps.line, strict=True)],
    )
    folder.check_space(files.space_needed(range(len(ids))), job, alone=True)

    forget_if_replanned(runner.journal, digest(ids, listing.statistics))
    work = WriteJob(Supply(whole, skips.allowed, bool(runner.options.decoder)), Rows(steps), files, recipes)
    written = write_shards(work, range(len(ids)), runner, skips, "steps")
    bad = np.flatnonzero(np.isin(listing.lines.recording, used[list(written.bad)])).tolist()
    refuse_if_counted(listing, bad, written.bad)
    check_files(whole)

    sound = {shard: line for shard, line in enumerate(steps.line.tolist()) if line not in written.bad}
    for shard in sound.keys() - written.seals.keys():
        files.seal(shard, written.shares[shard], ())
    runner.journal.commit()
    for done, (shard, line) in enumerate(sound.items(), 1):
        runner.journal.sync(files.path(shard))
        _publish(files.path(shard), paths[line])
        runner.progress("Syncing", done, len(sound), "files")
    for parent in {os.path.dirname(paths[line]) for line in sound.values()}:
        sync(parent)
    lines = sorted(sound.values())
    return _of_files(listing.without(bad), used[lines], [paths[line] for line in lines], runner, skips)


def _with_clock(shapes: RowShapes, listing: Listing, line: int) -> RowShapes:
    if not (clocks := listing.clocks):
        return shapes
    recording = listing.lines.recording[[line]]
    times = Ramps.of(clocks.of_steps(recording, recording * 0, listing.recordings.steps[recording]))
    clock = Clock(TIME, times, clocks.calendar, doubtful=bool(clocks.doubtful))
    return dataclasses.replace(shapes, metadata={**(shapes.metadata or {}), TIME: msgspec.json.encode(clock).decode()})


def _of_files(listing: Listing, kept: np.ndarray, paths: list[str], runner: Runner, skips: Skips) -> Listing:
    """The same lines, of the files that these recordings now have."""
    options = replace(listing.options, resize={}, crop={}, color={}, bits={}, missing_value={}, fps=None)
    options = replace(options, time={}, series={}, every=None, join_time=False)
    listing = replace(listing, options=options, checked=(), skipped=skips.items, normalized=True)
    runner, files = dataclasses.replace(runner, journal=Journal()), list(map(locate, paths))
    probed = {
        name: probe_all([(file, listing.reading(name)) for file in files], runner, False) for name in listing.streams
    }
    new = assemble(paths, cast(Probed, probed), options, skips)
    recordings = dataclasses.replace(new, ids=listing.recordings.taken(kept).ids)
    lines = dataclasses.replace(listing.lines, recording=kept.searchsorted(listing.lines.recording))
    return settle_streams(replace(listing, recordings=recordings, lines=lines, streams={}))


def _publish(staged: str, path: str) -> None:
    """The staged name stays, so that a run that is killed among these moves need not fill its files again."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    remove(link := f"{staged}.link")
    try:
        os.link(staged, link)
    except OSError:  # a file system without hard links
        link = staged
    os.replace(link, path)


def _file_name(id: str) -> str:
    """A path below the output folder, different for every id: `../a.mp4` gives `%2E./a.mp4.safetensors`."""

    def safe(part: str) -> str:
        part = "".join(quote(letter) if letter in "%\0" else letter for letter in part)
        return "%2E" + part[1:] if part.startswith(".") else part or "%"

    return os.path.join(*map(safe, id.split("/"))) + _SUFFIX


def _is_ours(path: str) -> bool:
    return b'"collate_tool":"normalized"' in start_of(path)[:256]
