"""Small writes that survive a crash."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from collate_core.disk.checksums import crc32, spelled
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import File
from collate_core.spec.sequences import shown


@contextlib.contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    """A descriptor. An error that comes of it names the file, as the system's own would not."""
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """Make a file's content, or a folder's entries, durable."""
    with opened(path, os.O_RDONLY) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some network and FUSE file systems cannot sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not os.path.isdir(path):
                raise


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def has_size(path: str, size: int) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == size


def all_there(folder: str, files: Iterable[File]) -> bool:
    return all(has_size(os.path.join(folder, file.file), file.bytes) for file in files)


def start_of(path: str) -> bytes:
    """The first bytes, by which this tool tells its own files. It writes no links, so those have none."""
    if os.path.islink(path) or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(1 << 16)


def write_file(path: str, pieces: Iterable[Any]) -> File:
    crc = 0
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
        with open(descriptor, "wb", closefd=False) as file:
            for piece in pieces:
                file.write(piece)
                crc = crc32(piece, crc)
        os.fsync(descriptor)
        return File(os.path.basename(path), os.fstat(descriptor).st_size, spelled(crc))


@contextlib.contextmanager
def drafted(path: str) -> Iterator[BinaryIO]:
    """A file that gets its name only once it is whole. It is not yet durable."""
    draft = os.path.join(os.path.dirname(path), f".collate-{os.urandom(6).hex()}")
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except OSError as error:
        error.filename = path if error.filename in (None, draft) else error.filename
        raise
    finally:
        remove(draft)


def require_replaceable(path: str, flag: str, kind: str, is_kind: Callable[[bytes], bool]) -> None:
    """A file that a flag names replaces only an empty one, or one of its own kind, as told by its first bytes."""
    if os.path.isdir(path):
        raise UsageError(f"{flag} {shown(path)} is a folder", "name a file")
    if (start := start_of(os.path.realpath(path))) and not is_kind(start):
        raise UsageError(
            f"{flag} {shown(path)} would replace a file that is not {kind}", "choose another name, or remove it"
        )


def replace_file(path: str, data: bytes) -> None:
    """Write atomically, and leave a file that already has this content untouched, so that Make sees no change."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:  # such as /dev/stdout
            device.write(data)
        return
    path = os.path.realpath(path)
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        if file.read(len(data) + 1) == data:
            return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    with drafted(path) as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
    sync(folder)
