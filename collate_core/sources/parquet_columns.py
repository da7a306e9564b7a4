"""Opens Parquet files, and reads one column whatever it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from collate_core.sources.damage import blaming
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import shown
from collate_core.system import pulse

_KIND = "a Parquet file"


@contextmanager
def parquet_file(path: str, footer: pq.FileMetaData = None) -> Iterator[pq.ParquetFile]:
    # Arrow would take a path with a colon for a URL. Small buffers keep a huge row group out of memory.
    with pa.OSFile(path) as stream:
        with blaming(path, _KIND):
            file = pq.ParquetFile(
                stream, metadata=footer, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
        yield file


@contextmanager
def opened(path: str) -> Iterator[pq.ParquetFile]:
    """Whatever goes wrong while it is open is blamed on it."""
    with parquet_file(path) as file, blaming(path, _KIND):
        yield file


def group_ends(file: pq.ParquetFile) -> list[int]:
    return list(accumulate(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)))


def batches(path: str, column: str, start: int, size: int) -> Iterator[pa.Array]:
    """The rows from `start` to the file's end, at most `size` at a time. Reading begins with that row's group."""
    with parquet_file(path) as file:
        ends = group_ends(file)
        if column not in file.schema_arrow.names:
            raise DataError(f"{shown(path)} has no column {column}", SKIP_HINT)
        for group, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
            found = file.iter_batches(size, [group], [column], use_threads=False) if end > start else iter(())
            while True:
                with blaming(path, _KIND):
                    if (batch := next(found, None)) is None:
                        break
                pulse.beat()
                if first + len(batch) > start:
                    yield batch.column(column)[max(0, start - first) :]
                first += len(batch)


def cuts_of(path: str) -> tuple[int, tuple[int, ...]]:
    """The number of rows, and those besides 0 that begin a group."""
    with opened(path) as file:
        *cuts, rows = sorted({0, *group_ends(file)})
    if not rows:
        raise DataError(f"{shown(path)} has no rows of data", SKIP_HINT)
    return rows, tuple(cuts[1:])
