"""What every format says about an array in a file, before any axis has a meaning."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from collate_core.spec.sequences import Clock

Box = tuple[slice, ...]  # a start and a stop along each stored axis


@dataclass(frozen=True)
class Raw:
    """Values that lie one after another in the file."""

    offset: int
    order: Literal["C", "F"] = "C"


@dataclass(frozen=True, eq=False)
class Chunked:
    """Values that a library decodes, a whole chunk at a time."""

    chunks: tuple[int, ...]
    read_into: Callable[[Box, np.ndarray], None]  # the box is made of whole chunks, and the array is in `order`
    order: Literal["C", "F"] = "C"
    sequential: bool = False  # a chunk is reached only through those before it
    deflated: bool = False  # inflating is slower than reading a copy back


@dataclass(frozen=True, eq=False)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype  # in the file's byte order
    data: Raw | Chunked | np.ndarray  # an array here is mapped from the file
    dimensions: tuple[str, ...] = ()  # "" for one that has no name
    attributes: Mapping[str, Any] = field(default_factory=dict)  # those of the CF conventions
    coordinate: bool = False  # it only describes other arrays, such as by labelling an axis
    axes: str | None = None  # recorded by this tool
    clock: Clock | None = None  # and so is this
    normalized: bool = False
    check: Callable[[], None] = lambda: None  # raises if a checksum fails that reading would not look at

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def mapped(self, path: str) -> np.ndarray:
        """For values that are not chunked."""
        if isinstance(self.data, Raw):
            return np.asarray(np.memmap(path, self.dtype, "r", self.data.offset, self.shape, self.data.order))
        return np.asarray(self.data)

    def rows(self, path: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """As stored. If the values are chunked, the range is of whole chunks."""
        box = tuple(slice(0, size) for size in self.shape)
        box = box if stop is None else (slice(start, stop), *box[1:])
        if not isinstance(self.data, Chunked):
            return self.mapped(path)[box] if box else self.mapped(path)  # indexing loses a scalar's byte order
        values = np.empty([side.stop - side.start for side in box], self.dtype, self.data.order)
        self.data.read_into(box, values)
        return values


@dataclass(frozen=True)
class Unreadable:
    """An entry that cannot be used. It spoils nothing until it is asked for."""

    reason: str  # follows the entry's name
    hint: str


Entry = Stored | Unreadable
Archive = Mapping[str, Entry]
LONE = ""  # the key in a format that holds one array without a name


class LazyArchive(Archive):
    """Finds one entry without listing them all, for files that hold thousands."""

    def __init__(self, keys: Callable[[], list[str]], entry: Callable[[str], Entry]) -> None:
        self._list, self._entry = keys, lru_cache(maxsize=64)(entry)

    @cached_property
    def _keys(self) -> list[str]:
        return self._list()

    def __getitem__(self, key: str) -> Entry:
        return self._entry(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
