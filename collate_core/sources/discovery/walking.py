"""The files under a folder, or behind a glob."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from functools import cache

from collate_core.sources.discovery.locations import ZARR_MARKS, is_zarr
from collate_core.spec.manifest import INDEX, MANIFEST, SEQUENCES, STATIC

_UNFINISHED = ".collate"
_SHARD = re.compile(r".+-[0-9]{5,}\.safetensors")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")

Files = dict[str, set[str]]  # names by folder; a Zarr store counts as a file


def _is_pack(names: Collection[str]) -> bool:
    return _UNFINISHED in names or (MANIFEST in names and SEQUENCES in names)


def _is_pack_file(name: str) -> bool:
    return name in (MANIFEST, SEQUENCES, STATIC, INDEX) or bool(_SHARD.fullmatch(name))


class Walker:
    """Gathers files, each once."""

    def __init__(self, exclude: Collection[str]) -> None:
        self.files: Files = {}
        self.stores: set[str] = set()
        self._exclude: Files = {}
        for path in exclude:
            folder, name = os.path.split(path)
            self._exclude.setdefault(os.path.realpath(folder), set()).add(name)

    def add_file(self, path: str) -> None:
        folder, name = os.path.split(path)
        self.files.setdefault(folder, set()).add(name)

    def add_folder(self, top: str) -> None:
        pending: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(top),))]
        while pending:
            folder, trail = pending.pop()  # trail: the real path of each folder on the way here
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
            if any(mark in entries for mark in ZARR_MARKS):
                self.stores.add(folder)
                self.add_file(folder)
                continue
            hidden = self._exclude.get(trail[-1], set())
            if _is_pack(entries):
                if folder != top:
                    continue
                # `pack . -o .` has its inputs beside its shards.
                hidden = hidden | set(filter(_is_pack_file, entries))
            files = self.files.setdefault(folder, set())
            for name, entry in entries.items():
                if name[0] == "." or name in hidden:
                    continue
                is_link = entry.is_symlink()
                if not (os.path.isdir(entry.path) if is_link else entry.is_dir()):
                    files.add(name)
                elif name not in _SYSTEM_FOLDERS:
                    real = os.path.realpath(entry.path) if is_link else os.path.join(trail[-1], name)
                    if not (is_link and any(os.path.commonpath([real, above]) == real for above in trail)):
                        pending.append((entry.path, (*trail, real)))

    def add_glob(self, pattern: str) -> bool:
        """Returns whether anything matched."""

        @cache
        def is_closed(folder: str) -> bool:
            """Whether this is, or lies in, something that a search does not enter."""
            if len(folder) <= len(base):
                return False
            marks = [name for name in (_UNFINISHED, MANIFEST, SEQUENCES) if os.path.exists(os.path.join(folder, name))]
            return _is_pack(marks) or is_excluded(folder) or is_inside(folder)

        def is_inside(path: str) -> bool:
            folder = os.path.dirname(path)
            return is_closed(folder) or (len(folder) > len(base) and is_store(folder))

        def is_excluded(path: str) -> bool:
            folder, name = os.path.split(path)
            return name in self._exclude.get(real_path(folder), ())

        is_store, real_path = cache(is_zarr), cache(os.path.realpath)
        base, matched = pattern, False
        while not os.path.isdir(base):  # the part that exists is no glob, whatever brackets it holds
            base = os.path.dirname(base)
        for path in self._matches(base, os.path.relpath(pattern, base).split(os.sep)):
            matched = True
            if not os.path.isdir(path):
                if not is_inside(path) and not is_excluded(path):
                    self.add_file(path)
            elif not is_closed(path):
                self.add_folder(path)
        return matched

    def _matches(self, base: str, parts: list[str]) -> Iterator[str]:
        if "**" not in parts:
            return (os.path.join(base, name) for name in glob.iglob(os.path.join(*parts), root_dir=base))
        # The glob module would follow link cycles for `**`, so the folders come from a walk of our own.
        position, below = parts.index("**"), Walker(())
        for top in self._matches(base, parts[:position]) if position else [base]:
            if os.path.isdir(top):
                below.add_folder(top)
        return (path for folder in below.files for path in self._matches(folder, parts[position + 1 :] or ["*"]))
