"""Puts finished rows in their places, off the computing thread and around the page cache."""

import errno
import os
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from collate_core.disk.checksums import share_of
from collate_core.disk.shards import ShardFiles
from collate_core.disk.tensorfile import byte_count
from collate_core.spec.dtypes import bits_dtype
from collate_core.spec.runs import consecutive_runs
from collate_core.system import quotas
from collate_core.system.descriptors import write_exactly
from collate_core.system.memory import PAGE, aligned

T = TypeVar("T")
_OPEN_SHARDS = 32
_SMALLEST_DIRECT = 1 << 17  # below this, waiting for the disk costs more than a copy into the page cache
_BYTES_IN_FLIGHT = 24 << 20


def open_direct(path: str, flags: int) -> int | None:
    """A descriptor that bypasses the page cache, where the system and the file system have that."""
    try:
        return os.open(path, flags | os.O_DIRECT) if hasattr(os, "O_DIRECT") else None
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return None


_plain_bytes = partial(np.empty, dtype=np.uint8)


class RowWriter:
    def __init__(self, files: ShardFiles, allocate: Callable[[int], np.ndarray] = _plain_bytes) -> None:
        self._files, self._allocate = files, allocate
        self._thread = ThreadPoolExecutor(1)
        self._in_flight: deque[tuple[Future[None], np.ndarray]] = deque()
        self._shares: dict[int, int] = defaultdict(int)
        self._unconfirmed: list[Future[None]] = []
        # Only the writing thread touches these two.
        self._descriptors: dict[int, tuple[int, int | None]] = {}
        self._bounce = np.empty(0, np.uint8)
        self._most_open = min(_OPEN_SHARDS, max(1, quotas.descriptors() / 8))

    def write(self, tensor: str, rows: np.ndarray, make: Callable[[np.ndarray], T]) -> T:
        """Have `make` fill an array of (rows, *shape), and queue it to be written. Returns what `make` does."""
        dtype, shape = self._files.shapes_at(int(rows[0])).data[tensor]
        places = [place for a, b in consecutive_runs(rows) for place in self._files.pieces(tensor, int(rows[a]), b - a)]
        size = byte_count(dtype, (len(rows), *shape))
        buffer = self._buffer(size + PAGE)
        # A direct write needs memory and file to be aligned alike.
        data = buffer[(places[0][1] - buffer.ctypes.data) % PAGE :][:size]
        result = make(data.view(bits_dtype(dtype)).reshape(len(rows), *shape))
        pieces, start = [], 0
        for shard, offset, length in places:
            pieces.append((shard, offset, data[start : start + length]))
            self._shares[shard] ^= share_of(pieces[-1][2], self._files.layout(shard).size - offset - length)
            start += length
        self._unconfirmed.append(self._thread.submit(self._write_pieces, pieces))
        self._in_flight.append((self._unconfirmed[-1], buffer))
        return result

    def then(self, report: Callable[[dict[int, int]], T]) -> Future[T]:
        """Once all that is queued is written, report each shard's share of its checksum since the last report."""
        shares, writes = dict(self._shares), self._unconfirmed
        self._shares, self._unconfirmed = defaultdict(int), []

        def finish() -> T:
            for write in writes:
                write.result()
            # Closing is what sends a network file system the data, and its errors to us.
            while self._descriptors:
                self._close_oldest()
            return report(shares)

        return self._thread.submit(finish)

    def close(self) -> None:
        self._thread.shutdown()

    def _buffer(self, size: int) -> np.ndarray:
        queue = self._in_flight
        while queue and (queue[0][0].done() or (len(queue) > 1 and sum(len(b) for _, b in queue) > _BYTES_IN_FLIGHT)):
            write, buffer = queue.popleft()
            write.result()
            if len(buffer) >= size:
                return buffer
        # Rounded up, so that blocks of nearly one size can share buffers.
        return self._allocate(-(-size >> 18) << 18)

    def _write_pieces(self, pieces: list[tuple[int, int, np.ndarray]]) -> None:
        for shard, offset, data in pieces:
            try:
                self._write_piece(shard, offset, data)
            except OSError as error:
                error.filename = self._files.path(shard)
                raise

    def _write_piece(self, shard: int, offset: int, data: np.ndarray) -> None:
        if shard not in self._descriptors:
            if len(self._descriptors) >= self._most_open:
                self._close_oldest()
            path = self._files.path(shard)
            self._descriptors[shard] = os.open(path, os.O_WRONLY), open_direct(path, os.O_WRONLY)
        cached, direct = self._descriptors[shard]
        if direct is None or len(data) < _SMALLEST_DIRECT:
            write_exactly(cached, data, offset)
            return
        # Whole pages go direct. The ragged ends share their pages with other rows, so they go through the cache.
        head, tail = -offset % PAGE, len(data) - (offset + len(data)) % PAGE
        pages = data[head:tail]
        if pages.ctypes.data % PAGE:
            if len(self._bounce) < len(pages):
                self._bounce = aligned(len(pages), boundary=PAGE)
            self._bounce[: len(pages)] = pages
            pages = self._bounce[: len(pages)]
        try:
            write_exactly(direct, pages, offset + head)
        except OSError as error:
            # A file system may open a file for direct writes and then refuse them, or refuse pinned memory.
            if error.errno not in (errno.EINVAL, errno.EFAULT):
                raise
            write_exactly(cached, pages, offset + head)
        for start, stop in ((0, head), (tail, len(data))):
            if start < stop:
                write_exactly(cached, data[start:stop], offset + start)

    def _close_oldest(self) -> None:
        for descriptor in self._descriptors.pop(next(iter(self._descriptors))):
            if descriptor is not None:
                os.close(descriptor)
