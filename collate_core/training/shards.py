"""A pack's files: shards mapped on demand, and their rows as one table."""

import math
import mmap
import os
import resource
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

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
        self._bounds = np.cumsum([0, *counts.values()])

    def part_holding(self, rows: np.ndarray) -> np.ndarray:
        return self._bounds.searchsorted(rows, "right") - 1

    def part(self, position: int) -> tuple[dict[str, np.ndarray], int]:
        """The tensors of the table's shard at this position, and its first row."""
        return self._mapper(self._numbers[position]), self._bounds[position]


class Selection:
    """Some rows of a table. Where they are is worked out once, for all the tensors that are read there."""

    def __init__(self, table: Table, index: np.ndarray) -> None:
        """`index` is (samples, rows a sample), and may hold PADDING."""
        self._table, self._index = table, index
        lowest, highest = index.min(), max(index.max(), 0)
        self._padded = index == PADDING if lowest == PADDING else None
        self._rows = index if self._padded is None else np.where(self._padded, highest, index)
        self._first, self._last = table.part_holding(np.array([self._rows.min(), highest])).tolist()
        self._groups: list[tuple[int, np.ndarray]] = []

    def __len__(self) -> int:
        return len(self._index)

    def read(self, name: str, out: np.ndarray, emit: Emit = copy_rows) -> None:
        if self._first == self._last:
            tensors, base = self._table.part(self._first)
            emit(tensors[name], self._with_padding(self._rows - base), out)
        elif len(out) > 1 and out[0].nbytes >= _WORTH_A_CALL:
            for sample in range(len(out)):
                Selection(self._table, self._index[sample : sample + 1]).read(name, out[sample : sample + 1], emit)
        else:
            model = self._table.part(self._first)[0][name]
            shape = (self._rows.size, *model.shape[1:])
            together = out.reshape(shape) if emit is copy_rows else new_array(shape, model.dtype)
            for position, places in self._by_shard():
                tensors, base = self._table.part(position)
                together[places] = tensors[name].take(self._rows.take(places) - base, 0)
            if emit is not copy_rows:
                emit(together, self._with_padding(np.arange(len(together)).reshape(self._rows.shape)), out)

    def _with_padding(self, index: np.ndarray) -> np.ndarray:
        return index if self._padded is None else np.where(self._padded, PADDING, index)

    def _by_shard(self) -> list[tuple[int, np.ndarray]]:
        if not self._groups:
            positions = self._table.part_holding(self._rows.ravel())
            places = positions.argsort(kind="stable")
            runs = np.split(places, np.flatnonzero(np.diff(positions[places])) + 1)
            self._groups = [(positions[run[0]], run) for run in runs]
        return self._groups
