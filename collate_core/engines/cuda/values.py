"""Drives the value kernels."""

import math
from dataclasses import dataclass, replace

import numpy as np

from collate_core.engines.cuda import tables as t
from collate_core.engines.cuda.lane import Lane, Memory
from collate_core.engines.kernels.sums import Sums
from collate_core.spec.conversion import Conversion, Faults
from collate_core.spec.dtypes import is_float, numpy_dtype
from collate_core.spec.sequences import Stream

_MOST_VALUES = 1 << 23  # converted at a time


@dataclass(frozen=True)
class DeviceSteps:
    memory: Memory
    shape: tuple[int, ...]  # of one step
    dtype: np.dtype
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "DeviceSteps":
        return replace(self, rows=self.rows[rows])

    @property
    def size(self) -> int:
        return len(self) * math.prod(self.shape)

    @property
    def address(self) -> int:
        return self.memory.address + self.rows.start * math.prod(self.shape) * self.dtype.itemsize


def _field(value: np.ndarray) -> int:
    """Any number as a field of a table, from which a kernel reads it in its own type."""
    return int(np.frombuffer(value.tobytes().ljust(8, b"\0"), np.int64)[0])


def _missing_field(missing_value: float | None) -> int:
    return _field(np.array(math.nan if missing_value is None else missing_value, np.float64))


def _pad_field(conversion: Conversion) -> int:
    pad = np.array(conversion.pad, np.float64)
    if not _field(pad):  # in every type, 0 has no bit set
        return 0
    target = numpy_dtype(conversion.target)
    return _field((pad.astype(np.float32) if is_float(target.name) and target.itemsize < 4 else pad).astype(target))


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


class Converter:
    def __init__(self, lane: Lane, conversion: Conversion) -> None:
        self._lane, self._conversion = lane, conversion
        shift, scale = conversion.terms
        self._kept = lane.keep(shift), lane.keep(scale)
        self._header = [math.prod(conversion.shape), _missing_field(conversion.missing_value)]
        self._header += [_pad_field(conversion), *(memory.address for memory in self._kept)]
        self._step_axes = [
            (*axis, 0) for axis in zip(conversion.shape, _strides(conversion.shape), _strides(shift.shape), strict=True)
        ]

    def __call__(self, steps: DeviceSteps, index: np.ndarray, out: np.ndarray) -> Faults:
        lane, conversion = self._lane, self._conversion
        index = conversion.checked_index(index, len(steps), out)
        if not out.size:
            return Faults()
        sample = [(index.shape[1], 0, 0, 1), *self._step_axes]
        axes = [*(sample[axis] for axis in reversed(conversion.order)), (len(index), 0, 0, index.shape[1])]
        values, faults = out.reshape(-1), np.zeros(len(Faults._fields), np.int64)
        target, counts = lane.scratch("converted", values[:_MOST_VALUES].nbytes), lane.send("faults", faults)
        header = [*self._header, steps.address, lane.send("index", index), target, counts, 0, len(axes)]
        table = np.concatenate([header, *axes])
        for first in range(0, len(values), _MOST_VALUES):
            part, table[t.FIRST] = values[first : first + _MOST_VALUES], first
            lane.launch(("convert", conversion.source, conversion.target), len(part), lane.send("table", table))
            lane.download(part, target)
        lane.download(faults, counts)
        return Faults(*faults.tolist())


class CudaAccumulator(Sums):
    def __init__(self, lane: Lane, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> None:
        super().__init__(stream.shape, shape)
        self._lane, self._header = lane, [*self._pattern[:3], self._state.shape[2], _missing_field(missing_value)]

    def add(self, steps: DeviceSteps) -> int:
        if not steps.size:
            return 0
        lane, skipped = self._lane, np.zeros(1, np.int64)
        state, count = lane.send("state", self._state), lane.send("faults", skipped)
        table = lane.send("table", np.array([*self._header, steps.size, steps.address, state, count]))
        lane.launch(("accumulate", steps.dtype.name), self._pattern.groups * self._pattern.columns, table)
        lane.download(self._state, state)
        lane.download(skipped, count)
        return int(skipped[0])
