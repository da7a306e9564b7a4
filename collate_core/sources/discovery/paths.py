"""Inputs from files, folders and globs."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from collate_core.sources.discovery.kinds import Input, count_files, inputs_in
from collate_core.sources.discovery.walking import Walker
from collate_core.sources.lists.matching import relative_id
from collate_core.sources.suffixes import format_of, is_dataset, split_key
from collate_core.spec import parsing
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Dropped, Format

_WILDCARD = re.compile(r"[*?\[]")


def from_paths(
    paths: Iterable[str], root: str, exclude: Collection[str], dropped: Counter[str]
) -> tuple[list[Input], list[Input]]:
    """The inputs that were named one by one, and those that a search of folders and globs found."""
    named, searched, explicit = Walker(()), Walker(exclude, datasets=True), []
    for typed in paths:
        if not typed or "\0" in typed:
            raise CollateError(f"{typed[:80]!r} is not a path", "use -0 for paths that are separated by zero bytes")
        path, key = split_key(parsing.local(typed))
        if key:
            store: Format = "lerobot" if is_dataset(path) else "zarr"
            format = store if os.path.isdir(path) else format_of(path) or "hdf5"
            explicit.append(Input(f"{relative_id(path, root)}::{key}", format, path, key=key))
        elif os.path.isdir(path):
            searched.add_folder(path)
        elif not _WILDCARD.search(typed) or os.path.lexists(path):
            named.add_file(path)
        elif format_of(path) or not os.path.splitext(path)[1][1:].isalnum():
            _add_glob(searched, path, typed)
        else:  # `*.dav` asks for those files, although we do not know the suffix
            _add_glob(named, path, typed)
    found = []
    for folder, names in searched.files.items():
        # Frames are one sequence, however each of them was reached.
        if folder in named.files and any(format_of(name) == "images" for name in names):
            images = {name for name in named.files[folder] if format_of(name) == "images"}
            names |= images
            named.files[folder] -= images
        unnamed = names - named.files.get(folder, set())
        inputs = list(inputs_in(folder, relative_id(folder, root), unnamed, searched.stores, named=False))
        dropped[Dropped.OTHER_KINDS] += len(unnamed) - count_files(inputs)
        # From its parent's id, the root itself would be `../so101`.
        found += [
            replace(each, id=os.curdir) if (each.format, each.path) == ("lerobot", root) else each for each in inputs
        ]
    for folder, names in named.files.items():
        explicit += inputs_in(folder, relative_id(folder, root), names, named.stores, named=True)
    return explicit, found


def _add_glob(walker: Walker, pattern: str, typed: str) -> None:
    if not walker.add_glob(pattern):
        raise CollateError(f"{typed} does not exist, and matches no file as a glob", "check the path")
