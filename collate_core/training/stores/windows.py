"""The windows store: a row is a whole sample."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch

from collate_core.engines.cpu.values import copy_from
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import Manifest
from collate_core.training.asked import Asked
from collate_core.training.finishing import Finisher
from collate_core.training.gathering import Allocate, Fields, column, gathered
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection


class WindowsReader:
    def __init__(self, packs: Packs, asked: Asked) -> None:
        others = [f"{name}=" for name in ("window", "dilation", "stride", "crop") if getattr(asked, name)]
        for typed in [f"windows={asked.windows!r}"] * (asked.windows != "stored") + others:
            raise UsageError(
                f"{typed} needs every step, but {packs.name} holds finished windows",
                "pack it with --store frames or --store video",
            )
        for pack, manifest in enumerate(packs.manifests):
            if not packs.share_windows(pack, manifest.windows, packs.manifests[0].windows, False):
                raise packs.mismatch(pack, "windows", "pack them with the same flags")
        self._packs, self._table, self.own_sizes = packs, packs.listed(range(len(packs.manifests))), list[str]()
        shapes: dict[tuple, tuple[int, Manifest]] = {}
        kinds = []
        for manifest in packs.manifests:
            buckets = manifest.by_bucket()
            own = [shapes.setdefault(tuple(sorted(b.tensors.items())), (len(shapes), b))[0] for b in buckets]
            kinds += [own[shard.bucket] for shard in manifest.shards]
        self._shapes, self._kinds = [shape for _, shape in shapes.values()], np.array(kinds)[self._table.numbers]
        self.runs = [range(a, b) for a, b in pairwise(self._table.bounds.tolist()) if a < b]

    def kinds(self, samples: np.ndarray) -> np.ndarray:
        """A number for each sample's shape."""
        return self._kinds[self._table.part_of(samples)]

    def shape(self, kind: int) -> Manifest:
        """The pack as it would be if every sample were of this kind."""
        return self._shapes[kind]

    def gather(
        self,
        samples: np.ndarray,
        draws: np.ndarray | None,
        finishers: Iterable[Finisher],
        normalize: bool,
        allocate: Allocate,
    ) -> Fields:
        """Samples of one kind. Without `normalize`, the tensors that the reader normalizes are left raw."""
        rows = Selection(self._table, samples[:, None])
        shape, fields = self.shape(self.kinds(samples[:1])[0]), {}
        for name in shape.encoded:
            fields[name] = gathered(rows, name, shape.tensors[name].shape, shape.tensors[name].dtype, allocate)
        for finisher in finishers:
            name, tensor, now = finisher.name, shape.tensors[finisher.name], finisher.normalizes and normalize
            dtype = finisher.stream.dtype if finisher.normalizes and not now else tensor.dtype
            fields[name] = gathered(
                rows, name, tensor.shape, dtype, allocate, finisher.emit_samples if now else copy_from
            )
            if shape.windows.masked:
                length = shape.windows.takes[name].length
                fields[finisher.mask] = gathered(rows, finisher.mask, (length,), "bool", allocate)
            if tensor.observed:
                fields[finisher.observed] = gathered(rows, finisher.observed, tensor.shape, "bool", allocate)
            if now:
                finisher.fill(fields)
        return fields | self._listed(rows, shape.label)

    def _listed(self, rows: Selection, label: str | None) -> Fields:
        dtypes, packs = {"sequence": "int64", "start": "int64", "label": label}, self._packs
        columns = {name: column(rows, name, dtype) for name, dtype in dtypes.items() if dtype}
        if len(packs.manifests) > 1:
            owners = packs.shard_bounds.searchsorted(rows.numbers[:, 0], "right") - 1
            columns["sequence"] += packs.sequence_bounds[owners]
            for pack in set(owners.tolist()) if label else ():
                columns["label"][owners == pack] = packs.labels(pack, columns["label"][owners == pack])
        return {name: torch.from_numpy(values) for name, values in columns.items()}
