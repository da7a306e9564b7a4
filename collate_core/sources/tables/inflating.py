"""A compressed table as a plain file, which can be entered anywhere."""

import os
import shutil
import tempfile
from functools import lru_cache
from importlib import import_module
from typing import IO

import numpy as np

from collate_core.sources.damage import blaming
from collate_core.sources.suffixes import COMPRESSIONS
from collate_core.spec.sequences import Location


class TextFile:
    """The bytes of a table. Any number of threads may read them."""

    def __init__(self, location: Location) -> None:
        self.path, self.compressed = location.path, location.path.rpartition(".")[2].lower() in COMPRESSIONS
        self._descriptor = os.dup(_inflated(location).fileno()) if self.compressed else os.open(self.path, os.O_RDONLY)
        self.size = os.fstat(self._descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def read_into(self, offset: int, out: np.ndarray) -> int:
        return os.preadv(self._descriptor, [out.data], offset)

    def close(self) -> None:
        os.close(self._descriptor)


@lru_cache(maxsize=2)
def _inflated(location: Location) -> IO[bytes]:
    module, copy = COMPRESSIONS[location.path.rpartition(".")[2].lower()], tempfile.TemporaryFile()  # noqa: SIM115
    with blaming(location.path, f"compressed by {module}"), import_module(module).open(location.path) as file:
        shutil.copyfileobj(file, copy, 1 << 20)
    copy.flush()
    return copy
