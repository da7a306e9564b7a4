"""How rows get from the shards into a tensor."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from collate_core.engines.cpu.values import copy_from
from collate_core.training.memory import as_array
from collate_core.training.shards import Selection

Fields = dict[str, torch.Tensor]
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
Emit = Callable[[np.ndarray, np.ndarray], object]  # writes what it makes of the rows at some addresses


def gathered(
    rows: Selection, name: str, shape: Sequence[int], dtype: str, allocate: Allocate, emit: Emit = copy_from
) -> torch.Tensor:
    out = allocate((len(rows), *shape), getattr(torch, dtype))
    emit(rows.addresses(name), as_array(out))
    return out


def column(rows: Selection, name: str, dtype: str = "int64") -> np.ndarray:
    """A sample's `sequence`, `start` or `label`, as its own pack lists it."""
    copy_from(rows.addresses(name), values := np.empty(len(rows), dtype))
    return values
