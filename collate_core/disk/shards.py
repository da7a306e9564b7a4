"""A row of files that together hold tensors of numbered rows, while they are being written."""

import ctypes
import errno
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from collate_core.disk.checksums import share_of
from collate_core.disk.files import has_size, opened, remove
from collate_core.disk.tensorfile import Shapes, TensorFile, byte_count
from collate_core.system.descriptors import as_bytes, read_exactly, write_exactly

_fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate64", None)


@dataclass(frozen=True, eq=False)
class RowShapes:
    """One row of each tensor of a shard."""

    data: Shapes  # those that workers fill
    index: Shapes  # those that follow from the plan
    metadata: dict[str, str] | None = None

    @property
    def data_bytes(self) -> int:
        return sum(byte_count(*row) for row in self.data.values())

    @property
    def index_bytes(self) -> int:
        return sum(byte_count(*row) for row in self.index.values())


@dataclass
class ShardFiles:
    folder: str
    names: list[str]
    row_bounds: list[int]  # file i holds the data rows row_bounds[i] to row_bounds[i + 1]
    sample_counts: list[int]
    shapes: list[RowShapes]
    _layouts: dict[tuple[RowShapes, int, int], TensorFile] = field(default_factory=dict)

    def path(self, shard: int) -> str:
        return os.path.join(self.folder, self.names[shard])

    def rows(self, shard: int) -> range:
        return range(*self.row_bounds[shard : shard + 2])

    def shapes_at(self, row: int) -> RowShapes:
        return self.shapes[bisect_right(self.row_bounds, row) - 1]

    def layout(self, shard: int) -> TensorFile:
        key = shapes, *counts = self.shapes[shard], len(self.rows(shard)), self.sample_counts[shard]
        if key not in self._layouts:
            tensors = {
                name: (dtype, (count, *shape))
                for rows, count in zip((shapes.data, shapes.index), counts, strict=True)
                for name, (dtype, shape) in rows.items()
            }
            self._layouts[key] = TensorFile(tensors, shapes.metadata)
        return self._layouts[key]

    def pieces(self, tensor: str, row: int, count: int) -> Iterator[tuple[int, int, int]]:
        """The shard, offset and length of each piece of some consecutive rows."""
        stop = row + count
        while row < stop:
            shard = bisect_right(self.row_bounds, row) - 1
            placed, rows = self.layout(shard).tensors[tensor], min(stop, self.row_bounds[shard + 1]) - row
            size = placed.row_bytes
            yield shard, placed.offset + (row - self.row_bounds[shard]) * size, rows * size
            row += rows

    def exists(self, shard: int) -> bool:
        return has_size(self.path(shard), self.layout(shard).size)

    @property
    def size(self) -> int:
        return sum(self.layout(shard).size for shard in range(len(self.names)))

    def space_needed(self, shards: range) -> int:
        return sum(self.layout(shard).size for shard in shards if not self.exists(shard))

    def create(self, shard: int) -> None:
        """A new file with its space reserved, so that a full disk shows now and workers can write at once."""
        size = self.layout(shard).size
        # Never the old file: a worker of an earlier attempt, on another host, may still have it open.
        remove(self.path(shard))
        with opened(self.path(shard), os.O_WRONLY | os.O_CREAT) as descriptor:
            # Not posix_fallocate: where the file system cannot reserve, that writes to every block.
            failed = _fallocate and _fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))
            if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(code, os.strerror(code))
            os.ftruncate(descriptor, size)

    def read(self, tensor: str, row: int, out: np.ndarray) -> None:
        view = as_bytes(out)
        for shard, offset, size in self.pieces(tensor, row, len(out)):
            with opened(self.path(shard), os.O_RDONLY) as descriptor:
                read_exactly(descriptor, view[:size], offset)
            view = view[size:]

    def seal(self, shard: int, crc: int, index: Iterable[tuple[int, dict[str, np.ndarray]]]) -> tuple[str, str]:
        """Add the index tensors, given in blocks from a row on, and the header; return both checksums.

        `crc` is the data tensors' share of the checksum.
        """
        layout = self.layout(shard)
        with opened(self.path(shard), os.O_WRONLY) as descriptor:
            for row, block in index:
                for name, values in block.items():
                    offset, piece = layout.tensors[name].offset + row * layout.tensors[name].row_bytes, as_bytes(values)
                    write_exactly(descriptor, piece, offset)
                    crc ^= share_of(piece, layout.size - offset - len(piece))
            header = layout.header(crc)
            write_exactly(descriptor, np.frombuffer(header, np.uint8), 0)
        return layout.checksums(header, crc)
