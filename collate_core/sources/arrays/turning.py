"""Reads an array with some of its axes in another order than they are stored in."""

import numpy as np

from collate_core.sources import ArrayReader
from collate_core.spec.runs import consecutive_runs
from collate_core.spec.sequences import Source


class TurnedReader:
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
