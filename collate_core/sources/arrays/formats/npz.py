"""NumPy's .npz files: zip archives of .npy files, compressed or not."""

import math
import os
import struct
import threading
import zipfile
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np
from zlib_ng import zlib_ng

from collate_core.sources.arrays.formats.npy import read_header
from collate_core.sources.arrays.stored import Archive, Box, Chunked, Entry, LazyArchive, Raw, Stored
from collate_core.system import pulse

_CHUNK_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field, which follow it
_IDLE_STREAMS = 8


class _Member:
    """Reads a member through zipfile, which checks its CRC on reaching the end."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, array: Stored, raw: Raw) -> None:
        self._archive, self._info, self._raw = archive, info, raw
        self._axis = 0 if raw.order == "C" else len(array.shape) - 1  # the one that varies slowest
        self._row_bytes = array.nbytes // array.shape[self._axis] if array.shape else array.nbytes
        rows = math.ceil(_CHUNK_BYTES / self._row_bytes)
        self.chunks = tuple(rows if axis == self._axis else size for axis, size in enumerate(array.shape))
        # Going back means inflating from the start, so each reader's stream waits here for whoever reads on.
        self._idle: list[IO[bytes]] = []
        self._lock = threading.Lock()

    def _stream_at(self, offset: int) -> IO[bytes]:
        with self._lock:
            before = [stream for stream in self._idle if stream.tell() <= offset]
            stream = max(before, key=lambda stream: stream.tell()) if before else self._archive.open(self._info)
            self._idle = [other for other in self._idle if other is not stream][-_IDLE_STREAMS:]
        while stream.tell() < offset and stream.read(min(offset - stream.tell(), _PIECE_BYTES)):
            pulse.beat()
        return stream

    def read_into(self, box: Box, out: np.ndarray) -> None:
        stream = self._stream_at(self._raw.offset + (box[self._axis].start * self._row_bytes if box else 0))
        room = out.reshape(-1, order=self._raw.order).view(np.uint8).data
        for start in range(0, len(room), _PIECE_BYTES):
            piece = room[start : start + _PIECE_BYTES]
            piece[:] = stream.read(len(piece))
            pulse.beat()
        if stream.tell() < self._info.file_size:
            with self._lock:
                self._idle.append(stream)


def _data_offset(path: str, info: zipfile.ZipInfo) -> int:
    with open(path, "rb") as file:
        lengths = _LOCAL_HEADER.unpack(os.pread(file.fileno(), _LOCAL_HEADER.size, info.header_offset))
    return info.header_offset + _LOCAL_HEADER.size + sum(lengths)


def _check(path: str, info: zipfile.ZipInfo) -> None:
    crc = 0
    with open(path, "rb", buffering=0) as file:
        end = file.seek(_data_offset(path, info)) + info.file_size
        while piece := file.read(min(_PIECE_BYTES, end - file.tell())):
            crc = zlib_ng.crc32(piece, crc)
    if crc != info.CRC:
        raise ValueError(f"{info.filename} fails its checksum")


def open_archive(path: str) -> Archive:
    archive = zipfile.ZipFile(path)
    members = {
        info.filename.removesuffix(".npy"): info for info in archive.infolist() if info.filename.endswith(".npy")
    }

    def entry(key: str) -> Entry:
        info = members[key]
        with archive.open(info) as file:
            array, raw = read_header(file, path, info.file_size)
        if not array.nbytes:
            return array
        if info.compress_type == zipfile.ZIP_STORED and array.nbytes > _CHUNK_BYTES:
            return replace(
                array, data=Raw(_data_offset(path, info) + raw.offset, raw.order), check=partial(_check, path, info)
            )
        member = _Member(archive, info, array, raw)
        deflated = info.compress_type != zipfile.ZIP_STORED
        return replace(array, data=Chunked(member.chunks, member.read_into, raw.order, True, deflated))

    return LazyArchive(lambda: list(members), entry)
