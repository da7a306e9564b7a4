"""Which of the files in a folder are its data, and which only lie beside it."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from collate_core.sources.discovery import frames
from collate_core.sources.suffixes import format_of, format_when_named, without_suffix
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Dropped, Format, shown

_KINDS = {
    "video": "videos",
    "images": "frame folders",
    "table": "tables",
    "parquet": "tables",
    "matlab": "MATLAB files",
    "lerobot": "LeRobot datasets",
}
_STILLS = "single images"
_FEW_TABLES = 8  # this many beside other data are its labels and notes


class Input(Struct, frozen=True, gc=False):
    """One stream of a sequence, known by name alone."""

    id: str
    format: Format
    path: str
    names: tuple[str, ...] = ()  # images, in no order yet
    key: str | None = None
    others: Sequence["Input"] = ()  # more files of the same sequence, for --join-time

    @property
    def kind(self) -> str:
        return _STILLS if len(self.names) == 1 else _KINDS.get(self.format, "arrays")

    @property
    def files(self) -> list[str]:
        return [os.path.join(self.path, name) for name in self.names] or [self.path]


def inputs_in(
    folder: str, folder_id: str, names: Iterable[str], stores: dict[str, Format], named: bool
) -> Iterator[Input]:
    """The inputs among these files. Those with an unknown suffix are left out, unless the user `named` them."""
    path_prefix, id_prefix = folder.rstrip(os.sep) + os.sep, "" if folder_id == os.curdir else folder_id + os.sep
    images = []
    for name in sorted(names):  # near their final order, which keeps later passes in the cache
        path = path_prefix + name
        format = stores.get(path) or (format_when_named(path) if named else format_of(name))
        if format == "images":
            images.append(name)
        elif format:
            yield Input(id_prefix + name, format, path)
    if not images:
        return
    run, alone = frames.divide(images)
    if run:
        yield Input(folder_id, "images", folder, tuple(run))
    yield from (Input(id_prefix + name, "images", folder, (name,)) for name in alone)


def count_files(inputs: Iterable[Input]) -> int:
    return sum(len(found.names) or 1 for found in inputs)


def one_kind(inputs: list[Input], dropped: Counter[str]) -> list[Input]:
    """The inputs without their thumbnails, label tables and the like. Two kinds of data are an error."""
    if len({(found.format, len(found.names) == 1) for found in inputs}) < 2:
        return inputs
    kinds: dict[str, list[Input]] = {}
    for found in _without_companions(inputs):
        kinds.setdefault(found.kind, []).append(found)
    stills = kinds.pop(_STILLS, [])
    if len(kinds) > 1:
        kinds.pop(_KINDS["matlab"], None)  # beside other data, they are its annotations
    others = sum(len(members) for kind, members in kinds.items() if kind != "tables")
    if others and len(kinds.get("tables", ())) <= max(others, _FEW_TABLES):
        kinds.pop("tables", None)
    if len(kinds) > 1:
        raise _mixed(kinds)
    kind, kept = kinds.popitem() if kinds else (_STILLS, stills)
    if kind == "frame folders":
        kept += [still for still in stills if _may_be_sequence(still.names[0])]
    dropped[Dropped.OTHER_KINDS] += count_files(inputs) - count_files(kept)
    return kept


def _may_be_sequence(name: str) -> bool:
    """A clip of one frame, or a TIFF, which may have pages."""
    return frames.is_numbered(name) or name.lower().endswith((".tif", ".tiff"))


def _without_companions(inputs: list[Input]) -> list[Input]:
    """Without the images and tables that are named after videos, such as thumbnails."""

    def stem(path: str) -> str:
        return without_suffix(os.path.basename(path))

    videos = {stem(found.path) for found in inputs if found.format == "video"}

    def is_companion(found: Input) -> bool:
        stems = (stem(file) for file in found.files)
        return found.format in ("images", "table") and all(
            name in videos or without_suffix(name) in videos or re.split(r"[-_.](?=[^-_.]*$)", name)[0] in videos
            for name in stems
        )

    return [found for found in inputs if not is_companion(found)] if videos else inputs


def _mixed(kinds: dict[str, list[Input]]) -> CollateError:
    ranked = sorted(kinds.items(), key=lambda item: (-len(item[1]), item[0]))
    found = " and ".join(f"{kind} ({len(members)}, such as {min(m.id for m in members)})" for kind, members in ranked)
    files = sorted(member.files[0] for member in ranked[0][1])
    folder = os.path.commonpath([os.path.dirname(file) for file in files])
    choice = shown(os.path.join(folder, "**", "*" + os.path.splitext(files[0])[1]))
    return CollateError(
        f"the inputs are of several kinds: {found}",
        f"choose one with a glob, such as {shlex.quote(choice)}, or pair them with --stream",
    )
