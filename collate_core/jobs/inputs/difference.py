"""Why a finished pack is not the one that a command asks for. Its manifest has only a digest of the inputs."""

import os
from collections.abc import Iterator

import msgspec

from collate_core.disk.folder import Folder
from collate_core.disk.manifest import sequence_ids
from collate_core.jobs.inputs.gathering import Inputs
from collate_core.jobs.inputs.identity import recorded_options
from collate_core.sources.suffixes import split_key
from collate_core.spec.manifest import MANIFEST, SEQUENCES, Manifest
from collate_core.spec.options import Options, flag
from collate_core.spec.sequences import shown
from collate_core.system.libraries import library_versions


def difference(folder: Folder, manifest: Manifest, inputs: Inputs, options: Options) -> str:
    unknown = (
        "its inputs, their statistics or the model's code" if manifest.encoded else "its inputs or their statistics"
    )
    return next(_differences(folder, manifest, inputs, options), f"{unknown} differ")


def _differences(folder: Folder, manifest: Manifest, inputs: Inputs, options: Options) -> Iterator[str]:
    now, then = recorded_options(inputs.options, options), manifest.options
    libraries = [(name, old, library_versions().get(name)) for name, old in manifest.versions.items()]
    yield from (f"it was made with {name} {old}, and this is {new}" for name, old, new in libraries if old != new)
    if names := [name for name in then | now if now.get(name) != then.get(name)]:
        spelled = ", ".join(flag("normalize" if name == "method" else name) for name in names)
        yield f"{spelled} {'differs' if len(names) == 1 else 'differ'}"

    packed = _packed_ids(folder) | {item.id for item in manifest.skipped}
    found = {*inputs.ids(), *(item.id for item in inputs.skips.items)}
    for ids, others, fault in ((found, packed, "is new"), (packed, found, "is no longer an input")):
        files = {id.rpartition("#")[0] for id in others}  # a file stands for the sequences in it
        yield from (f"{id} {fault}" for id in sorted(ids - others - files) if id.rpartition("#")[0] not in others)

    finished = os.stat(os.path.join(folder.path, MANIFEST)).st_mtime_ns
    named: list[object] = [os.path.join(file.path, name) for file in inputs.files() for name in file.names]
    named += [
        *(file.path for file in inputs.files()),
        *inputs.side_files(),
        *(split_key(name)[0] for name in options.pack.static.values()),
        now.get("stats"),
        now.get("encode", "").rpartition(":")[0],
    ]
    statuses = {path: os.stat(path) for path in named if isinstance(path, str) and os.path.exists(path)}
    # A copy may keep an old time of modification, but not of change.
    for time in ("st_mtime_ns", "st_ctime_ns"):
        newer = (path for path, status in statuses.items() if getattr(status, time) >= finished)
        yield from (f"{shown(path)} has changed since" for path in newer)


def _packed_ids(folder: Folder) -> set[str]:
    try:
        with open(os.path.join(folder.path, SEQUENCES), "rb") as file:
            return set(sequence_ids(file.read()))
    except (OSError, msgspec.DecodeError):
        return set()
