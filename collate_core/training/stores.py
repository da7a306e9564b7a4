"""Gathers a batch from either store. Both give the same fields, in the same order, with the same values."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import safetensors.numpy
import torch

from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import PADDING, Conversion
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import INDEX, OBSERVED, Manifest, conversion_for
from collate_core.spec.sequences import Stream, shown
from collate_core.store.tensorfile import REPACK_HINT
from collate_core.training.finishing import Finisher
from collate_core.training.memory import as_array
from collate_core.training.shards import Emit, Selection, Table, copy_rows, read_side_file, shard_mapper

Fields = dict[str, torch.Tensor]
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]


def _gathered(
    rows: Selection, name: str, shape: Sequence[int], dtype: str, allocate: Allocate, emit: Emit = copy_rows
) -> torch.Tensor:
    out = allocate((len(rows), *shape), getattr(torch, dtype))
    rows.read(name, as_array(out), emit)
    return out


class _Store:
    """What the stores share: a table with the `sequence`, `start` and `label` of each sample of the split."""

    def __init__(self, folder: str, manifest: Manifest, split: str, finishers: list[Finisher]) -> None:
        self._manifest, self._split, self._finishers = manifest, split, finishers
        self._mapper = shard_mapper(folder, manifest.shards)
        counts = {number: shard.samples for number, shard in enumerate(manifest.shards) if shard.split == split}
        self._samples = Table(self._mapper, counts)
        self._columns = {"sequence": "int64", "start": "int64"} | ({"label": manifest.label} if manifest.label else {})

    def __len__(self) -> int:
        return self._manifest.splits[self._split]

    def _listed(self, rows: Selection, allocate: Allocate) -> Fields:
        return {name: _gathered(rows, name, (), dtype, allocate) for name, dtype in self._columns.items()}


class WindowsStore(_Store):
    def gather(self, samples: np.ndarray, draws: np.ndarray | None, normalize: bool, allocate: Allocate) -> Fields:
        """Without `normalize`, the tensors that the reader normalizes are left raw."""
        rows, fields = Selection(self._samples, samples[:, None]), {}
        for finisher in self._finishers:
            name, tensor, now = finisher.name, finisher.tensor, finisher.normalizes and normalize
            dtype = finisher.stream.dtype if finisher.normalizes and not now else tensor.dtype
            emit = finisher.emit_samples if now else copy_rows
            fields[name] = _gathered(rows, name, tensor.shape, dtype, allocate, emit)
            if self._manifest.windows.masked:
                fields[finisher.mask] = _gathered(rows, finisher.mask, (finisher.take.length,), "bool", allocate)
            if tensor.observed:
                fields[finisher.observed] = _gathered(rows, finisher.observed, tensor.shape, "bool", allocate)
            if now:
                finisher.fill(fields)
        return fields | self._listed(rows, allocate)


class FramesStore(_Store):
    def __init__(self, folder: str, manifest: Manifest, split: str, finishers: list[Finisher]) -> None:
        super().__init__(folder, manifest, split, finishers)
        self._steps = Table(self._mapper, {number: shard.rows for number, shard in enumerate(manifest.shards)})
        self._conversions = {finisher.name: _conversions(finisher) for finisher in finishers}
        data = read_side_file(folder, manifest, INDEX)
        if data is None:
            raise CollateError(f"{shown(folder)} is a frames store, but its manifest has no {INDEX}", REPACK_HINT)
        self._index = safetensors.numpy.load(data)

    def gather(self, samples: np.ndarray, draws: np.ndarray | None, normalize: bool, allocate: Allocate) -> Fields:
        """Without `normalize`, the tensors that the reader normalizes are left raw."""
        listed, fields = self._choose(samples, draws, allocate), {}
        lines, starts = listed["sequence"].numpy(), listed["start"].numpy()
        low, begin, end, row = (self._index[name][lines] for name in ("low", "begin", "end", "row"))
        windows = self._manifest.windows
        for finisher in self._finishers:
            name, tensor, stream = finisher.name, finisher.tensor, finisher.take.stream
            steps, real = sample_steps(windows, finisher.take, starts, low, begin, end)
            if windows.segments and draws is not None:
                # Segments ignore the start, so move them to the one that was drawn.
                steps = np.where(steps == PADDING, PADDING, steps + (starts[:, None] - steps[:, :1]))
            index = steps + (row - low)[:, None]
            rows = Selection(self._steps, index if real is None else np.where(steps == PADDING, PADDING, index))
            finished, raw, flags = self._conversions[name]
            conversion = raw if finisher.normalizes and not normalize else finished
            emit = partial(finisher.emit, conversion)
            fields[name] = _gathered(rows, stream, tensor.shape, conversion.target, allocate, emit)
            if windows.masked:
                fields[finisher.mask] = allocate(steps.shape, torch.bool)
                fields[finisher.mask].numpy()[...] = True if real is None else real
            if tensor.observed:
                emit = partial(finisher.emit, flags)
                fields[finisher.observed] = _gathered(
                    rows, OBSERVED.format(stream), tensor.shape, "bool", allocate, emit
                )
            if conversion is finished and fields[name].is_floating_point():
                finisher.fill(fields)
        return fields | listed

    def _choose(self, samples: np.ndarray, draws: np.ndarray | None, allocate: Allocate) -> Fields:
        return self._listed(Selection(self._samples, samples[:, None]), allocate)


class RandomWindows(FramesStore):
    """Sample i is a window of the split's i-th sequence, wherever its draw puts it."""

    def __init__(self, folder: str, manifest: Manifest, split: str, finishers: list[Finisher]) -> None:
        super().__init__(folder, manifest, split, finishers)
        self._lines = np.flatnonzero(self._index["split"] == list(manifest.splits).index(split))

    def __len__(self) -> int:
        return len(self._lines)

    def _choose(self, samples: np.ndarray, draws: np.ndarray | None, allocate: Allocate) -> Fields:
        lines, windows = self._lines[samples], self._manifest.windows
        first, last, begin, end = (self._index[name][lines] for name in ("first", "last", "begin", "end"))
        if windows.segments:
            # The steps keep their spacing and move together, as far as the sequence allows.
            steps, _ = sample_steps(windows, self._finishers[0].take, begin, begin, begin, end)
            first, last = begin, np.where(end - begin > steps.shape[1], end - 1 - np.ptp(steps, 1), begin)
        chosen = {"sequence": lines, "start": first + draws % (last - first + 1)}
        if self._manifest.label:
            chosen["label"] = self._index["label"][lines]
        return {name: torch.from_numpy(values) for name, values in chosen.items()}


def _conversions(finisher: Finisher) -> tuple[Conversion, Conversion, Conversion]:
    """From stored steps to samples: finished, raw, and their flags of what was observed."""
    stream, tensor = finisher.stream, finisher.tensor
    shift, scale = finisher.terms if finisher.terms and finisher.normalizes else (None, None)
    return (
        conversion_for(stream, tensor.axes, tensor.dtype, shift=shift, scale=scale, pad=finisher.pad or 0.0),
        conversion_for(stream, tensor.axes, stream.dtype),
        conversion_for(Stream(stream.axes, stream.shape, "bool"), tensor.axes, "bool"),
    )
