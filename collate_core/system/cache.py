"""The folder for what can be made again: compiled kernels, and the journals of unfinished fits."""

import os


def cache_folder(kind: str) -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("COLLATE_CACHE") or os.path.join(base, "collate-tool"), kind)


def is_private(descriptor: int) -> bool:
    """Whether only this user can have written an open file. In a shared cache, another's would be run or believed."""
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that `is_private` will accept, whatever the umask."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
