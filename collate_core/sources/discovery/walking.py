"""The files under a folder, or behind a glob."""

import fnmatch
import os
from collections.abc import Collection, Iterable

from collate_core.sources.discovery.locations import ZARR_MARKS, is_zarr
from collate_core.sources.suffixes import is_dataset
from collate_core.spec.manifest import MANIFEST, SEQUENCES, is_pack_file
from collate_core.spec.sequences import Format

_UNFINISHED = ".collate"
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")

Files = dict[str, set[str]]  # names by folder; a Zarr store or a LeRobot dataset counts as a file


def _is_pack(names: Collection[str]) -> bool:
    return _UNFINISHED in names or (MANIFEST in names and SEQUENCES in names)


class Walker:
    """Gathers files, each once."""

    def __init__(self, exclude: Collection[str], datasets: bool = False) -> None:
        """Without `datasets` it enters LeRobot's folders, as a pattern for the files in them must."""
        self.files: Files = {}
        self.stores: dict[str, Format] = {}
        self._datasets = datasets
        self._exclude: Files = {}
        for path in exclude:
            folder, name = os.path.split(path)
            self._exclude.setdefault(os.path.realpath(folder), set()).add(name)

    def add_file(self, path: str) -> None:
        folder, _, name = path.rpartition(os.sep)
        self.files.setdefault(folder or os.sep, set()).add(name)

    def add_folder(self, top: str) -> None:
        pending: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(top),))]
        while pending:
            folder, trail = pending.pop()  # trail: the real path of each folder on the way here
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
            zarr = any(mark in entries for mark in ZARR_MARKS)
            if zarr or (self._datasets and "meta" in entries and is_dataset(folder)):
                self.stores[folder] = "zarr" if zarr else "lerobot"
                self.add_file(folder)
                continue
            hidden = self._exclude.get(trail[-1], set())
            if _is_pack(entries):
                if folder != top:
                    continue
                # `pack . -o .` has its inputs beside its shards.
                hidden = hidden | set(filter(is_pack_file, entries))
            files = self.files.setdefault(folder, set())
            for name, entry in entries.items():
                if name[0] == "." or name in hidden:
                    continue
                if not _is_folder(entry):
                    files.add(name)
                elif name not in _SYSTEM_FOLDERS and not _leads_up(entry, trail):
                    real = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(trail[-1], name)
                    pending.append((entry.path, (*trail, real)))

    def add_glob(self, pattern: str) -> bool:
        """Returns whether anything matched."""
        base, matched = pattern, False
        while not os.path.isdir(base):  # the part that exists is no glob, whatever brackets it holds
            base = os.path.dirname(base)
        *inner, last = os.path.relpath(pattern, base).split(os.sep)
        folders = [base]
        for part in [*inner, last] if last == "**" else inner:
            folders = [found for folder in dict.fromkeys(folders) for found in self._folders_in(folder, part)]
        for folder in folders:
            matches = self._entries(folder, "*" if last == "**" else last)
            matched |= bool(matches)
            for entry in matches:
                if not _is_folder(entry):
                    self.add_file(entry.path)
                elif not _is_pack(os.listdir(entry.path)) and not _leads_up(entry):
                    self.add_folder(entry.path)
        return matched

    def _folders_in(self, folder: str, part: str) -> list[str]:
        if part == "**":  # the glob module would follow link cycles
            below = Walker(())
            below._exclude = self._exclude
            below.add_folder(folder)
            return [path for path in below.files if path.startswith(folder)]
        paths = [entry.path for entry in self._entries(folder, part) if _is_folder(entry) and not _leads_up(entry)]
        return [path for path in paths if not _is_pack(os.listdir(path)) and not is_zarr(path)]

    def _entries(self, folder: str, part: str) -> list[os.DirEntry[str]]:
        hidden = self._exclude.get(os.path.realpath(folder), ())
        with os.scandir(folder) as scan:
            entries = {e.name: e for e in scan if e.name not in hidden and (e.name[0] != "." or part[0] == ".")}
        return [entries[name] for name in ([part] if part in entries else fnmatch.filter(entries, part))]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A link may lead to itself, which `entry.is_dir` raises for.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _leads_up(entry: os.DirEntry[str], trail: Iterable[str] = ()) -> bool:
    """Whether this is a link to a folder above it, or above one on the way to it."""
    if not entry.is_symlink():
        return False
    real = os.path.realpath(entry.path)
    return any(os.path.commonpath([real, at]) == real for at in (os.path.realpath(os.path.dirname(entry.path)), *trail))
