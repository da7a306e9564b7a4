"""Tables in CSV, TSV and Parquet files: a row is a step and each numeric column a channel, or a row is a series."""

import os
from contextlib import closing
from functools import lru_cache
from importlib import import_module
from types import ModuleType

import msgspec
from msgspec.structs import replace

from collate_core.engines.cpu.loader import kernel
from collate_core.sources import ArrayReader
from collate_core.sources.tables import text
from collate_core.sources.tables.probing import order_of_rows, probe_steps
from collate_core.sources.tables.spool import OwnShelf, SpoolReader
from collate_core.sources.tables.wide import probe_rows
from collate_core.spec.sequences import Format, Location, Reading, Source, Spooled


def preload(format: Format) -> ModuleType:
    import_module("pyarrow.compute")
    if format == "parquet":
        return import_module(f"{__name__}.parquet")
    for name in ("cut", "number", "gather"):
        kernel(name)
    return text


def probe(location: Location, reading: Reading) -> Source:
    kind = preload("parquet").ParquetTable if location.format == "parquet" else text.TextTable
    with closing(kind(location, reading)) as table:
        source, plain = (
            (probe_rows(table, location, reading), False) if reading.by_rows else probe_steps(table, location, reading)
        )
    again = msgspec.json.encode(replace(reading, shelf=None, threads=1)).decode()
    return source if plain else replace(source, cuts=None, details={"reading": again})


def in_series(pictures: Source, reading: Reading) -> Source:
    """A Parquet column of pictures, with the clock and the series of its table."""
    with closing(preload("parquet").ParquetTable(pictures.file, reading)) as table:
        clock, parts = order_of_rows(table, pictures.file, reading)
    return replace(pictures, clock=clock, parts=parts)


def open_array(source: Source) -> ArrayReader:
    if source.spooled:
        return SpoolReader(source.spooled)
    if "reading" in source.details:
        return SpoolReader(*_read_again(source.file, source.details["reading"]))
    return (preload("parquet") if source.file.format == "parquet" else text).open_array(source)


@lru_cache(maxsize=8)
def _read_again(location: Location, reading: str) -> tuple[Spooled, OwnShelf]:
    shelf = OwnShelf()
    spooled = probe(location, replace(msgspec.json.decode(reading, type=Reading), shelf=shelf)).spooled
    assert spooled
    return spooled, shelf


# A forked worker has no use for its parent's files.
os.register_at_fork(after_in_child=_read_again.cache_clear)
