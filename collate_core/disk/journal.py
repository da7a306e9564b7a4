"""A log of work that is done and durable, so that a job that is run again can pass over it."""

import contextlib
import os
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import TracebackType

import msgspec

from collate_core.disk.checksums import crc32
from collate_core.disk.files import remove, sync
from collate_core.disk.lock import lock_file, release
from collate_core.system.cache import cache_folder, is_private, open_private

_FRAME = struct.Struct("<QI")  # a record's length and checksum
_Record = tuple[str, int | None, bytes]  # stage, key, value; a key of None voids the stage's earlier records
_PAUSE, _BACKLOG_BYTES = 0.1, 32 << 20
_ABANDONED = 30 * 86400  # seconds


def _records(path: str) -> Iterator[tuple[_Record, int]]:
    """Each whole record and the offset of its end. A crash can leave a torn one last."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(frame := file.read(_FRAME.size)) == _FRAME.size:
            length, crc = _FRAME.unpack(frame)
            if not 0 < length <= size or crc32(body := file.read(length)) != crc:
                return
            yield msgspec.msgpack.decode(body, type=_Record), file.tell()


class Journal:
    """Records are committed in the background, each only after the files that it vouches for are on disk."""

    def __init__(self, path: str | None = None, optional: bool = False) -> None:
        """Without a path nothing is kept. An optional journal that cannot be written does not fail its job."""
        self._path, self._optional, self._length = path, optional, 0
        self._earlier: dict[str, dict[int, bytes]] = defaultdict(dict)
        for (stage, key, value), self._length in _records(path) if path else ():
            if key is None:
                self._earlier.pop(stage, None)
            else:
                self._earlier[stage][key] = value
        self._waiting: list[tuple[_Record, Iterable[str]]] = []
        self._committing, self._closed = threading.Lock(), threading.Event()
        self._failure: OSError | None = None
        self._thread = threading.Thread(target=self._commit_often, daemon=True)

    def earlier(self, stage: str) -> dict[int, bytes]:
        """What earlier runs recorded."""
        return self._earlier[stage]

    def stages(self) -> list[str]:
        return [stage for stage, records in self._earlier.items() if records]

    def record(self, stage: str, key: int | None, value: bytes, files: Iterable[str] = ()) -> None:
        if self._failure:
            raise self._failure
        if self._path:
            self._waiting.append(((stage, key, value), files))
            if not self._thread.ident:
                self._thread.start()
            if len(value) * len(self._waiting) > _BACKLOG_BYTES:
                self.commit()

    def forget(self, *stages: str) -> None:
        if known := [stage for stage in stages if self._earlier.pop(stage, None)]:
            for stage in known:
                self.record(stage, None, b"")
            self.commit()

    def sync(self, path: str) -> None:
        """Make a file durable that records may vouch for."""
        with self._unless_failed():
            sync(path)

    def commit(self) -> None:
        with self._unless_failed():
            batch = self._waiting[:]
            del self._waiting[: len(batch)]
            if batch and self._path:
                self._append(self._path, batch)

    @contextlib.contextmanager
    def _unless_failed(self) -> Iterator[None]:
        """The system reports a lost write to one sync only. A later one succeeds, though the data is gone."""
        with self._committing:
            if self._failure:
                raise self._failure
            try:
                yield
            except OSError as error:
                if not self._optional:
                    error.filename = error.filename or self._path
                    self._failure = error
                    raise
                self._path = None

    def _append(self, path: str, batch: list[tuple[_Record, Iterable[str]]]) -> None:
        for name in {name for _, files in batch for name in files}:
            with contextlib.suppress(FileNotFoundError):  # moved into place since; a rerun checks what is left
                sync(name)
        bodies = [msgspec.msgpack.encode(record) for record, _ in batch]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.truncate(self._length)
            self._length += file.write(b"".join(_FRAME.pack(len(body), crc32(body)) + body for body in bodies))
            file.flush()
            os.fsync(file.fileno())

    def _commit_often(self) -> None:
        pause = _PAUSE
        with contextlib.suppress(OSError):
            while not self._closed.wait(pause):
                started = time.monotonic()
                self.commit()
                # A slow disk is asked less often.
                pause = min(max(_PAUSE, 2 * (time.monotonic() - started)), 30)

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._closed.set()
        if error is None:
            # The job is done, or has committed what it wants kept.
            with self._unless_failed():
                self._waiting.clear()
            return
        # Save what is finished, but do not keep someone who pressed Ctrl-C waiting on the disk.
        last = threading.Thread(target=self._commit_quietly, daemon=True)
        last.start()
        last.join(1 if isinstance(error, KeyboardInterrupt) else None)

    def _commit_quietly(self) -> None:
        with contextlib.suppress(OSError):
            self.commit()


@contextlib.contextmanager
def cached_journal(job: str) -> Iterator[Journal]:
    """For a job with no folder of its own. It is removed when the job is done, and kept only while it has work."""
    folder = cache_folder("fits")
    path = os.path.join(folder, f"{job}-{os.geteuid()}")
    lock = None
    with contextlib.suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        for name in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):
                if os.path.getmtime(other := os.path.join(folder, name)) < time.time() - _ABANDONED:
                    remove(other)
        os.close(open_private(path, os.O_CREAT))
        lock = lock_file(path)
    if lock is not None and not is_private(lock):
        release(lock)
        lock = None
    if lock is None:  # there is no cache of our own, or the same job is running elsewhere
        yield Journal()
        return
    try:
        yield Journal(path, optional=True)
        remove(path)
    except BaseException:
        if not os.fstat(lock).st_size:
            remove(path)
        raise
    finally:
        release(lock)
