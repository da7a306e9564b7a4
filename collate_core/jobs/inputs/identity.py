"""What makes two runs the same job."""

import contextlib
import hashlib
import os
import sys

import msgspec

from collate_core import __version__
from collate_core.jobs.inputs.gathering import Inputs, stamp
from collate_core.sources.discovery import check_unchanged, locate
from collate_core.spec.listing import Listing
from collate_core.spec.options import Options

# Those whose release can change a decoded or computed value.
_LIBRARIES = ("av", "llvmlite", "numba", "numpy", "pillow", "pyarrow")


def digest(*values: object) -> str:
    # JSON, because MessagePack cannot hold an integer past 64 bits, and a user's column can.
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


def library_versions() -> dict[str, str]:
    """From the names of the dist-info folders: importing `importlib.metadata` alone costs a tenth of a small job."""
    found: dict[str, str] = {}
    for folder in reversed(sys.path):
        with contextlib.suppress(OSError):
            names = (
                name.removesuffix(".dist-info") for name in os.listdir(folder or ".") if name.endswith(".dist-info")
            )
            found |= {name.lower(): version for name, _, version in (name.partition("-") for name in names)}
    return {"collate-tool": __version__} | {name: found[name] for name in _LIBRARIES if name in found}


def device_kind(options: Options) -> str:
    """Without the GPU's number, so that the parts of one job can each use their own."""
    return options.run.device.partition(":")[0]


def job_id(inputs: Inputs, options: Options) -> str:
    """It leaves out how the job is run and --on-error, so that a failed job can go on with other settings."""
    stamps: list[object] = [locate(path) for path in options.pack.static.values()]
    if isinstance(stats := options.normalize.stats, str) and os.path.isfile(stats):
        with open(stats, "rb") as file:
            stamps.append(file.read())
    elif isinstance(stats, str):
        stamps.append(stamp(stats))
    return digest(inputs.identity(), options.normalize, options.pack, stamps, device_kind(options), library_versions())


def check_inputs(listing: Listing) -> None:
    """For a job's end. A file that changed after it was read is older than the output, so Make would never notice."""
    for file in {source.file for sequence in listing.sequences for source in sequence.sources.values()}:
        check_unchanged(file)
