"""A pack's files: shards mapped on demand, and their rows as one table."""

import math
import mmap
import os
import resource
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from collate_core.spec.conversion import PADDING
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import Manifest, Shard
from collate_core.spec.sequences import shown
from collate_core.store.checksums import checksum_of
from collate_core.store.tensorfile import REPACK_HINT, open_shard
from collate_core.training.memory import new_array

_MOST_MAPS = 1024
_WORTH_A_CALL = 1 << 16  # bytes from which a call for each sample costs less than a second copy
_STRADDLES = -1  # in place of a shard, for a sample whose steps lie in several

Mapper = Callable[[int], dict[str, np.ndarray]]  # a shard's tensors, by its number in the manifest
Emit = Callable[[np.ndarray, np.ndarray, np.ndarray], object]  # writes what it makes of rows[index] to out


def read_side_file(folder: str, manifest: Manifest, name: str) -> bytes | None:
    """The checked bytes of one of the pack's other files, if it has that one."""
    entry = next((file for file in manifest.files if file.file == name), None)
    if entry is None:
        return None
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        raise CollateError(f"{shown(path)} is missing", REPACK_HINT)
    with open(path, "rb") as file:
        data = file.read(entry.bytes + 1)
    if checksum_of(data) != entry.checksum:
        raise CollateError(f"{shown(path)} is damaged, or belongs to another pack", REPACK_HINT)
    return data


def require_present(folder: str, shard: Shard) -> None:
    """A missing or cut shard should stop training before it starts. Only such a shard is opened, to say why."""
    path = os.path.join(folder, shard.file)
    if not os.path.isfile(path) or os.path.getsize(path) != shard.bytes:
        os.close(open_shard(folder, shard)[0])


def shard_mapper(folder: str, shards: list[Shard]) -> Mapper:
    """Each map holds a descriptor, so only the most recently used stay open. One closes with its last array."""
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = _MOST_MAPS if allowed == resource.RLIM_INFINITY else min(_MOST_MAPS, max(1, allowed // 8))
    return lru_cache(most)(partial(_map, folder, shards))


def _map(folder: str, shards: list[Shard], number: int) -> dict[str, np.ndarray]:
    descriptor, tensors = open_shard(folder, shards[number])
    try:
        mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(descriptor)
    return {
        name: np.frombuffer(mapped, numpy_dtype(dtype), math.prod(shape), offset).reshape(shape)
        for name, (dtype, shape, offset) in tensors.items()
    }


def copy_rows(rows: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    # Checking the index, as the default mode does, makes NumPy copy twice.
    rows.take(index, 0, out.reshape(*index.shape, *rows.shape[1:]), "clip")


class Table:
    """The rows of several shards, one after another."""

    def __init__(self, mapper: Mapper, counts: dict[int, int]) -> None:
        """`counts` has the rows in each of these shards, by its number."""
        self._mapper, self._numbers = mapper, list(counts)
        self.bounds = np.cumsum([0, *counts.values()])

    def parts_holding(self, rows: ArrayLike) -> np.ndarray:
        return self.bounds.searchsorted(rows, "right") - 1

    def part(self, position: int, name: str) -> np.ndarray:
        """One tensor of the table's shard at this position."""
        return self._mapper(self._numbers[position])[name]

    def copied(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Rows that lie in a few shards."""
        parts = self.parts_holding(rows)
        model = self.part(parts[0], name)
        together = new_array((len(rows), *model.shape[1:]), model.dtype)
        for part in np.unique(parts).tolist():
            together[parts == part] = self.part(part, name)[rows[parts == part] - self.bounds[part]]
        return together


class Selection:
    """Some rows of a table. Where they are is worked out once, for all the tensors that are read there."""

    def __init__(self, table: Table, index: np.ndarray) -> None:
        """`index` is (samples, rows a sample), and may hold PADDING."""
        self._table, self._index = table, index
        # Padding stands in for a row of its own sample, so that it points to no other shard.
        rows, lowest = index, index.min()
        if padded := lowest == PADDING:
            rows = np.where(index == PADDING, index.max(1, initial=0, keepdims=True), index)
            lowest = rows.min()
        first, last = table.parts_holding([lowest, rows.max()]).tolist()
        self._rows, self._whole = rows, first if first == last else None
        if first == last:
            self._local = index - table.bounds[first] if table.bounds[first] else index
        else:
            firsts, lasts = table.parts_holding(rows.min(1)), table.parts_holding(rows.max(1))
            self._parts = np.where(firsts == lasts, firsts, _STRADDLES)
            self._local = index - table.bounds[firsts, None]
            self._order, self._runs = _by_shard(self._parts)
        if padded:
            self._local = np.where(index == PADDING, PADDING, self._local)

    def __len__(self) -> int:
        return len(self._index)

    def read(self, name: str, out: np.ndarray, emit: Emit = copy_rows) -> None:
        if self._whole is not None:
            emit(self._table.part(self._whole, name), self._local, out)
        elif out[0].nbytes >= _WORTH_A_CALL:
            for sample in range(len(out)):
                self._read_one(name, sample, out[sample : sample + 1], emit)
        else:
            order, staged = self._order, new_array(out.shape, out.dtype)
            local = self._local[order]
            for part, run in self._runs:
                if part != _STRADDLES:
                    emit(self._table.part(part, name), local[run], staged[run])
                    continue
                for place in range(run.start, run.stop):
                    self._read_one(name, order[place], staged[place : place + 1], emit)
            out[order] = staged

    def _read_one(self, name: str, sample: int, out: np.ndarray, emit: Emit) -> None:
        part, local = self._parts[sample], self._local[sample : sample + 1]
        if part != _STRADDLES:
            emit(self._table.part(part, name), local, out)
            return
        in_order = np.where(local == PADDING, PADDING, np.arange(local.size))
        emit(self._table.copied(name, self._rows[sample]), in_order, out)


def _by_shard(parts: np.ndarray) -> tuple[np.ndarray, list[tuple[int, slice]]]:
    """The samples in order of shard, and each shard's stretch of them."""
    order = parts.argsort()
    ordered = parts[order]
    bounds = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(order)]
    return order, [(int(ordered[start]), slice(start, stop)) for start, stop in pairwise(bounds)]
