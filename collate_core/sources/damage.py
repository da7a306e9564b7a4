"""Turns what a format's library raises about a bad file into an error that names the file."""

import errno
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.sequences import shown


def cut_short(path: str, found: int, expected: int) -> DataError:
    return DataError(f"{shown(path)} is cut short: it has {found:,} bytes, and needs {expected:,}", SKIP_HINT)


class _Hush:
    """Ignores warnings while any thread is inside. Threads that overlap in catch_warnings leave it on for good."""

    def __init__(self) -> None:
        self._lock, self._inside, self._filters = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._filters.enter_context(warnings.catch_warnings(action="ignore"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._filters.close()


_hush = _Hush()


@contextmanager
def blaming(path: str, kind: str) -> Iterator[None]:
    """Libraries report bad data with any exception at all, and with an OSError that has no error number."""
    try:
        with _hush:
            yield
    except (CollateError, MemoryError, ImportError):
        raise
    except Exception as problem:
        # EINVAL comes from seeking to an offset that the file made up.
        if isinstance(problem, OSError) and problem.errno not in (None, errno.EINVAL):
            raise
        cause = str(problem).strip().partition("\n")[0][:200] or type(problem).__name__
        raise DataError(f"{shown(path)} is damaged, or is not {kind}: {cause}", SKIP_HINT) from None
