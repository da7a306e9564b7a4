"""Columns of pandas' periods in Parquet, which hold a count of months or the like. Each stands for its first moment."""

import json

import numpy as np
import pyarrow as pa

from collate_core.sources.tables.arrow import as_numpy, from_numpy
from collate_core.sources.tables.dates import MONTHS
from collate_core.spec.calendars import DATES

# By frequency: NumPy's unit, how many of them a period has, and where period 0 begins.
_PERIODS = {"M": ("M", 1, 0), "D": ("D", 1, 0), "min": ("m", 1, 0), "T": ("m", 1, 0)}
_PERIODS |= {name: (name.lower(), 1, 0) for name in ("h", "H", "s", "S", "ms")}
_PERIODS |= {f"W-{day}": ("D", 7, at - 10) for at, day in enumerate(("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"))}
_PERIODS |= {
    f"{name}-{last.upper()}": ("M", months, at - 11)
    for name, months in (("Y", 12), ("A", 12), ("Q", 3))
    for at, last in enumerate(MONTHS)
}


def period_of(field: pa.Field) -> tuple[str, int, int] | None:
    # Once pandas has been imported, Arrow makes a type of the field's metadata.
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", "") == "pandas.period":
        return _PERIODS.get(field.type.freq.lstrip("0123456789"))
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return _PERIODS.get(str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]).lstrip("0123456789"))
    return None


def as_dates(cells: pa.Array, field: pa.Field) -> pa.Array:
    """Cells of any other kind stay as they are."""
    if not (period := period_of(field)):
        return cells
    (unit, length, origin), counts = period, as_numpy(getattr(cells, "storage", cells), "int64")
    return from_numpy((counts * length + origin).astype(f"M8[{unit}]").astype(DATES).view(np.int64)).view(
        pa.timestamp("us")
    )
