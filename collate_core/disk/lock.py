"""Keeps a second run out of a folder, or out of one part of it. The system frees a lock however its holder ends."""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator

from collate_core.disk.files import remove
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

_PATIENCE = 1.0  # seconds: the workers of a run that was just killed take a moment to let go


@contextlib.contextmanager
def locked(work: str, part: tuple[int, int] | None, is_idle: Callable[[], bool], remove_parent: bool) -> Iterator[None]:
    """Hold the parent of `work` alone or, for one part, beside the other parts. The last to leave it idle tidies up."""
    with contextlib.ExitStack() as locks:
        whole = _take(work, "lock", fcntl.LOCK_SH if part else fcntl.LOCK_EX, "into")
        locks.callback(release, whole)
        if part:
            name, what = f"lock-{part[0]}-of-{part[1]}", f"part {part[0]}/{part[1]} into"
            locks.callback(release, _take(work, name, fcntl.LOCK_EX, what))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if is_idle():
                    fcntl.flock(whole, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(work, remove_parent)


def _take(work: str, name: str, mode: int, what: str) -> int:
    folder = os.path.dirname(work)
    try:
        descriptor = lock_file(os.path.join(work, name), mode)
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
            raise CollateError(
                f"{shown(folder)} is on a file system without locks", "choose another -o, or mount it with flock"
            ) from None
        error.filename = folder
        raise
    if descriptor is None:
        raise CollateError(f"another run is writing {what} {shown(folder)}", "wait for it to end, or choose another -o")
    return descriptor


def lock_file(path: str, mode: int = fcntl.LOCK_EX) -> int | None:
    """A descriptor to `release`, or None if another process holds the file. It is created if need be."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        # The last holder may be removing the folder just now.
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            if (descriptor := _try(path, mode)) is not None:
                return descriptor
        time.sleep(0.02)
    return _try(path, mode)


def _try(path: str, mode: int) -> int | None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.ExitStack() as undo, contextlib.suppress(BlockingIOError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        undo.callback(os.close, descriptor)
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        # The last holder removes the file, and a lock on a removed file keeps nobody out.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            undo.pop_all()
            return descriptor
    return None


def release(descriptor: int) -> None:
    # Closing is not enough: a process that the host program forked meanwhile shares the lock.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _remove(work: str, with_parent: bool) -> None:
    for name in os.listdir(work):
        if name.startswith(("lock-", ".collate-")):
            remove(os.path.join(work, name))
    remove(os.path.join(work, "lock"))
    os.rmdir(work)
    if with_parent:
        os.rmdir(os.path.dirname(work))  # only if the job left it empty
