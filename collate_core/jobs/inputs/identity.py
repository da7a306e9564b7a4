"""What makes two runs the same job."""

import hashlib
import os
from typing import Any

import msgspec

from collate_core.jobs.inputs.gathering import Inputs, stamp
from collate_core.sources.discovery import check_unchanged, locate
from collate_core.spec.listing import Listing
from collate_core.spec.options import InputOptions, Options
from collate_core.system.libraries import library_versions


def digest(*values: object) -> str:
    # JSON, because MessagePack cannot hold an integer past 64 bits, and a user's column can.
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


def recorded_options(inputs: InputOptions, options: Options) -> dict[str, Any]:
    """Those that decide a pack's bytes. The GPU's number is left out, so that each part of a job can use its own."""
    run = {"device": options.run.device.partition(":")[0]} | ({"decoder": "nvdec"} if options.run.decoder else {})
    groups = msgspec.json.decode(msgspec.json.encode([inputs, options.normalize, options.pack]))
    return {name: value for group in (*groups, run) for name, value in group.items()}


def job_id(inputs: Inputs, options: Options) -> str:
    """It leaves out how the job is run and --on-error, so that a failed job can go on with other settings."""
    stamps: list[object] = [locate(path) for path in options.pack.static.values()]
    if isinstance(stats := options.normalize.stats, str) and os.path.isfile(stats):
        with open(stats, "rb") as file:
            stamps.append(file.read())
    elif isinstance(stats, str):
        stamps.append(stamp(stats))
    return digest(inputs.identity(), recorded_options(inputs.options, options), stamps, library_versions())


def check_inputs(listing: Listing) -> None:
    """For a job's end. A file that changed after it was read is older than the output, so Make would never notice."""
    for file in {source.file for sequence in listing.sequences for source in sequence.sources.values()}:
        check_unchanged(file)
