"""Turns what a format's library raises about a bad file into an error that names the file."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.sequences import shown


def cut_short(path: str, found: int, expected: int) -> DataError:
    return DataError(f"{shown(path)} is cut short: it has {found:,} bytes, and needs {expected:,}", SKIP_HINT)


@contextmanager
def blaming(path: str, kind: str) -> Iterator[None]:
    """Libraries report bad data with any exception at all, and with an OSError that has no error number."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (CollateError, MemoryError):
        raise
    except Exception as problem:
        # EINVAL comes from seeking to an offset that the file made up.
        if isinstance(problem, OSError) and problem.errno not in (None, errno.EINVAL):
            raise
        cause = str(problem).strip().partition("\n")[0][:200] or type(problem).__name__
        raise DataError(f"{shown(path)} is damaged, or is not {kind}: {cause}", SKIP_HINT) from None
