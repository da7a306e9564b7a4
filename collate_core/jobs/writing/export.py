"""`normalize -o`: writes each sequence, whole and normalized, as a safetensors file of its own."""

import dataclasses
import os
from urllib.parse import quote

from msgspec.structs import replace

from collate_core.jobs.fitting.fit import refuse_if_counted
from collate_core.jobs.inputs.identity import check_inputs, digest
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.scan import probe_all
from collate_core.jobs.writing.fill import Fill
from collate_core.jobs.writing.filling import fill_shards, forget_if_replanned
from collate_core.jobs.writing.tensors import conversion_of, describe_tensors
from collate_core.plan.rows import Rows
from collate_core.plan.samples import every_step
from collate_core.sources.discovery import locate
from collate_core.spec.dtypes import is_float
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import OBSERVED
from collate_core.spec.options import PackOptions
from collate_core.spec.sequences import Candidate, Reading, shown
from collate_core.store.files import remove, sync
from collate_core.store.folder import Folder
from collate_core.store.journal import Journal
from collate_core.store.shards import ShardFiles
from collate_core.store.tensorfile import Shapes

_MARK = {"collate_tool": "normalized"}
_SUFFIX = ".safetensors"


def export(listing: Listing, folder: Folder, job: str, runner: Runner, skips: Skips) -> Listing:
    """The listing of the new files. Each appears whole or not at all."""
    whole = {s.id: replace(s, split=None, begin=0, end=None) for s in listing.sequences}
    recordings, ids = replace(listing, sequences=list(whole.values())), list(whole)
    paths = [os.path.join(folder.path, _file_name(id)) for id in ids]
    inputs = {source.file.path for sequence in whole.values() for source in sequence.sources.values()}
    for path in paths:
        if os.path.lexists(path) and (path in inputs or not _is_ours(path)):
            raise CollateError(f"{shown(path)} is in the way", "move it away, or choose another -o")

    steps = every_step(recordings, list(listing.streams))
    # Integers cannot be read back with their missing values as NaN.
    lacking = [
        n for n, s in listing.streams.items() if not is_float(s.dtype) and missing_in(listing, n).value is not None
    ]
    tensors = describe_tensors(listing, steps.windows, PackOptions(dtype=dict.fromkeys(lacking, "float32")))
    rows: Shapes = {name: (tensor.dtype, tensor.shape[1:]) for name, tensor in tensors.items()}
    rows |= {OBSERVED.format(name): ("bool", rows[name][1]) for name, tensor in tensors.items() if tensor.observed}
    metadata = _MARK | ({"axes": next(iter(tensors.values())).axes} if len(tensors) == 1 else {})
    names = [f"{number}{_SUFFIX}" for number in range(len(ids))]
    staged = os.path.join(folder.staging(job), "files")
    files = ShardFiles(staged, names, steps.bounds.tolist(), [0] * len(ids), rows, {}, metadata)
    every = range(len(ids))
    folder.check_space(files.space_needed(every), job, alone=True)
    conversions = {name: conversion_of(listing, steps.windows.takes[name], tensors[name]) for name in tensors}
    supply = Supply(replace(recordings, checked=()), skips.allowed, bool(runner.options.decoder))
    forget_if_replanned(runner.journal, digest(ids, listing.statistics))
    filled = fill_shards(Fill(supply, Rows(steps), files, conversions, {}), every, runner, skips, "steps")
    bad_ids = {ids[line] for line in filled.bad}
    bad = [line for line, sequence in enumerate(listing.sequences) if sequence.id in bad_ids]
    refuse_if_counted(listing, bad, filled.bad)
    check_inputs(recordings)

    sound = [number for number in every if number not in filled.bad]
    for number in sound:
        if number not in filled.seals:
            files.seal(number, filled.shares[number], ())
    runner.journal.commit()
    for done, number in enumerate(sound, 1):
        runner.journal.sync(files.path(number))
        _publish(files.path(number), paths[number])
        runner.progress("Syncing", done, len(sound), "files")
    for parent in {os.path.dirname(paths[number]) for number in sound}:
        sync(parent)

    candidates = [Candidate(ids[n], dict.fromkeys(tensors, locate(paths[n]))) for n in sound]
    readings = {name: Reading(name, tensor.axes) for name, tensor in tensors.items()}
    probed = probe_all(candidates, readings, dataclasses.replace(runner, journal=Journal(None)), skip=False)
    sources = {sequence.id: sequence.sources for batch in probed for sequence in batch.sequences}
    sequences = [replace(sequence, sources=sources[sequence.id]) for sequence in listing.without(bad).sequences]
    options = replace(listing.options, resize={}, crop={}, color={}, bits={}, missing_value={})
    listing = replace(
        listing, sequences=sequences, options=options, streams={}, checked=(), skipped=skips.items, normalized=True
    )
    return settle_streams(listing)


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
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return b'"collate_tool":"normalized"' in file.read(256)
