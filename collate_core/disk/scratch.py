"""A file without a name, for what one stage of a job has decoded and the next can read back. It is never synced."""

import contextlib
import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collate_core.system import quotas
from collate_core.system.descriptors import grow

_growing = threading.Lock()  # a file's lock keeps out only other processes


@dataclass(frozen=True)
class Scratch:
    """Workers that are forked share it."""

    descriptor: int

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def reserve(self, size: int, spare: int = 0) -> int | None:
        """The offset of so many more bytes. None if they would not stay in the page cache, or leave `spare` free."""
        with _growing:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            offset = self.size
            try:
                if offset + size > quotas.memory() / 4 or size > (quotas.free_bytes(self.descriptor) - spare) / 2:
                    return None
                grow(self.descriptor, offset, size)
                return offset
            except OSError:
                os.ftruncate(self.descriptor, offset)
                return None
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)


@contextlib.contextmanager
def open_scratch(near: str) -> Iterator[Scratch | None]:
    """On the disk that this folder is on, or will be. None if nothing can be written there."""
    with contextlib.ExitStack() as opened:
        scratch = None
        with contextlib.suppress(OSError):
            place = next(path for path in (Path(near), *Path(near).parents) if path.is_dir())
            scratch = Scratch(opened.enter_context(tempfile.TemporaryFile(dir=place)).fileno())
            os.set_inheritable(scratch.descriptor, True)  # workers may be started in a new interpreter
        yield scratch
