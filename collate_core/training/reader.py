"""From sample numbers to a finished batch: gather, transform, normalize."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import Manifest
from collate_core.spec.sequences import shown
from collate_core.training.batch import Batch
from collate_core.training.finishing import Finisher
from collate_core.training.listed import Allocate
from collate_core.training.memory import new_tensor
from collate_core.training.shards import Shards
from collate_core.training.stack import stack
from collate_core.training.stores import READERS

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


class Reader:
    """One split of a pack. Any number of threads may read at once."""

    def __init__(
        self, folder: str, manifest: Manifest, split: str, transform: Transform | None, normalize: bool, random: bool
    ) -> None:
        self.finishers = {name: Finisher(manifest, name) for name in manifest.tensors}
        self.random, self._transform, self._normalize = random, transform, normalize
        for name, finisher in self.finishers.items():
            if not normalize and finisher.terms and not finisher.normalizes:
                raise UsageError(
                    f"normalize=False needs raw values, but {shown(folder)} holds {name} already normalized",
                    "undo it with data.denormalize, or pack the original files with --dtype source or --store frames",
                )
        self.store = READERS[manifest.store](
            Shards(folder, manifest.shards), manifest, split, list(self.finishers.values()), random
        )
        self._pending = [finisher for finisher in self.finishers.values() if normalize and finisher.normalizes]

    def batch(self, samples: np.ndarray, draws: np.ndarray | None) -> Batch:
        if self._transform is None:
            return Batch(self.store.gather(samples, draws, self._normalize, new_tensor))
        return self.finish(self.raw_batch(samples, draws, new_tensor))

    def raw_batch(self, samples: np.ndarray, draws: np.ndarray | None, allocate: Allocate) -> Batch:
        """A batch that still needs `finish`."""
        if self._transform is None:
            return Batch(self.store.gather(samples, draws, False, allocate))
        return stack(self._transformed(self._transform, samples, draws))

    def finish(self, batch: Batch) -> Batch:
        for finisher in self._pending:
            if finisher.name in batch:
                finisher.finish(batch)
        return batch

    def samples(self, samples: np.ndarray, draws: np.ndarray | None) -> list[dict[str, Any]]:
        if self._transform is None:
            return _rows(self.batch(samples, draws))
        # One at a time, since a transform may give each sample a shape of its own.
        transformed = self._transformed(self._transform, samples, draws)
        for sample in transformed:
            for finisher in self._pending:
                if finisher.name in sample:
                    names = sample.keys() & {finisher.name, finisher.mask, finisher.observed}
                    alone = {name: sample[name][None] for name in names}
                    finisher.finish(alone)
                    sample[finisher.name] = alone[finisher.name][0]
        return transformed

    def trim(self, batch: Batch) -> Batch:
        """Cut the steps at the end of each tensor that are padding in every sample."""
        for finisher in self.finishers.values():
            if finisher.mask in batch:
                length = int(np.flatnonzero(batch[finisher.mask].numpy().any(0)).max(initial=0)) + 1
                time = finisher.time_axis + 1
                for name, axis in ((finisher.name, time), (finisher.observed, time), (finisher.mask, 1)):
                    if name in batch and length < batch[name].shape[axis]:
                        kept = batch[name].narrow(axis, 0, length)
                        batch[name] = new_tensor(kept.shape, kept.dtype).copy_(kept)
        return batch

    def _transformed(self, transform: Transform, samples: np.ndarray, draws: np.ndarray | None) -> list[dict[str, Any]]:
        results = []
        for sample in _rows(self.store.gather(samples, draws, False, new_tensor)):
            try:
                returned = transform(dict(sample))
            except StopIteration as stop:  # any loop above would take it for the end of the epoch
                raise RuntimeError("the transform raised StopIteration") from stop
            if not isinstance(returned, Mapping):
                raise UsageError(f"the transform returned {type(returned).__name__}", "return the sample, as a dict")
            result = dict(returned)
            for finisher in self._pending:
                if finisher.name in result:
                    # Normalizing needs these, to tell padded and missing values from data.
                    for flag in (finisher.mask, finisher.observed):
                        if flag in sample:
                            result.setdefault(flag, sample[flag])
                    finisher.check_transformed(result)
            results.append(result)
        return results


def _rows(fields: Mapping[str, torch.Tensor]) -> list[dict[str, Any]]:
    return [dict(zip(fields, row, strict=True)) for row in zip(*map(torch.unbind, fields.values()), strict=True)]
