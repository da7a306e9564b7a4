"""The samples of a split as its shards list them, and how rows get from there into a tensor."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from collate_core.engines.cpu.values import copy_from
from collate_core.spec.manifest import Manifest
from collate_core.training.memory import as_array
from collate_core.training.shards import Selection, Shards, Table

Fields = dict[str, torch.Tensor]
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
Emit = Callable[[np.ndarray, np.ndarray], object]  # writes what it makes of the rows at some addresses


def gathered(
    rows: Selection, name: str, shape: Sequence[int], dtype: str, allocate: Allocate, emit: Emit = copy_from
) -> torch.Tensor:
    out = allocate((len(rows), *shape), getattr(torch, dtype))
    emit(rows.addresses(name), as_array(out))
    return out


class Listed:
    """A table with the `sequence`, `start` and `label` of each sample."""

    def __init__(self, shards: Shards, manifest: Manifest, split: str) -> None:
        self.table = Table(shards, {n: shard.samples for n, shard in enumerate(shards.entries) if shard.split == split})
        self._columns = {"sequence": "int64", "start": "int64"} | ({"label": manifest.label} if manifest.label else {})

    def __len__(self) -> int:
        return int(self.table.bounds[-1])

    def fields(self, rows: Selection, allocate: Allocate) -> Fields:
        return {name: gathered(rows, name, (), dtype, allocate) for name, dtype in self._columns.items()}
