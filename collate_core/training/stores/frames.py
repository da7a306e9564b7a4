"""The frames store: a row is one raw step, and windows are cut from those."""

from functools import partial

import numpy as np
import safetensors.numpy
import torch

from collate_core.disk.tensorfile import REPACK_HINT
from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import PADDING, Conversion
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import INDEX, OBSERVED, Manifest, conversion_for
from collate_core.spec.sequences import Stream, shown
from collate_core.training.finishing import Finisher
from collate_core.training.listed import Allocate, Fields, Listed, gathered
from collate_core.training.shards import Selection, Shards, Table, read_side_file


class FramesReader:
    def __init__(self, shards: Shards, manifest: Manifest, split: str, finishers: list[Finisher], random: bool) -> None:
        self._manifest, self._finishers, self._listed, folder = (
            manifest,
            finishers,
            Listed(shards, manifest, split),
            shards.folder,
        )
        self._steps = Table(shards, {number: shard.rows for number, shard in enumerate(manifest.shards)})
        self._conversions = {finisher.name: _conversions(finisher) for finisher in finishers}
        data = read_side_file(folder, manifest, INDEX)
        if data is None:
            raise CollateError(f"{shown(folder)} is a frames store, but its manifest has no {INDEX}", REPACK_HINT)
        self._index = safetensors.numpy.load(data)
        # With random windows, sample i is a window of the split's i-th sequence, wherever its draw puts it.
        self._lines = np.flatnonzero(self._index["split"] == list(manifest.splits).index(split)) if random else None

    def __len__(self) -> int:
        return len(self._listed if self._lines is None else self._lines)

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
            padded = None if real is None else steps == PADDING
            rows = Selection(
                self._steps,
                (steps if padded is None else np.where(padded, low[:, None], steps)) + (row - low)[:, None],
                padded,
            )
            finished, raw, flags = self._conversions[name]
            conversion = raw if finisher.normalizes and not normalize else finished
            emit = partial(finisher.emit, conversion)
            fields[name] = gathered(rows, stream, tensor.shape, conversion.target, allocate, emit)
            if windows.masked:
                fields[finisher.mask] = allocate(steps.shape, torch.bool)
                fields[finisher.mask].numpy()[...] = True if real is None else real
            if tensor.observed:
                emit = partial(finisher.emit, flags)
                fields[finisher.observed] = gathered(
                    rows, OBSERVED.format(stream), tensor.shape, "bool", allocate, emit
                )
            if conversion is finished and fields[name].is_floating_point():
                finisher.fill(fields)
        return fields | listed

    def _choose(self, samples: np.ndarray, draws: np.ndarray | None, allocate: Allocate) -> Fields:
        if self._lines is None:
            return self._listed.fields(Selection(self._listed.table, samples[:, None]), allocate)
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
