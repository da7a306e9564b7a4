"""Opens a file of arrays with its format's module, and chooses among the arrays."""

import atexit
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from importlib import import_module
from itertools import islice
from types import ModuleType

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.stored import LONE, Archive, Entry, Stored, Unreadable
from collate_core.sources.damage import blaming
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError, UsageError
from collate_core.spec.sequences import Format, Location, shown

_KINDS = {
    "npy": "a NumPy file",
    "npz": "a NumPy archive",
    "safetensors": "a safetensors file",
    "pt": "a PyTorch file",
    "hdf5": "an HDF5 or NetCDF file",
    "netcdf3": "an HDF5 or NetCDF file",
    "zarr": "a Zarr store",
    "matlab": "a MATLAB file",
}
# Formats that share suffixes: the first bytes of one, its module, and the module of the other.
_LOOKALIKES = {
    **dict.fromkeys(("npy", "npz"), (b"PK", "npz", "npy")),
    **dict.fromkeys(("hdf5", "netcdf3"), (b"CDF", "netcdf3", "hdf5")),
    "matlab": (b"MATLAB 7.3", "hdf5", "matlab"),
}
_EXTRAS = {"netcdf3": "scipy", "matlab": "scipy", "zarr": "zarr"}
_NOT_NUMBERS = {
    "O": "Python objects or text, which are never unpickled",
    "c": "complex numbers",
    "V": "structured records",
    **dict.fromkeys("SUT", "text"),
    **dict.fromkeys("mM", "dates or durations"),
}
_LISTED = 30
_NUMBERED_GROUP = re.compile(r"(?<![^/])[^/]*[0-9](?=/)")


def reading_from(location: Location) -> AbstractContextManager[None]:
    return blaming(location.path, _KINDS[location.format])


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.formats.{name}")


def preload(format: Format) -> None:
    """Import the library that this format most likely needs. One that is missing is reported with its file."""
    with suppress(ModuleNotFoundError):
        _module("hdf5" if format == "netcdf3" else format)


def open_archive(location: Location) -> Archive:
    return _open(location.format, location.path, location.size, location.mtime)


@lru_cache(maxsize=8)
def _open(format: str, path: str, size: int, mtime: str) -> Archive:
    """The size and time are here so that a file that changed is opened again."""
    if format in _LOOKALIKES:
        magic, match, other = _LOOKALIKES[format]
        with open(path, "rb", buffering=0) as file:
            format = match if file.read(len(magic)) == magic else other
    try:
        module = _module(format)
    except ModuleNotFoundError:
        if format not in _EXTRAS:
            raise
        library = _EXTRAS[format]
        raise CollateError(f"reading {shown(path)} needs {library}", f"install it: pip install {library}") from None
    return module.open_archive(path)


# A forked worker must not share a position in a file with its parent, and HDF5 must close before Python does.
os.register_at_fork(after_in_child=_open.cache_clear)
atexit.register(_open.cache_clear)


def subject(location: Location, key: str) -> str:
    return shown(location.path) + (f"::{key}" if key else "")


def _checked(entry: Entry) -> Entry:
    if isinstance(entry, Unreadable) or entry.dtype.name in SAFETENSORS_CODES:
        return entry
    held = _NOT_NUMBERS.get(entry.dtype.kind, f"{entry.dtype.name} values")
    return Unreadable(f"holds {held}", "save it as a plain array of real numbers, of at most 64 bits each")


def numeric(location: Location, key: str) -> Stored:
    entry = _checked(open_archive(location)[key])
    if isinstance(entry, Unreadable):
        raise DataError(f"{subject(location, key)} {entry.reason}", entry.hint)
    return entry


def _candidates(archive: Archive) -> dict[str, tuple[int, ...]]:
    """The shapes of the arrays that a user who names none may mean."""
    arrays = {key: entry for key in archive if isinstance(entry := _checked(archive[key]), Stored)}
    helpers = {name for array in arrays.values() for name in cf.helper_names(array.attributes)}
    data = [key for key, array in arrays.items() if not array.coordinate and key.rpartition("/")[2] not in helpers]
    return {key: arrays[key].shape for key in [key for key in data if arrays[key].shape] or arrays}


def _listed(shapes: dict[str, tuple[int, ...]]) -> str:
    more = f", and {len(shapes) - _LISTED:,} more" if len(shapes) > _LISTED else ""
    return ", ".join(f"{key} {shape}" for key, shape in islice(shapes.items(), _LISTED)) + more


def _episodes_hint(location: Location, keys: Iterable[str]) -> str:
    """For a file with a numbered group for each episode: `data/demo_0/actions` suggests `data/{id}/actions`."""
    patterns = Counter(_NUMBERED_GROUP.sub("{id}", key, count=1) for key in keys)
    pattern = next((pattern for pattern, count in patterns.items() if count > 1), None)
    if pattern is None:
        return ""
    stream = shlex.quote(f"x={subject(location, pattern)}")
    return f"; for one sequence a group, replace the path by --stream {stream}"


def choose_keys(location: Location, wanted: str | None, how: str) -> list[str]:
    """`how` is the way to name a key, with {} in its place."""
    archive, name = open_archive(location), shown(location.path)
    if not wanted:
        shapes = _candidates(archive)
        if len(shapes) > 1:
            raise UsageError(
                f"{name} holds {len(shapes):,} arrays: {_listed(shapes)}",
                f"choose one, as in {how.format(next(iter(shapes)))}{_episodes_hint(location, shapes)}",
            )
        if not archive:
            raise DataError(f"{name} holds no array", SKIP_HINT)
        return [next(iter(shapes or archive))]
    if LONE in archive:
        raise UsageError(
            f"{name} holds one array without a name, so it has no {wanted!r}",
            "drop the key, or give it to another stream alone with --key STREAM=KEY",
        )
    keys = [wanted] if wanted in archive else [key.strip() for key in wanted.split(",")]
    for key in keys:
        if key not in archive:
            shapes = _candidates(archive)
            raise UsageError(
                f"{name} has no array {key!r}; it holds {_listed(shapes) or 'no array of numbers'}",
                f"name one with {how.format('KEY')}{_episodes_hint(location, shapes)}",
            )
    return keys
