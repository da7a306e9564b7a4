"""The samples of a split as its shards list them, and how rows get from there into a tensor."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from collate_core.engines.cpu.values import copy_from
from collate_core.training.memory import as_array
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection, Table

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
    """A table with the `sequence`, `start` and `label` of each sample of some packs."""

    def __init__(self, packs: Packs, chosen: Iterable[int]) -> None:
        numbers, self._packs = [number for pack in chosen for number in packs.shards_of(pack)], packs
        self.table = Table(packs.shards, {number: packs.shards.entries[number].samples for number in numbers})
        label = packs.manifests[0].label
        self._columns = {"sequence": "int64", "start": "int64"} | ({"label": label} if label else {})

    def __len__(self) -> int:
        return int(self.table.bounds[-1])

    def column(self, rows: Selection, name: str) -> np.ndarray:
        """As each sample's own pack has it."""
        copy_from(rows.addresses(name), values := np.empty(len(rows), self._columns[name]))
        return values

    def fields(self, rows: Selection) -> Fields:
        columns, packs = {name: self.column(rows, name) for name in self._columns}, self._packs
        if len(packs.manifests) > 1:
            owners = packs.shard_bounds.searchsorted(rows.numbers[:, 0], "right") - 1
            columns["sequence"] += packs.sequence_bounds[owners]
            for pack in set(owners.tolist()) - {0} if "label" in columns else ():
                columns["label"][owners == pack] = packs.labels(pack, columns["label"][owners == pack])
        return {name: torch.from_numpy(values) for name, values in columns.items()}
