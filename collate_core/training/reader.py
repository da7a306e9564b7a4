"""From sample numbers to a finished batch: gather, transform, normalize."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import Manifest
from collate_core.training.asked import Asked, Transform
from collate_core.training.batch import Batch
from collate_core.training.finishing import Finisher
from collate_core.training.gathering import Allocate
from collate_core.training.memory import new_tensor
from collate_core.training.packs import Packs
from collate_core.training.stack import stack
from collate_core.training.stores import READERS


class Reader:
    """One split of one or several packs. Any number of threads may read at once."""

    def __init__(self, packs: Packs, asked: Asked) -> None:
        self.store, self._packs, self._columns = READERS[packs.manifests[0].store](packs, asked), packs, asked.columns
        self.random, self._transform, self._normalize = asked.random, asked.transform, asked.normalize
        self.renders = bool(asked.crop or packs.manifests[0].video)
        # Finishing goes by the shapes that it is given, so those of any one sample serve for all.
        shape, self.count = self.shape_of(0), sum(map(len, self.store.runs))
        self.finishers = {name: Finisher(shape, name, packs) for name in shape.tensors if not shape.encoded}
        for name, finisher in self.finishers.items():
            if not asked.normalize and finisher.terms and not finisher.normalizes:
                raise UsageError(
                    f"normalize=False needs raw values, but {packs.name} holds {name} already normalized",
                    "undo it with data.denormalize, or pack the original files with --dtype source or --store frames",
                )
        self._pending = [finisher for finisher in self.finishers.values() if asked.normalize and finisher.normalizes]
        packs.check_columns(asked.columns)
        added = ["box"] * bool(asked.crop) + ["view"] * asked.has_views + list(asked.columns)
        taken = ["sequence", "start", "label", *shape.tensors]
        taken += [flag for finisher in self.finishers.values() for flag in (finisher.mask, finisher.observed)]
        for name in (name for at, name in enumerate(added) if name in taken + added[:at]):
            raise UsageError(
                f"a sample would have two fields named {name!r}", "leave one out, or pack it by another name"
            )

    def shape_of(self, sample: int) -> Manifest:
        return self.store.shape(int(self.store.kinds(np.array([sample]))[0]))

    @cached_property
    def buckets(self) -> list[list[range]]:
        """The samples of each shape. A transform may give pictures of their own sizes one size."""
        if self.store.own_sizes and not self._transform:
            raise UsageError(
                f"the sizes of {self.store.own_sizes[0]} differ in {self._packs.name}, so batches need a crop",
                "open it with crop=Crop.random(224) or crop=Crop.center(224)",
            )
        runs, buckets = self.store.runs, defaultdict[int, list[range]](list)
        for run, kind in zip(runs, self.store.kinds(np.array([run.start for run in runs])).tolist(), strict=True):
            own = buckets[self.store.shape(kind).windows.span if self.store.own_sizes else kind]
            own.append(range(own.pop().start, run.stop) if own and own[-1].stop == run.start else run)
        return list(buckets.values())

    def batch(self, samples: np.ndarray, draws: np.ndarray | None, raw_into: Allocate | None = None) -> Batch:
        """Of samples of one bucket. With `raw_into`, which gives it its memory, it still needs `finish`."""
        if self._transform is not None:
            batch = stack(self._transformed(self._transform, samples, draws))
            return batch if raw_into else self.finish(batch)
        batch = self._gather(samples, draws, self._normalize and not raw_into, raw_into or new_tensor)
        if self._columns:
            batch.update(stack(map(self._columns_of, batch["sequence"].tolist())))
        return batch

    def _gather(self, samples: np.ndarray, draws: np.ndarray | None, normalize: bool, allocate: Allocate) -> Batch:
        later = normalize and any(finisher.by_sequence for finisher in self._pending)
        fields = self.store.gather(samples, draws, self.finishers.values(), normalize and not later, allocate)
        return self.finish(Batch(fields)) if later else Batch(fields)

    def _separate(self, samples: np.ndarray, draws: np.ndarray | None, normalize: bool) -> list[dict[str, Any]]:
        """Samples of any shapes."""
        kinds, found = self.store.kinds(samples), dict[int, dict[str, Any]]()
        for kind in set(kinds.tolist()):
            mine = np.flatnonzero(kinds == kind)
            fields = self._gather(samples[mine], None if draws is None else draws[mine], normalize, new_tensor)
            found.update(zip(mine.tolist(), _rows(fields), strict=True))
        for sample in found.values() if self._columns else ():
            sample.update(self._columns_of(int(sample["sequence"])))
        return [found[place] for place in range(len(samples))]

    def _columns_of(self, line: int) -> dict[str, Any]:
        record = self._packs.sequence(line)
        return {name: record.get(name) for name in self._columns}

    def finish(self, batch: Batch) -> Batch:
        for finisher in self._pending:
            if finisher.name in batch:
                finisher.finish(batch)
        return batch

    def samples(self, samples: np.ndarray, draws: np.ndarray | None) -> list[dict[str, Any]]:
        if self._transform is None:
            return self._separate(samples, draws, self._normalize)
        # One at a time, since a transform may give each sample a shape of its own.
        transformed = self._transformed(self._transform, samples, draws)
        for sample in transformed:
            for finisher in self._pending:
                if finisher.name in sample:
                    alone = {name: sample[name][None] for name in sample.keys() & {finisher.name, *finisher.companions}}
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
        for sample in self._separate(samples, draws, False):
            try:
                returned = transform(dict(sample))
            except StopIteration as stop:  # any loop above would take it for the end of the epoch
                raise RuntimeError("the transform raised StopIteration") from stop
            if not isinstance(returned, Mapping):
                raise UsageError(f"the transform returned {type(returned).__name__}", "return the sample, as a dict")
            result = dict(returned)
            for finisher in self._pending:
                if finisher.name in result:
                    for name in filter(sample.__contains__, finisher.companions):
                        result.setdefault(name, sample[name])
                    finisher.check_transformed(result)
            results.append(result)
        return results


def _rows(fields: Mapping[str, torch.Tensor]) -> list[dict[str, Any]]:
    return [dict(zip(fields, row, strict=True)) for row in zip(*map(torch.unbind, fields.values()), strict=True)]
