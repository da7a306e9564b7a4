"""Files to steps. Each format's module, and so its library, is imported only when a file needs it.

A format's module has `probe`, and one or both of `read_pictures` and `open_array`, with the signatures below, and may
have `preload(format)`. Bad data raises DataError, which names the file; a failure of the machine (OSError,
MemoryError) passes through.
"""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Protocol

import numpy as np

from collate_core.sources.foreign import foreign_kind
from collate_core.sources.image_rows import find_image_rows
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.pictures import Picture
from collate_core.spec.sequences import Coordinate, Format, Location, Reading, Source

_MODULES: dict[Format, str] = {
    "video": "video",
    "images": "images",
    "table": "tables",
    "parquet": "tables",
    "lerobot": "robots.features",
    **dict.fromkeys(("npy", "npz", "safetensors", "pt", "hdf5", "netcdf3", "zarr", "matlab"), "arrays"),
}


class ArrayReader(Protocol):
    def read(self, start: int, out: np.ndarray) -> None:
        """Fill C-contiguous `out`, of (count, *source.shape), from step `start` on. Going back may be slow.

        The sequences of a file that holds several follow one another.
        `out` may have a wider dtype than the source, if another file of the stream does.
        """

    def close(self) -> None: ...


@cache
def module_for(format: Format) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES[format]}")


def preload(formats: Iterable[Format]) -> None:
    """Import now what these formats need, so that forked workers share it."""
    for format in formats:
        module = module_for(format)
        if hasattr(module, "preload"):
            module.preload(format)


def probe(location: Location, reading: Reading) -> Source:
    try:
        if rows := find_image_rows(location, reading):
            source = module_for("images").probe_rows(location, reading, rows)
            source = module_for("parquet").in_series(source, reading) if location.format == "parquet" else source
        else:
            source = module_for(location.format).probe(location, reading)
    except DataError as error:
        raise foreign_kind(location) or error from None
    if location.format != "zarr":
        return source
    from collate_core.sources.robots.replay import in_episodes

    return in_episodes(source, reading)


def _reader_of(source: Source) -> ModuleType:
    return module_for("images" if "images" in source.details else source.file.format)


def open_array(source: Source) -> ArrayReader:
    """For a source without a `look`."""
    return _reader_of(source).open_array(source)


def load_whole(location: Location, like: Iterable[tuple[str, Coordinate]] = ()) -> np.ndarray:
    """An array of any rank, with its axes in the order of these coordinates; or a table's numeric columns."""
    module = module_for(location.format)
    if hasattr(module, "load_whole"):
        return module.load_whole(location, like)
    source = probe(location, Reading())
    if source.look:
        raise UsageError(f"{location} holds pictures, not an array", "save its values as a .npy file")
    values = np.empty((source.steps, *source.shape), source.dtype)
    with closing(open_array(source)) as reader:
        reader.read(0, values)
    return values


def is_slow_to_read(source: Source) -> bool:
    """Whether reading it again would take longer than keeping a copy of its steps."""
    return _MODULES[source.file.format] != "arrays" or "deflated" in source.details or "images" in source.details


def suits_gpu(source: Source) -> bool:
    """Whether `read_pictures` would try to decode it on a GPU that it was offered."""
    return source.file.format == "video" and bool(source.look) and module_for("video").suits_gpu(source)


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    """For a source with a `look`: one picture for each of these steps, which never go back.

    Callers run it to its end, so that checks after the last picture are made. `threads` and `gpu` are offers.
    """
    return _reader_of(source).read_pictures(source, steps, threads, gpu)
