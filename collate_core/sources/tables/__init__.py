"""Tables in CSV, TSV and Parquet files: a row is a step, and each numeric column a channel.

Arrow's `to_numpy`, `array` and `scalar` import pandas where it is installed, which takes longer than most jobs. So
values leave Arrow as tensors and buffers here.
"""

from importlib import import_module
from types import ModuleType

from collate_core.sources import ArrayReader
from collate_core.sources.tables import text
from collate_core.spec.sequences import Format, Location, Reading, Source


def preload(format: Format) -> ModuleType:
    return import_module(f"{__name__}.parquet") if format == "parquet" else text


def probe(location: Location, reading: Reading) -> Source:
    return preload(location.format).probe(location, reading)


def open_array(source: Source) -> ArrayReader:
    return preload(source.file.format).open_array(source)
