"""The size and time of an input, and whether they still hold."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from collate_core.sources.suffixes import EPISODE_ENDS, format_when_named, split_key
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.parsing import require_utf8
from collate_core.spec.sequences import Format, Location, shown

ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_SLOW_CHECK_SECONDS = 0.02
_next_check: dict[tuple[str, str], float] = {}


def is_zarr(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ZARR_MARKS)


def in_store(path: str) -> tuple[str, str | None]:
    """`a.zarr/rain` is `a.zarr::rain`, since an array's clock and coordinates lie beside it."""
    store, is_array = path, os.path.exists(os.path.join(path, ".zarray"))
    with suppress(OSError, ValueError, TypeError, KeyError):  # probing reports damaged metadata
        is_array = is_array or json.loads(Path(path, "zarr.json").read_bytes())["node_type"] == "array"
    while is_array and store != (above := os.path.dirname(store)) and is_zarr(above):
        store = above
    return store, path[len(store) + 1 :] or None


def locate(path: str) -> Location:
    """One named file, or `FILE::KEY`."""
    path, key = split_key(path)
    path, key = (path, key) if key else in_store(path)
    format = "zarr" if is_zarr(path) else format_when_named(path)
    if format == "images":
        folder, name = os.path.split(path)
        return measure(format, folder, (name,))
    return measure(format, path, key=key)


def measure(format: Format, path: str, names: tuple[str, ...] = (), key: str | None = None) -> Location:
    if names:
        size, mtime = _summed((name, _status(os.path.join(path, name))) for name in names)
    elif format == "zarr" and os.path.isdir(path):
        require_utf8(path, "the name")
        size, mtime = _summed(_store_files(path, key))
    else:
        status = _status(path)
        if format != "table":
            _require_unpacked(path)
        size, mtime = status.st_size, str(status.st_mtime_ns)
    return Location(format, path, size, mtime, names, key)


def check_unchanged(location: Location) -> None:
    memo, started = (location.path, location.mtime), time.monotonic()
    if started < _next_check.get(memo, 0):
        return
    hint = "leave inputs alone while a job runs, and run the job again from its first command"
    try:
        now = measure(location.format, location.path, location.names, location.key)
        if now.mtime != location.mtime and location.format == "zarr":
            now = measure("zarr", location.path)  # as the first release did, whatever the key
    except CollateError as problem:
        raise CollateError(f"{location} changed since it was listed: {problem.message}", hint) from None
    if (now.size, now.mtime) != (location.size, location.mtime):
        raise CollateError(f"{location} changed since it was listed", hint)
    # A store of a million chunks is read in thousands of pieces: checking it may take a tenth of the time at most.
    spent = time.monotonic() - started
    if spent > _SLOW_CHECK_SECONDS and (location.format == "zarr" or len(location.names) > 1000):
        _next_check[memo] = started + 10 * spent


def _require_unpacked(path: str) -> None:
    name = path.lower()
    if name.endswith(_ARCHIVES):
        raise DataError(f"{shown(path)} is an archive", "unpack it first, and name the files or the folder inside")
    if name.endswith(_COMPRESSED):
        raise DataError(f"{shown(path)} is a compressed file", "decompress it first, and name the result")


def _status(path: str) -> os.stat_result:
    if not path.isascii():
        require_utf8(path, "the name")
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise DataError(f"{shown(path)} is a link to a file that does not exist", SKIP_HINT) from None
        raise CollateError(f"{shown(path)} does not exist", "check the path") from None
    if not stat.S_ISREG(status.st_mode):
        raise CollateError(f"{shown(path)} is not a regular file", "inputs are read more than once: save it to a file")
    if not status.st_size:
        raise DataError(f"{shown(path)} is empty (0 bytes)", SKIP_HINT)
    return status


def _store_files(store: str, key: str | None) -> Iterable[tuple[str, os.stat_result]]:
    """Those of the arrays that the key names, since a store may hold thousands of others."""
    tops = [os.path.join(store, name.strip(" /")) for name in key.split(",")] if key and ".." not in key else []
    named = tops and all(map(is_zarr, tops))
    tops = [*tops, os.path.join(store, EPISODE_ENDS), *_coordinates(store, tops)] if named else [store]
    for folder, subfolders, names in chain.from_iterable(map(os.walk, tops)):
        subfolders.sort()
        for name in sorted(names):
            path = os.path.join(folder, name)
            yield path.removeprefix(store), os.stat(path)


def _coordinates(store: str, arrays: list[str]) -> Iterable[str]:
    """Where the clock and the coordinates of these arrays may be: in their own groups, or one above."""
    for array in arrays:
        names = ["time", "Times"]
        for file in ("zarr.json", ".zattrs"):
            with suppress(OSError, ValueError, TypeError):  # probing reports damaged metadata
                fields = dict(json.loads(Path(array, file).read_bytes()))
                fields |= fields.get("attributes", {})
                names += [*(fields.get("dimension_names") or fields.get("_ARRAY_DIMENSIONS", ()))]
                names += str(fields.get("coordinates", "")).split()
        for group in Path(array).relative_to(store).parents:
            yield from (str(Path(store, group, str(name))) for name in names if name and str(name).strip("./") == name)


def _summed(files: Iterable[tuple[str, os.stat_result]]) -> tuple[int, str]:
    size, digest = 0, hashlib.blake2b(digest_size=12)
    for name, status in files:
        size += status.st_size
        digest.update(f"{name!a} {status.st_size} {status.st_mtime_ns}\n".encode())
    return size, digest.hexdigest()
