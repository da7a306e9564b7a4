"""What makes two runs the same job."""

import hashlib
import os
from typing import Any

import msgspec
import numpy as np

from collate_core.jobs.inputs.gathering import Inputs
from collate_core.sources.discovery import locate
from collate_core.spec.listing import Header, Listing
from collate_core.spec.options import InputOptions, Options
from collate_core.spec.runs import starts_of_equal
from collate_core.system.libraries import library_versions


def digest(*values: object) -> str:
    # JSON, because MessagePack cannot hold an integer past 64 bits, and a user's column can.
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


def recorded_options(inputs: InputOptions, options: Options) -> dict[str, Any]:
    """Those that decide a pack's bytes. The GPU's number is left out, so that each part of a job can use its own."""
    run = {"device": options.run.device.partition(":")[0]} | ({"decoder": "nvdec"} if options.run.decoder else {})
    groups = msgspec.json.decode(msgspec.json.encode([inputs, options.normalize, options.pack]))
    return {name: value for group in (*groups, run) for name, value in group.items()}


def steps_digest(listing: Listing) -> str:
    """Of which steps of which files the lines are, however the files are numbered."""
    lines, recordings = listing.lines, listing.recordings
    hashed, used = hashlib.sha256(np.array([lines.begin, lines.end]).data), []
    for pieces in (each.taken(lines.recording) for each in recordings.pieces.values()):
        changes = starts_of_equal(pieces.source)
        numbers = pieces.source[changes].tolist()
        places = {number: place for place, number in enumerate(dict.fromkeys(numbers))}
        used += [[recordings.sources[number] for number in places], list(map(places.__getitem__, numbers))]
        for column in (pieces.bounds, pieces.first, pieces.count, changes):
            hashed.update(column.astype(np.int64).data)
    return digest(used, hashed.hexdigest())


def job_id(inputs: Inputs, options: Options) -> str:
    """It leaves out how the job is run and --on-error, so that a failed job can go on with other settings."""
    found = inputs.content
    content: list[object] = [locate(path) for path in options.pack.static.values()]
    if isinstance(found, Listing):
        lines, header = found.lines, [getattr(found, name) for name in Header.__struct_fields__ if name != "on_error"]
        content += [header, steps_digest(found), found.ids(), lines.split_names(), lines.labels(), lines.dicts()]
    else:
        content += [found.candidates, found.skipped, *found.datasets]
        if inputs.options.time:  # which may name any array of a store, not only those that a key is measured by
            stores = {file.path for each in found.candidates for _, file in each.each() if file.format == "zarr"}
            content += map(locate, sorted(stores))
    if isinstance(stats := options.normalize.stats, str) and os.path.isfile(stats):
        with open(stats, "rb") as file:
            content.append(file.read())
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, inputs.side_files())]
    return digest(content, stamps, recorded_options(inputs.options, options), library_versions())
