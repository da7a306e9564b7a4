"""Finds and fetches rows that are image files: padded or of varying length, in HDF5, Zarr or Parquet."""

import re
from collections.abc import Generator
from itertools import islice
from typing import NamedTuple

import numpy as np

from collate_core.spec.sequences import Location, Reading

_TABLES = ("parquet", "lerobot")
_START = re.compile(rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n\x1a\n|II\*\0|MM\0\*|RIFF....WEBP", re.DOTALL)
_LOOKED_AT, _BATCH = 4, 16  # rows


class ImageRows(NamedTuple):
    key: str
    steps: int
    cuts: tuple[int, ...] | None


def find_image_rows(location: Location, reading: Reading) -> ImageRows | None:
    """None if what is to be read is anything else."""
    key = location.key or reading.key
    if location.format in _TABLES:
        found = _column(location, key) if key else None
    else:
        found = _array(location, key, reading.prefix) if location.format in ("hdf5", "zarr") else None
    starts = (row[:12] for row in islice(rows_from(location, found.key, 0), _LOOKED_AT)) if found else ()
    return found if any(map(_START.match, starts)) else None


def _column(location: Location, key: str) -> ImageRows | None:
    from collate_core.sources.parquet_columns import cuts_of, type_of

    # Hugging Face's pictures are a struct of bytes and a path.
    fits = re.search(r"^\w*binary|^struct<.*\bbytes: \w*binary|^\w*list<\w+: uint8[^<]*$", type_of(location, key))
    return ImageRows(key, *cuts_of(location)) if fits else None


def _array(location: Location, wanted: str | None, prefix: str) -> ImageRows | None:
    from collate_core.sources.arrays import archives
    from collate_core.sources.arrays.stored import Stored

    with archives.reading_from(location):
        key, *others = archives.choose_keys(location, wanted, f"--key {prefix}{{}}")
        array = archives.open_archive(location)[key]
    if others or not isinstance(array, Stored) or 0 in array.shape:
        return None
    rank = 2 if array.dtype == np.uint8 else 1 if array.dtype.kind in "OSV" and not array.dtype.names else None
    return ImageRows(key, array.shape[0], None) if len(array.shape) == rank else None


def rows_from(location: Location, key: str, start: int) -> Generator[bytes]:
    """A row that holds nothing is empty."""
    if location.format in _TABLES:
        from collate_core.sources.parquet_columns import batches

        for batch in batches(location, [key], start, _BATCH):
            yield from (bytes((row["bytes"] if isinstance(row, dict) else row) or b"") for row in batch[0].to_pylist())
        return
    from collate_core.sources.arrays import archives
    from collate_core.sources.arrays.stored import Chunked, Stored

    with archives.reading_from(location):
        array = archives.open_archive(location)[key]
    assert isinstance(array, Stored)
    chunk = array.data.chunks[0] if isinstance(array.data, Chunked) else 1
    size = chunk * -(-_BATCH // chunk)
    for first in range(start - start % chunk, array.shape[0], size):
        with archives.reading_from(location):
            block = array.rows(location.path, first, min(first + size, array.shape[0]))[max(0, start - first) :]
        yield from (b"" if isinstance(row, str | int | None) else bytes(row) for row in block)
