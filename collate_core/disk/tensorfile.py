"""The safetensors layout. It is written here because the library cannot stream, and is not repeatable."""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from collate_core.disk.checksums import checksum_of, crc32, share_of, spelled
from collate_core.spec.dtypes import SAFETENSORS_CODES, SAFETENSORS_DTYPES, bits_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import Shard
from collate_core.spec.sequences import shown
from collate_core.system.descriptors import as_bytes

_WORTH_ALIGNING = 1 << 20
_ALIGNMENT = 4096  # not this machine's page size, so that every machine writes the same bytes
REPACK_HINT = "copy the file again, or delete it and rerun the command that made the pack"

Shapes = dict[str, tuple[str, tuple[int, ...]]]  # each tensor's dtype and shape


class Placed(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file

    @property
    def row_bytes(self) -> int:
        return byte_count(self.dtype, self.shape[1:])


def byte_count(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * bits_dtype(dtype).itemsize


class TensorFile:
    """Where everything goes in a file of these tensors, known before any of it is written."""

    def __init__(self, shapes: Shapes, metadata: dict[str, str] | None = None) -> None:
        self._metadata = metadata or {}
        self._entries: dict[str, dict] = {}
        sizes, starts, position = {name: byte_count(*shapes[name]) for name in shapes}, {}, 0
        # Widest elements first: the format allows no gaps, and this keeps every tensor aligned to its own type.
        for name in sorted(shapes, key=lambda name: -bits_dtype(shapes[name][0]).itemsize):
            starts[name], position = position, position + sizes[name]
            code, shape = SAFETENSORS_CODES[shapes[name][0]], shapes[name][1]
            self._entries[name] = {"dtype": code, "shape": shape, "data_offsets": [starts[name], position]}
        self.data_start = -(-(8 + len(self._json(0))) // 8) * 8
        largest = max(sizes, key=sizes.__getitem__)
        if sizes[largest] >= _WORTH_ALIGNING:
            # Spaces after the header put the largest tensor on a page boundary, for direct writes.
            self.data_start += -(self.data_start + starts[largest]) % _ALIGNMENT // 8 * 8
        self.size = self.data_start + position
        self.tensors = {name: Placed(*shapes[name], self.data_start + starts[name]) for name in shapes}

    def _json(self, data_crc: int) -> bytes:
        metadata = {"format": "pt", "data_checksum": spelled(data_crc), **self._metadata}
        return msgspec.json.encode({"__metadata__": metadata, **self._entries})

    def header(self, data_crc: int) -> bytes:
        return (self.data_start - 8).to_bytes(8, "little") + self._json(data_crc).ljust(self.data_start - 8)

    def checksums(self, header: bytes, data_crc: int) -> tuple[str, str]:
        """Of the whole file, and of its header."""
        return spelled(data_crc ^ share_of(header, self.size - len(header))), checksum_of(header)


def header_allowance(row_shapes: Shapes, budget: int) -> int:
    """The most header that a file of up to `budget` bytes can need, given one row of each tensor."""
    roomy = TensorFile({name: (dtype, (budget, *shape)) for name, (dtype, shape) in row_shapes.items()})
    return len(roomy._json(0)) + 16 + (_ALIGNMENT if budget >= _WORTH_ALIGNING else 0)


def whole_file(arrays: dict[str, np.ndarray]) -> Iterator[bytes | np.ndarray]:
    """The pieces of a file that holds these arrays."""
    layout, crc = TensorFile({name: (array.dtype.name, array.shape) for name, array in arrays.items()}), 0
    pieces = [as_bytes(arrays[name]) for name in sorted(arrays, key=lambda name: layout.tensors[name].offset)]
    for piece in pieces:
        crc = crc32(piece, crc)
    yield layout.header(crc)
    yield from pieces


def open_shard(folder: str, shard: Shard) -> tuple[int, dict[str, Placed]]:
    """A descriptor, for the caller to close, and the tensors of a shard that is there, whole, and this pack's own."""
    path = os.path.join(folder, shard.file)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        raise CollateError(f"{shown(path)} is missing", REPACK_HINT) from None
    try:
        size = os.fstat(descriptor).st_size
        if size != shard.bytes:
            raise CollateError(f"{shown(path)} has {size:,} bytes, but the manifest says {shard.bytes:,}", REPACK_HINT)
        start = 8 + int.from_bytes(os.pread(descriptor, 8, 0), "little")
        header = os.pread(descriptor, min(start, size, 1 << 24), 0)
        if checksum_of(header) != shard.header_checksum:
            raise CollateError(f"{shown(path)} is damaged, or belongs to another pack", REPACK_HINT)
    except BaseException:
        os.close(descriptor)
        raise
    entries = msgspec.json.decode(header[8:])
    del entries["__metadata__"]
    return descriptor, {
        name: Placed(SAFETENSORS_DTYPES[entry["dtype"]], tuple(entry["shape"]), start + entry["data_offsets"][0])
        for name, entry in entries.items()
    }
