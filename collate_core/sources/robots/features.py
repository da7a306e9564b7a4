"""One feature in one Parquet file of a LeRobot dataset. The feature `timestamp` stands for its episodes."""

import math
import os
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from collate_core.sources.parquet_columns import batches, cuts_of, reading_parquet
from collate_core.sources.robots.episode_runs import episode_runs
from collate_core.sources.robots.metadata import TIMESTAMP, Info, read_info
from collate_core.sources.suffixes import DATASET_INFO, is_dataset
from collate_core.sources.tables.arrow import as_numpy, is_list
from collate_core.sources.tables.reader import TableReader
from collate_core.spec.axes import parse_axes
from collate_core.spec.dtypes import SAFETENSORS_CODES, is_float
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.sequences import Location, Reading, Source

_BATCH_VALUES = 1 << 18
_AXES = ("C", "NC", "HWC", "ZHWC", "NZHWC")  # of a step, by its rank


def probe(location: Location, reading: Reading) -> Source:
    steps, cuts = cuts_of(location)
    if location.key == TIMESTAMP:
        return Source(location, steps, "", (), "float64", details={"episodes": episode_runs(location)})
    values, sizes = next(batches(location, [location.key or ""], 0, 1))[0], []
    while is_list((values := _plain(values)).type):
        rows, values = max(1, len(values)), values.flatten()
        sizes.append(len(values) // rows)
    dtype = f"float{values.type.bit_width}" if pa.types.is_floating(values.type) else str(values.type)
    if dtype not in SAFETENSORS_CODES or 0 in sizes or len(sizes) > len(_AXES):
        raise DataError(f"row 0 of {location} holds no array of numbers", SKIP_HINT)
    if reading.kind == "picture":
        raise UsageError(f"{location} holds numbers, not pictures", "drop --kind picture, or name a camera's stream")
    stored = tuple(sizes or [1])
    axes = parse_axes(reading.axes or "T" + _AXES[len(stored) - 1])
    if axes.groups[0] != (("T", None),) or "S" in axes.letters:
        raise UsageError(f"--axes {axes.text} does not fit {location}", "its rows are steps: begin with T, and drop S")
    shape, names = axes.unflattened((steps, *stored), str(location))[1:], _channels(location)
    channels = names if (axes.letters, shape) == ("TC", (len(names),)) else ()
    return Source(location, steps, axes.letters[1:], shape, dtype, cuts=cuts, channels=channels, details={"of": sizes})


def _plain(array: pa.Array) -> pa.Array:
    """Where Hugging Face's library has been imported, arrays of several axes have a type of its own."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _channels(location: Location) -> tuple[str, ...]:
    folder = location.path
    while not is_dataset(folder):
        if folder == (folder := os.path.dirname(folder)):
            return ()
    feature = _info(folder, os.stat(os.path.join(folder, DATASET_INFO)).st_mtime_ns).features.get(location.key or "")
    return feature.channels if feature else ()


@lru_cache(maxsize=4)
def _info(folder: str, mtime: int) -> Info:
    return read_info(folder)


def open_array(source: Source) -> TableReader:
    location, firsts, width = source.file, [0, *(source.cuts or ())], math.prod(source.shape)

    def values(number: int) -> Iterator[np.ndarray]:
        for batch in batches(location, [location.key or ""], firsts[number], max(1, _BATCH_VALUES // width)):
            with reading_parquet(location.path):
                rows = _numbers(batch[0], source).reshape(len(batch), width)
            yield rows

    return TableReader(source, values)


def _numbers(array: pa.Array, source: Source) -> np.ndarray:
    for size in source.details["of"]:
        if (as_numpy(_plain(array).value_lengths(), "float64") != size).any():
            raise DataError(f"{source.file} has a row without the {size} values that its first has", SKIP_HINT)
        array = _plain(array).flatten()
    if array.null_count and not is_float(source.dtype):
        raise DataError(f"{source.file} has an empty cell among whole numbers", SKIP_HINT)
    return as_numpy(array, "float32" if source.dtype == "float16" else source.dtype)
