"""What probing asks of a table, in text or in Parquet."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from collate_core.sources.tables.columns import Column


class Chunk(NamedTuple):
    """Some rows."""

    values: np.ndarray  # (rows, values), of the columns that were asked for as numbers
    cells: list[pa.Array]  # of the other columns that were asked for
    place: Callable[[int], str]  # the file and line of a row


class Table(Protocol):
    columns: list[Column]
    decimal: str  # the mark in numbers that come as text

    def sample(self, column: int) -> tuple[str, ...]:
        """The first cells."""

    def chunks(self, numbers: tuple[int, ...], others: tuple[int, ...]) -> Iterator[Callable[[], Chunk]]:
        """All rows. Any thread may call these."""

    def described(self, numbers: tuple[int, ...]) -> dict[str, Any]:
        """Once all rows are read: the fields of a Source with these columns, for the format's own `open_array`."""

    def close(self) -> None: ...
