"""NumPy's .npy files."""

import os
from typing import IO

from numpy.lib import format as npy_format

from collate_core.sources.arrays.stored import LONE, Archive, Raw, Stored
from collate_core.sources.damage import cut_short
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

_FIRST_VERSION = npy_format.magic(1, 0)
_USUAL_HEADER = 256


def fingerprint(path: str) -> tuple[bytes, int] | None:
    """The header and the size of a file, which are all that describe it; None if the header is unusual."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        head, size = os.read(descriptor, _USUAL_HEADER), os.lseek(descriptor, 0, os.SEEK_END)
    finally:
        os.close(descriptor)
    end = 10 + int.from_bytes(head[8:10], "little")
    return (head[:end], size) if head.startswith(_FIRST_VERSION) and end <= len(head) else None


def read_header(file: IO[bytes], path: str, size: int) -> tuple[Stored, Raw]:
    """For a stream of `size` bytes. The offset counts from its start."""
    major, _ = npy_format.read_magic(file)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if any(side < 0 for side in shape):
        raise ValueError(f"its shape is {shape}")
    raw = Raw(file.tell(), "F" if fortran else "C")
    array = Stored(shape, dtype, raw)
    if not dtype.hasobject and size < raw.offset + array.nbytes:
        raise cut_short(path, size, raw.offset + array.nbytes)
    return array, raw


def open_archive(path: str) -> Archive:
    with open(path, "rb") as file:
        array, raw = read_header(file, path, os.fstat(file.fileno()).st_size)
        file.seek(raw.offset + array.nbytes)
        if file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            raise DataError(
                f"{shown(path)} holds several arrays, saved one after another",
                "join them into one array, or give each its own file",
            )
    return {LONE: array}
