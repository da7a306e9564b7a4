"""Parquet files, a batch of rows at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from collate_core.sources.parquet_columns import batches, cuts_of, footer_of, parquet_file, reading_parquet
from collate_core.sources.tables.arrow import as_numpy, as_strings, as_texts, from_numpy, is_list, is_text
from collate_core.sources.tables.cells import MISSING, is_number, kind_of
from collate_core.sources.tables.columns import Column, numeric_kind
from collate_core.sources.tables.nesting import item_counts, item_type, items
from collate_core.sources.tables.parsing import from_text
from collate_core.sources.tables.periods import as_dates, period_of
from collate_core.sources.tables.reader import TableReader
from collate_core.sources.tables.table import Chunk
from collate_core.spec.dtypes import common_dtype, is_float
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location, Reading, Source
from collate_core.system import pulse

_BATCH_VALUES = 1 << 18
_LIST_VALUES = 1 << 10  # a guess at the length of a series in a list
_COLUMN_VALUES = 512  # a batch has a cost for each column, so that of a wide table is larger


def _batch_rows(names: list[str], width: int) -> int:
    return max(_BATCH_VALUES, _COLUMN_VALUES * len(names), width) // width


def _batches(file: pq.ParquetFile, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in file.iter_batches(rows, columns=list(dict.fromkeys(names)), use_threads=False):
        pulse.beat()
        yield batch.select(names)


def _dtype(type: pa.DataType) -> str | None:
    """The NumPy name for a column of numbers, or of vectors of them."""
    type = item_type(type)
    if pa.types.is_floating(type):
        return f"float{type.bit_width}"
    if pa.types.is_decimal(type):
        return "float64"
    return str(type) if pa.types.is_integer(type) or pa.types.is_boolean(type) else None


class ParquetTable:
    decimal = "."

    def __init__(self, location: Location, reading: Reading) -> None:
        self._location, self._samples, self._kinds = location, dict[int, tuple[str, ...]](), cache(self._kind)
        self._missing = reading.missing_text
        with ExitStack() as stack, reading_parquet(location.path):
            self._file = stack.enter_context(parquet_file(location.path, footer_of(location)[0]))
            self._fields = list(schema := self._file.schema_arrow)
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            self.columns = [self._column(at, index) for at in range(len(self._fields))]
            self._stack = stack.pop_all()

    def _column(self, at: int, index: list[object]) -> Column:
        name, type = self._fields[at].name, self._fields[at].type
        if pa.types.is_timestamp(type) or pa.types.is_date(type) or period_of(self._fields[at]):
            return Column(name, "date", False)
        if is_text(type):
            # Numbers saved as text are channels where --key names them, but not categories, nor codes such as 007.
            plain = {is_number(cell) and not re.match("0[0-9]", cell) for cell in set(self.sample(at)) - MISSING}
            readable = plain == {True} and not pa.types.is_dictionary(type)
            return Column(name, "date" if kind_of(self.sample(at)) == "date" else "text", readable)
        if is_list(type) and (_dtype(type) or pa.types.is_temporal(type.value_type)):
            return Column(name, "list", bool(_dtype(type)))
        if pa.types.is_duration(type):
            return Column(name, "duration", False)
        if not _dtype(type) or pa.types.is_boolean(type):
            return Column(name, "other", bool(_dtype(type)))
        return Column(name, "index" if name in index or not name else numeric_kind(name), True)

    def sample(self, column: int) -> tuple[str, ...]:
        if column not in self._samples:
            with reading_parquet(self._location.path):
                first = next(_batches(self._file, [self._fields[column].name], 50), None)
                first = None if first is None else as_dates(first[0], self._fields[column])
                if first is not None and pa.types.is_timestamp(first.type):
                    first = first.view(pa.timestamp(first.type.unit))  # in UTC, which needs no table of zones
                plain = first is not None and not (pa.types.is_nested(first.type) or "binary" in str(first.type))
                self._samples[column] = (
                    tuple(each.removesuffix(" 00:00:00") for each in _no_zeros(first)) if plain else ("",)
                )
        return self._samples[column]

    def _kind(self, numbers: tuple[int, ...]) -> tuple[str, list[int]]:
        """The type that holds all values of these columns, and how many each has in a row."""
        fields = [self._fields[at] for at in numbers]
        with reading_parquet(self._location.path):
            dtype = common_dtype([_dtype(field.type) or "float64" for field in fields] or ["float64"])
            if not is_float(dtype) and _has_nulls(self._file, [field.name for field in fields]):
                dtype = "float64"
            return dtype, [_width(self._file, field, self._location) for field in fields]

    def chunks(self, numbers: tuple[int, ...], others: tuple[int, ...]) -> Iterator[Callable[[], Chunk]]:
        (dtype, widths), first = self._kinds(numbers), 0
        names = [self._fields[at].name for at in (*numbers, *others)]

        def read(batch: pa.RecordBatch, first: int) -> Chunk:
            def where(name: str, row: int) -> tuple[str, str]:
                return f"{self._location} row {first + row}", name

            for n in (n for n, at in enumerate(numbers) if self.columns[at].kind == "text"):
                parsed = from_text(as_strings(batch[n]), ".", self._missing, partial(where, names[n]))
                batch = batch.set_column(n, names[n], from_numpy(parsed))
            values = _matrix(batch, names[: len(numbers)], widths, dtype, f"{self._location} row", first)
            cells = [as_dates(batch.column(len(numbers) + n), self._fields[at]) for n, at in enumerate(others)]
            return Chunk(values, cells, lambda row: where("", row)[0])

        width = sum(widths) + sum(_LIST_VALUES if is_list(self._fields[at].type) else 0 for at in others)
        with reading_parquet(self._location.path):
            for batch in filter(len, _batches(self._file, names, _batch_rows(names, max(width, 1)))):
                yield partial(read, batch, first)
                first += len(batch)

    def described(self, numbers: tuple[int, ...]) -> dict[str, Any]:
        dtype, widths = self._kinds(numbers)
        fields = [self._fields[at] for at in numbers]
        channels = tuple(
            f"{field.name}[{element}]" if is_list(field.type) else field.name
            for field, width in zip(fields, widths, strict=True)
            for element in range(width)
        )
        return {
            "dtype": dtype,
            "width": len(channels),
            "channels": channels,
            "cuts": cuts_of(self._location)[1],
            "details": {"columns": [field.name for field in fields], "widths": widths},
        }

    def close(self) -> None:
        self._stack.close()


def _no_zeros(cells: pa.Array) -> list[str]:
    return [re.sub(r"(?<=:\d\d)\.0+$", "", text) for text in as_texts(cells)]


def _width(file: pq.ParquetFile, field: pa.Field, location: Location) -> int:
    if not is_list(field.type) or not file.metadata.num_rows:
        return 1
    if width := len(items(next(_batches(file, [field.name], 1))[0])):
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
    found = _batches(file, unknown, _batch_rows(unknown, len(unknown))) if unknown else ()
    arrays = (array for batch in found for array in batch.columns)
    return any(items(array).null_count for array in arrays)


def open_array(source: Source) -> TableReader:
    names, widths = source.details["columns"], source.details["widths"]
    firsts = [0, *(source.cuts or ())]

    def values(number: int) -> Iterator[np.ndarray]:
        first = firsts[number]
        for batch in batches(source.file, names, first, _batch_rows(names, sum(widths))):
            with reading_parquet(source.file.path):
                matrix = _matrix(batch, names, widths, source.dtype, f"{source.file} row", first)
            yield matrix
            first += len(batch)

    return TableReader(source, values)


def _matrix(
    batch: pa.RecordBatch, names: list[str], widths: list[int], dtype: str, subject: str, first: int
) -> np.ndarray:
    """The values of the batch's first columns. Neighbours of one type are converted in one call."""
    parts, final = [np.empty((len(batch), 0), dtype)], dtype
    dtype = "float32" if dtype == "float16" else dtype  # Arrow cannot mark a missing float16
    columns = zip(batch.columns, names, widths, strict=False)
    for type, run in groupby(columns, lambda column: column[0].type):
        if not is_list(type):
            parts.append(as_numpy(pa.concat_arrays([array for array, _, _ in run]), dtype).reshape(-1, len(batch)).T)
            continue
        for array, name, width in run:
            lengths = item_counts(array)
            if len(odd := np.flatnonzero(lengths != width)):
                raise DataError(
                    f"{subject} {first + odd[0]} has {lengths[odd[0]]} values in the column "
                    f"{name}, but row 0 has {width}",
                    "give every row a vector of the same length",
                )
            parts.append(as_numpy(items(array), dtype).reshape(-1, width))
    return np.concatenate(parts, axis=1, dtype=final)
