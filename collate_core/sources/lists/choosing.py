"""What `--list` means for discovery: it gives the inputs, or chooses among them."""

import os
import unicodedata
from collections.abc import Iterable

from collate_core.sources.lists.entries import Entry
from collate_core.sources.lists.matching import NAMES_NOTHING_HINT, Matcher, listed_path
from collate_core.sources.suffixes import is_dataset
from collate_core.spec import parsing
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Skipped

ABSENT_HINT = "add the file, remove that line, or use --on-error skip"


def listed_paths(lists: list[list[Entry]], root: str) -> list[str]:
    """The paths in these lists that exist: from the root or, if none of a list's is there, from its own folder."""
    paths: list[str] = []
    for entries in lists:
        names = dict.fromkeys(parsing.local(entry.name) for entry in entries)
        for folder in (root, entries[0].folder):
            if existing := [path for name in names if (path := _stored(listed_path(name, folder)))]:
                paths += existing
                break
    return paths


def _stored(path: str) -> str | None:
    if os.path.lexists(path):
        return path
    # `a.npy#3` is in a.npy, and `a.h5::key` in a.h5.
    spellings = (unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path), path.rpartition("#")[0])
    if "::" in path and os.path.lexists(path.partition("::")[0]):
        return path
    folders = (
        spellings
        if spellings[2].lower().endswith(".zarr") or (spellings[2] and is_dataset(spellings[2]))
        else spellings[:2]
    )
    return next(filter(os.path.isfile, spellings), None) or next(filter(os.path.isdir, folders), None)


def choose(ids: Iterable[str], lists: list[list[Entry]], root: str) -> tuple[set[str], list[Skipped]]:
    """The ids that the lists name, and the lines that name nothing."""
    matcher, chosen, absent = Matcher(ids, root), set[str](), {}
    for entries in lists:
        found = matcher.every_match(entries)
        if not any(found):
            raise CollateError(
                f"{entries[0]} names {entries[0].name[:200]}, which was not found, and nor was any other in that list",
                NAMES_NOTHING_HINT,
            )
        for entry, matches in zip(entries, found, strict=True):
            chosen.update(match.id for match in matches)
            if not matches and entry.name not in absent:
                absent[entry.name] = Skipped(
                    os.path.normpath(entry.name), f"{entry} names {entry.name[:200]}, which was not found"
                )
    return chosen, list(absent.values())
