"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import accumulate, groupby, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from collate_core.sources.damage import blaming
from collate_core.sources.tables.cells import kind_of
from collate_core.sources.tables.columns import Column, choose, numeric_kind, table_source
from collate_core.sources.tables.dates import DateOrder, numeric_moment, written_moment
from collate_core.sources.tables.reader import TableReader
from collate_core.spec.dtypes import common_dtype, is_float
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location, Reading, Source
from collate_core.system import pulse

_BATCH_VALUES = 1 << 18
_COLUMN_VALUES = 512  # a batch has a cost for each column, so that of a wide table is larger


def _blaming(location: Location) -> AbstractContextManager[None]:
    return blaming(location.path, "a Parquet file")


@contextmanager
def _opened(location: Location, footer: pq.FileMetaData = None) -> Iterator[pq.ParquetFile]:
    # Arrow would take a path with a colon for a URL. Small buffers keep a huge row group out of memory.
    with pa.OSFile(location.path) as stream:
        with _blaming(location):
            file = pq.ParquetFile(
                stream, metadata=footer, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
        yield file


def _batches(
    file: pq.ParquetFile, names: list[str], width: int, groups: list[int] | None = None
) -> Iterator[pa.RecordBatch]:
    rows = max(_BATCH_VALUES, _COLUMN_VALUES * len(names), width) // width
    for batch in file.iter_batches(rows, groups, list(dict.fromkeys(names)), use_threads=False):
        pulse.beat()
        yield batch.select(names)


def _arrays(file: pq.ParquetFile, name: str, rows: int = _BATCH_VALUES) -> Iterator[pa.Array]:
    for batch in file.iter_batches(rows, columns=[name], use_threads=False):
        pulse.beat()
        yield batch.column(name)


def _is_vector(type: pa.DataType) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def _dtype(type: pa.DataType) -> str | None:
    """The NumPy name for a column of numbers, or of vectors of them."""
    type = type.value_type if _is_vector(type) else type
    if pa.types.is_floating(type):
        return f"float{type.bit_width}"
    if pa.types.is_decimal(type):
        return "float64"
    return str(type) if pa.types.is_integer(type) or pa.types.is_boolean(type) else None


def _column(file: pq.ParquetFile, field: pa.Field, index: list[object]) -> Column:
    name, type = field.name, field.type
    if pa.types.is_timestamp(type) or pa.types.is_date(type):
        return Column(name, "date", False)
    if pa.types.is_string(type) or pa.types.is_large_string(type):
        sample = [cell or "" for array in islice(_arrays(file, name, 20), 1) for cell in array.to_pylist()]
        return Column(name, "date" if kind_of(sample) == "date" else "text", False)
    if not _dtype(type) or _is_vector(type) or pa.types.is_boolean(type):
        return Column(name, "text", bool(_dtype(type)))
    return Column(name, "index" if name in index or not name else numeric_kind(name), True)


def probe(location: Location, reading: Reading) -> Source:
    with _opened(location) as file, _blaming(location):
        schema, metadata = file.schema_arrow, file.metadata
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = [_column(file, field, index) for field in schema]
        chosen, notes = choose(columns, location, reading)
        fields = [schema.field(position) for position in chosen]
        if dated := sorted((column for column in columns if column.kind == "date"), key=lambda each: each.readable):
            _check_dates(file, dated[0], location)
        widths = [_width(file, field, location) for field in fields]
        dtype = common_dtype(_dtype(field.type) or "" for field in fields)
        if not is_float(dtype) and _has_nulls(file, [field.name for field in fields]):
            dtype = "float64"
        groups = [group for group in range(metadata.num_row_groups) if metadata.row_group(group).num_rows]
        ends = list(accumulate(metadata.row_group(group).num_rows for group in groups))
    channels = tuple(
        f"{field.name}[{element}]" if _is_vector(field.type) else field.name
        for field, width in zip(fields, widths, strict=True)
        for element in range(width)
    )
    details = {"columns": [field.name for field in fields], "widths": widths, "groups": groups}
    steps, cuts = ends[-1] if ends else 0, tuple(ends[:-1])
    return table_source(
        location, reading, steps, len(channels), dtype=dtype, channels=channels, cuts=cuts, notes=notes, details=details
    )


def _width(file: pq.ParquetFile, field: pa.Field, location: Location) -> int:
    if not _is_vector(field.type) or not file.metadata.num_rows:
        return 1
    if width := len(next(_arrays(file, field.name, 1)).flatten()):
        return width
    raise DataError(f"{location} row 0 has no values in the column {field.name}", "give every row a whole vector")


def _has_nulls(file: pq.ParquetFile, names: list[str]) -> bool:
    metadata, schema = file.metadata, file.schema
    leaves = {schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    unknown = []
    for name in names:
        recorded = [group.column(leaves[name]).statistics if name in leaves else None for group in groups]
        if not all(statistics is not None and statistics.has_null_count for statistics in recorded):
            unknown.append(name)
        elif any(statistics and statistics.null_count for statistics in recorded):
            return True
    arrays = (array for batch in _batches(file, unknown, len(unknown)) for array in batch.columns) if unknown else ()
    return any((array.flatten() if _is_vector(array.type) else array).null_count for array in arrays)


def _check_dates(file: pq.ParquetFile, column: Column, location: Location) -> None:
    order = DateOrder(column.name, numeric_moment if column.readable else written_moment)
    first = 0
    for array in _arrays(file, column.name):
        rows: Sequence[int] = range(len(array))
        if not array.null_count and (pa.types.is_temporal(array.type) or column.readable):
            # Text is only made for the ends of the batch, and for the first pair that is out of order.
            ticks = _as_numpy(array.view(f"int{array.type.bit_width}") if not column.readable else array, None)
            falls = np.flatnonzero(~(ticks[1:] > ticks[:-1]))[:1].tolist()
            rows = sorted({0, *falls, *(row + 1 for row in falls), len(array) - 1})
            if pa.types.is_timestamp(array.type):
                array = array.view(pa.timestamp(array.type.unit))  # in UTC, which needs no table of zones
            array = pa.concat_arrays([array.slice(row, 1) for row in rows])
        texts = [(text or "").strip() for text in array.cast(pa.string()).to_pylist()]
        order.check(texts, partial(_place, location, first, rows))
        first += rows[-1] + 1


def _place(location: Location, first: int, rows: Sequence[int], position: int) -> str:
    return f"{location} row {first + rows[position]}"


def _as_numpy(array: pa.Array, dtype: str | None) -> np.ndarray:
    dtype = dtype or _dtype(array.type) or ""
    array = array.cast(pa.from_numpy_dtype(np.dtype("uint8" if dtype == "bool" else dtype)), safe=False)
    batch = pa.RecordBatch.from_arrays([array], ["values"])
    return np.asarray(batch.to_tensor(null_to_nan=bool(array.null_count)))[:, 0]


def open_array(source: Source) -> TableReader:
    names, widths = source.details["columns"], source.details["widths"]
    firsts = [0, *(source.cuts or ())]
    footer = None  # it describes every column of every row group, so it is read once

    def values(number: int) -> Iterator[np.ndarray]:
        nonlocal footer
        first = firsts[number]
        with _opened(source.file, footer) as file:
            footer = file.metadata
            batches = _batches(file, names, sum(widths), [source.details["groups"][number]])
            while True:
                with _blaming(source.file):
                    if (batch := next(batches, None)) is None:
                        return
                    matrix = np.concatenate(list(_matrices(batch, source, first)), axis=1)
                yield matrix
                first += len(batch)

    return TableReader(source, values)


def _matrices(batch: pa.RecordBatch, source: Source, first: int) -> Iterator[np.ndarray]:
    """The values of the columns, from left to right. Neighbours of one type are converted in one call."""
    dtype = "float32" if source.dtype == "float16" else source.dtype  # Arrow cannot mark a missing float16
    columns = zip(batch.columns, source.details["columns"], source.details["widths"], strict=True)
    for type, run in groupby(columns, lambda column: column[0].type):
        if not _is_vector(type):
            yield _as_numpy(pa.concat_arrays([array for array, _, _ in run]), dtype).reshape(-1, len(batch)).T
            continue
        for array, name, width in run:
            lengths = _as_numpy(array.value_lengths(), "float64")
            if len(odd := np.flatnonzero(lengths != width)):
                raise DataError(
                    f"{source.file} row {first + odd[0]} has {np.nan_to_num(lengths[odd[0]]):.0f} values in the column "
                    f"{name}, but row 0 has {width}",
                    "give every row a vector of the same length",
                )
            yield _as_numpy(array.flatten(), dtype).reshape(-1, width)
