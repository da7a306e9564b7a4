"""Which sequence each line of a list names."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from collate_core.sources.delimited import composed
from collate_core.sources.lists.entries import Entry
from collate_core.sources.lists.ranges import KINETICS
from collate_core.sources.suffixes import format_of, without_suffix
from collate_core.spec.errors import CollateError

_CLIP_TIMES = re.compile(r"_[0-9]{6}_[0-9]{6}$")  # Kinetics lists ID and stores ID_000010_000020.mp4
NAMES_NOTHING_HINT = (
    "paths in a list start from --root or from the list's folder, and an episode is FOLDER#N; "
    "for names without a folder or suffix, give the files' folder as an input too; "
    "if the line was split wrongly, name its columns, as in --columns path,frames,label"
)


class Match(NamedTuple):
    id: str
    part: str | None = None  # the line named `ID#3`, one of the sequences in a file
    frame: str | None = None  # the line named one image of this folder


def relative_id(path: str, root: str) -> str:
    """The id of an absolute, normalized path."""
    inside = path.removeprefix(root + os.sep)
    return inside if len(inside) < len(path) else os.path.relpath(path, root)


def listed_path(name: str, folder: str) -> str:
    """Where a name in a list leads from `folder`. Lists made on Windows have backslashes."""
    path = name if name.startswith(os.sep) else folder.rstrip(os.sep) + os.sep + name
    if "\\" in name and not os.path.exists(path):
        path = os.path.join(folder, name.replace("\\", os.sep))
    return os.path.normpath(path)


def clip_times(entry: Entry) -> str:
    """How the name of this line's Kinetics clip ends, if the line says."""
    times = [str(entry.columns.get(name)).removesuffix(".0") for name in KINETICS]
    return "".join(f"_{time:0>6}" for time in times) if all(map(str.isdecimal, times)) else ""


def _untimed(id: str) -> str:
    return _CLIP_TIMES.sub("", without_suffix(id))


def _tails(id: str) -> Iterator[str]:
    parts = id.split(os.sep)
    return (os.sep.join(parts[start:]) for start in range(len(parts)))


class _Names:
    """Ids by the names that `spell` gives them: in full, or else without their suffix."""

    def __init__(self, ids: list[str], spell: Callable[[str], Iterable[str]]) -> None:
        self._ids, self._spell = ids, spell
        self._indexes: dict[Callable[[str], str], dict[str, list[str]]] = {}

    def _named(self, name: str, shorten: Callable[[str], str] = str) -> list[str]:
        if shorten not in self._indexes:
            index = self._indexes[shorten] = {}
            for id in self._ids:
                for spelling in self._spell(composed(shorten(id))):
                    index.setdefault(spelling, []).append(id)
        return self._indexes[shorten].get(name, [])

    def find(self, name: str, entry: Entry) -> list[Match]:
        name = composed(name)
        ids = self._named(name) or self._named(without_suffix(name)) or self._named(name, without_suffix)
        # One video may have given several clips, each with a label of its own.
        ids = ids or [id for id in self._named(name, _untimed) if without_suffix(id).endswith(clip_times(entry))]
        if ids:
            return [Match(id) for id in ids]
        for mark in re.finditer("#(?=.)", name):
            if ids := self._named(name[: mark.start()]) or self._named(name[: mark.start()], without_suffix):
                return [Match(id, part=name[mark.end() :]) for id in ids]
        if format_of(name) == "images":
            folder, frame = os.path.split(name)
            return [Match(id, frame=frame) for id in self._named(folder or os.curdir)]
        return []


class Matcher:
    """Matches lists to ids.

    A list's names start from the root, or from the list's own folder, or are the ends of ids. The first of these that
    fits any line is held to for the whole list, so that a missing `a.mp4` is never taken for `old/a.mp4`.
    """

    def __init__(self, ids: Iterable[str], root: str) -> None:
        distinct = list(dict.fromkeys(ids))
        self._root = root
        self._whole, self._ends = _Names(distinct, lambda id: (id,)), _Names(distinct, _tails)

    def _readings(self, entries: list[Entry]) -> Iterator[list[list[Match]]]:
        root, beside = self._root, entries[0].folder
        for names, folder in dict.fromkeys([(self._whole, root), (self._whole, beside), (self._ends, root)]):
            yield [names.find(relative_id(listed_path(entry.name, folder), root), entry) for entry in entries]

    def every_match(self, entries: list[Entry]) -> list[list[Match]]:
        """For each line, all that it could name."""
        return next(filter(any, self._readings(entries)), [[] for _ in entries])

    def match(self, entries: list[Entry]) -> list[Match | None]:
        found = self.every_match(entries)
        for entry, matches in zip(entries, found, strict=True):
            if len(matches) > 1:
                raise CollateError(
                    f"{entry} names {entry.name}, which could be {matches[0].id} or {matches[1].id}",
                    "write the whole path in the list, or set --root to the folder that its paths start from",
                )
        return [matches[0] if matches else None for matches in found]

    def names_any(self, entries: list[Entry]) -> list[bool]:
        """For each line, whether it names an id in any reading."""
        return [any(matches) for matches in zip(*self._readings(entries), strict=True)]
