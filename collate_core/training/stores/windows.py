"""The windows store: a row is a whole sample."""

import numpy as np

from collate_core.engines.cpu.values import copy_from
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import Manifest
from collate_core.spec.sequences import shown
from collate_core.training.finishing import Finisher
from collate_core.training.listed import Allocate, Fields, Listed, gathered
from collate_core.training.shards import Selection, Shards


class WindowsReader:
    def __init__(self, shards: Shards, manifest: Manifest, split: str, finishers: list[Finisher], random: bool) -> None:
        if random:
            raise UsageError(
                f"windows='random' needs every step, but {shown(shards.folder)} holds finished windows",
                "pack it with --store frames",
            )
        self._listed, self._finishers, self._masked = (
            Listed(shards, manifest, split),
            finishers,
            manifest.windows.masked,
        )

    def __len__(self) -> int:
        return len(self._listed)

    def gather(self, samples: np.ndarray, draws: np.ndarray | None, normalize: bool, allocate: Allocate) -> Fields:
        """Without `normalize`, the tensors that the reader normalizes are left raw."""
        rows, fields = Selection(self._listed.table, samples[:, None]), {}
        for finisher in self._finishers:
            name, tensor, now = finisher.name, finisher.tensor, finisher.normalizes and normalize
            dtype = finisher.stream.dtype if finisher.normalizes and not now else tensor.dtype
            fields[name] = gathered(
                rows, name, tensor.shape, dtype, allocate, finisher.emit_samples if now else copy_from
            )
            if self._masked:
                fields[finisher.mask] = gathered(rows, finisher.mask, (finisher.take.length,), "bool", allocate)
            if tensor.observed:
                fields[finisher.observed] = gathered(rows, finisher.observed, tensor.shape, "bool", allocate)
            if now:
                finisher.fill(fields)
        return fields | self._listed.fields(rows, allocate)
