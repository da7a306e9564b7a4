"""A pack's files: shards mapped on demand, and their rows as one table."""

import ctypes
import mmap
import os
import threading
import weakref
from collections import defaultdict

import numpy as np

from collate_core.disk.tensorfile import open_shard
from collate_core.spec.conversion import PADDING
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import Shard
from collate_core.spec.sequences import shown

_MOST_MAPS = 1 << 14  # Linux allows a process four times as many
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_libc.mmap.restype, _libc.munmap.argtypes = ctypes.c_ssize_t, (ctypes.c_void_p, ctypes.c_size_t)
_mapping = threading.Lock()
# A DataLoader may fork while another thread maps.
os.register_at_fork(before=_mapping.acquire, after_in_parent=_mapping.release, after_in_child=_mapping.release)


class _Maps:
    """Shards that stay mapped for as long as this is held. Python's `mmap` would hold a descriptor for each."""

    def __init__(self, count: int) -> None:
        self.addresses: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, np.int64))  # by tensor and shard
        self.row_bytes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, np.int64))
        self.rows: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, np.int64))
        self.mapped, self.regions = np.zeros(count, bool), list[tuple[int, int]]()
        weakref.finalize(self, _unmap, self.regions).atexit = False

    def add(self, number: int, folder: str, shard: Shard) -> None:
        descriptor, tensors = open_shard(folder, shard)
        address = _libc.mmap(None, shard.bytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        code = ctypes.get_errno()
        os.close(descriptor)
        if address == -1:
            raise OSError(code, os.strerror(code), os.path.join(folder, shard.file))
        self.regions.append((address, shard.bytes))
        for name, tensor in tensors.items():
            self.addresses[name][number], self.row_bytes[name][number] = address + tensor.offset, tensor.row_bytes
            self.rows[name][number] = tensor.shape[0]
        self.mapped[number] = True


def _unmap(regions: list[tuple[int, int]]) -> None:
    for address, size in regions:
        _libc.munmap(address, size)


class Shards:
    """Maps shards on first use. Any number of threads may ask at once."""

    def __init__(self, shards: list[tuple[str, Shard]]) -> None:
        """Each comes with its folder."""
        self.folders, self.entries = [folder for folder, _ in shards], [shard for _, shard in shards]
        self._maps = _Maps(len(shards))

    def name(self, number: int) -> str:
        return shown(os.path.join(self.folders[number], self.entries[number].file))

    def holding(self, numbers: np.ndarray) -> _Maps:
        maps = self._maps
        if not maps.mapped[numbers].all():
            if len(maps.regions) > _MOST_MAPS:
                maps = self._maps = _Maps(len(self.entries))
            with _mapping:
                for number in np.unique(numbers[~maps.mapped[numbers]]).tolist():
                    maps.add(number, self.folders[number], self.entries[number])
        return maps


class Table:
    """The rows of several shards, one after another."""

    def __init__(self, shards: Shards, counts: dict[int, int]) -> None:
        """`counts` has the rows in each of these shards, by its number."""
        self.shards, self.numbers, self.bounds = shards, np.array(list(counts)), np.cumsum([0, *counts.values()])

    def part_of(self, rows: np.ndarray) -> np.ndarray:
        """Each row's shard, as a position in `numbers`."""
        return self.bounds[1:].searchsorted(rows, "right")


class Selection:
    """Some rows of a table. Where they are is worked out once, for all the tensors that are read there."""

    def __init__(self, table: Table, index: np.ndarray, padded: np.ndarray | None = None) -> None:
        """`index` is (samples, rows a sample). Where it is `padded`, it repeats a row that is not."""
        lowest, highest = index.min(), index.max()
        if lowest < 0 or highest >= table.bounds[-1]:
            raise CollateError(f"{shown(table.shards.folders[0])} names steps that it does not hold", "verify it")
        # One look-up for all rows if they share a shard, or else one for each sample, or else one for each row.
        parts = table.part_of(lowest)
        if highest >= table.bounds[parts + 1]:
            parts = table.part_of(index[:, :1])
            if index.shape[1] > 1 and ((index < table.bounds[parts]) | (index >= table.bounds[parts + 1])).any():
                parts = table.part_of(index)
        self._numbers, self._rows, self._padded = table.numbers[parts], index - table.bounds[parts], padded
        self._maps = table.shards.holding(self._numbers.reshape(-1))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def numbers(self) -> np.ndarray:
        """The shard of each row."""
        return np.full(self._rows.shape, self._numbers)

    def extent(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The address and the rows of all of a tensor, in each row's shard."""
        return self._maps.addresses[name][self._numbers], self._maps.rows[name][self._numbers]

    def addresses(self, name: str) -> np.ndarray:
        """With PADDING. They are valid while this is held."""
        addresses = self._rows * self._maps.row_bytes[name][self._numbers]
        addresses += self._maps.addresses[name][self._numbers]
        return addresses if self._padded is None else np.where(self._padded, PADDING, addresses)
