"""Opens Parquet files, and reads columns whatever they hold."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from collate_core.sources.damage import blaming
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import Location, shown
from collate_core.system import pulse


def reading_parquet(path: str) -> AbstractContextManager[None]:
    return blaming(path, "a Parquet file")


@contextmanager
def parquet_file(path: str, footer: pq.FileMetaData = None) -> Iterator[pq.ParquetFile]:
    # Arrow would take a path with a colon for a URL. Small buffers keep a huge row group out of memory.
    with pa.OSFile(path) as stream:
        with reading_parquet(path):
            file = pq.ParquetFile(
                stream, metadata=footer, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
        yield file


@contextmanager
def opened(path: str) -> Iterator[pq.ParquetFile]:
    """Whatever goes wrong while it is open is blamed on it."""
    with parquet_file(path) as file, reading_parquet(path):
        yield file


def footer_of(location: Location) -> tuple[pq.FileMetaData, list[int]]:
    return _footer(location.path, location.size, location.mtime)


@lru_cache(maxsize=4)
def _footer(path: str, size: int, mtime: str) -> tuple[pq.FileMetaData, list[int]]:
    """It describes every column of every row group, so it is read once. With it, the rows before each group."""
    with opened(path) as file:
        footer = file.metadata
        return footer, [0, *accumulate(footer.row_group(group).num_rows for group in range(footer.num_row_groups))]


def batches(location: Location, columns: list[str], start: int, size: int) -> Iterator[pa.RecordBatch]:
    """The rows from `start` to the file's end, at most `size` at a time. Reading begins with that row's group."""
    (footer, bounds), path = footer_of(location), location.path
    with parquet_file(path, footer) as file:
        if absent := set(columns).difference(file.schema_arrow.names):
            raise DataError(f"{shown(path)} has no column {min(absent)}", SKIP_HINT)
        for group in range(bisect_right(bounds, start) - 1, len(bounds) - 1):
            first = bounds[group]
            found = file.iter_batches(size, [group], list(dict.fromkeys(columns)), use_threads=False)
            while first < bounds[group + 1]:
                with reading_parquet(path):
                    batch = next(found).select(columns)
                pulse.beat()
                if first + len(batch) > start:
                    yield batch[max(0, start - first) :]
                first += len(batch)


def cuts_of(location: Location) -> tuple[int, tuple[int, ...]]:
    """The number of rows, and those besides 0 that begin a group."""
    *cuts, rows = sorted(set(footer_of(location)[1]))
    if not rows:
        raise DataError(f"{shown(location.path)} has no rows of data", SKIP_HINT)
    return rows, tuple(cuts[1:])


def type_of(location: Location, column: str) -> str:
    """As Arrow spells it; empty if there is no such column."""
    with reading_parquet(location.path):
        schema = footer_of(location)[0].schema.to_arrow_schema()
    return "".join(str(field.type) for field in schema if field.name == column)
