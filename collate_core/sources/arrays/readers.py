"""Reads steps: straight from the file where they lie in order, and otherwise box by box."""

import math
import os
from collections.abc import Iterable

import numpy as np

from collate_core.sources import ArrayReader
from collate_core.sources.arrays import archives
from collate_core.sources.arrays.cf import UNWRITTEN, encoding_of
from collate_core.sources.arrays.coordinates import coordinate_along
from collate_core.sources.arrays.layout import lay_out
from collate_core.sources.arrays.naming import known_letters
from collate_core.sources.arrays.slabs import Slabs, values_of
from collate_core.sources.arrays.stored import Stored
from collate_core.sources.damage import cut_short
from collate_core.spec import limits
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.runs import consecutive_runs
from collate_core.spec.sequences import Coordinate, Location, Source
from collate_core.system.descriptors import read_all


class DirectReader:
    def __init__(self, source: Source) -> None:
        self._path, self._dtype = source.file.path, numpy_dtype(source.dtype)
        if "swapped" in source.details:
            self._dtype = self._dtype.newbyteorder()
        self._step_bytes = math.prod(source.shape) * self._dtype.itemsize
        self._offset = source.details["offset"]
        self._descriptor = os.open(self._path, os.O_RDONLY)

    def read(self, start: int, out: np.ndarray) -> None:
        values = out if out.dtype == self._dtype else np.empty(out.shape, self._dtype)
        offset = self._offset + start * self._step_bytes
        if not read_all(self._descriptor, values.reshape(-1).view(np.uint8), offset):
            raise cut_short(self._path, os.fstat(self._descriptor).st_size, offset + values.nbytes)
        if values is not out:
            out[...] = values

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


class BoxReader:
    def __init__(self, source: Source) -> None:
        self._location = source.file
        with archives.reading_from(source.file):
            self._layout = lay_out(
                source.file, source.details["keys"], source.details.get("axes"), "unwritten" in source.details
            )
            self._values = [values_of(part, source.file.path) for part in self._layout.parts]

    def read(self, start: int, out: np.ndarray) -> None:
        steps = self._layout.sizes["T"]
        while len(out):
            index, first = divmod(start, steps)
            count = min(len(out), steps - first)
            # Whole sequences are read together, as far as they lie in the same slabs.
            reach = (values.sequences_from(index) for values in self._values if isinstance(values, Slabs))
            sequences = min(len(out) // count, *reach, len(out)) if count == steps else 1
            block, out = np.split(out, [sequences * count])
            wanted = {"S": range(index, index + sequences), "T": range(first, first + count)}
            self._read_box(wanted, block.reshape(sequences, count, *block.shape[1:]))
            start += len(block)

    def _read_box(self, wanted: dict[str, range], out: np.ndarray) -> None:
        letters, channel = "ST" + self._layout.axes, 0
        for part, values in zip(self._layout.parts, self._values, strict=True):
            box, shape, inner = part.locate(wanted)
            with archives.reading_from(self._location):
                if self._layout.as_stored and isinstance(values, Slabs) and out.dtype == part.array.dtype:
                    values.read_into(box, out.reshape([side.stop - side.start for side in box]))
                    return
                piece = values[box].reshape(shape)[inner]
            # S, and C where an array is one channel, become axes of size 1.
            have = [*part.sizes, *(letter for letter in "SC" if letter not in part.sizes)]
            piece = piece.reshape(piece.shape + (1,) * (len(have) - piece.ndim))
            order = [have.index(letter) for letter in (*letters, *(letter for letter in have if letter not in letters))]
            count = part.sizes.get("C", 1)
            place = out[tuple(slice(channel, channel + count) if letter == "C" else slice(None) for letter in letters)]
            part.encoding.unpack(piece.transpose(order).reshape(place.shape), place)
            channel += count

    def close(self) -> None:
        self._values = []


class TurnedReader:
    """For an array with some of its axes in another order than they are stored in."""

    def __init__(self, source: Source, reader: ArrayReader) -> None:
        self._reader, self._letters = reader, "T" + source.details.get("order", source.axes)
        self._places, self._steps = {letter: places.values() for letter, places in source.turned.items()}, source.steps

    def read(self, start: int, out: np.ndarray) -> None:
        rows = np.arange(start, start + len(out))
        if (steps := self._places.get("T")) is not None:
            rows += steps[within := rows % len(steps)] - within
        if (series := self._places.get("S")) is not None:
            length = self._steps // len(series)
            rows = series[rows // length] * length + rows % length
        stored, values = np.sort(rows), np.empty_like(out)
        for first, stop in consecutive_runs(stored):
            self._reader.read(int(stored[first]), values[first:stop])
        for axis, letter in enumerate(self._letters[1:], 1):
            values = values.take(self._places[letter], axis) if letter in self._places else values
        out[...] = values[stored.searchsorted(rows)] if self._places.keys() & {"S", "T"} else values

    def close(self) -> None:
        self._reader.close()


def open_array(source: Source) -> ArrayReader:
    reader = DirectReader(source) if "offset" in source.details else BoxReader(source)
    return TurnedReader(source, reader) if source.turned else reader


def load_whole(location: Location, like: Iterable[tuple[str, Coordinate]] = ()) -> np.ndarray:
    """One array of any rank, with its fill values and scale applied, in native byte order and C order.

    An axis with the name or letter and the values of one of these coordinates is put in its order.
    """
    with archives.reading_from(location):
        keys = archives.choose_keys(location, location.key, "FILE::{}")
        if len(keys) > 1:
            raise DataError(f"{location} names {len(keys)} arrays", "give each its own --static")
        array = archives.numeric(location, keys[0])
        limits.enforce(str(location), array.nbytes, limits.SAMPLE_BYTES, "bytes", "use a --stream", DataError)
        if not array.nbytes:
            return np.empty(array.shape, array.dtype.name)
        values = array.rows(location.path)
        encoding = encoding_of(array, UNWRITTEN in array.attributes and array.attributes[UNWRITTEN] in values)
        encoding.unpack(values, out := np.empty(array.shape, numpy_dtype(encoding.dtype)))
        letters, like = known_letters(array.dimensions), list(like)
        for axis in range(out.ndim if like else 0):
            if own := coordinate_along(location, keys[0], array, axis):
                twins = (each for letter, each in like if letter == letters.get(axis) or each.name == own.name)
                if twin := next((each for each in twins if each.digest == own.digest), None):
                    out = out.take(own.places_for(twin), axis)
        return out


def load_names(location: Location) -> list[str]:
    """An array of texts, or of whole numbers."""
    with archives.reading_from(location):
        key, *others = archives.choose_keys(location, location.key, "FILE::{}")
        array = archives.open_archive(location)[key]
        if isinstance(array, Stored) and not others and len(array.shape) == 1 and array.dtype.kind in "SUTOiu":
            limits.enforce(str(location), array.shape[0], limits.SEQUENCES, "names", "divide the list", DataError)
            names = array.rows(location.path).tolist() if array.shape[0] else []
            if all(isinstance(name, bytes | str | int) for name in names):
                return [name.decode() if isinstance(name, bytes) else str(name) for name in names]
    raise UsageError(f"{location} is not an array of names", "name one with a text, or a whole number, for each id")
