"""The regular clock of `--every`. Times become whole ticks, of which an interval has a fixed number."""

import re
from typing import NamedTuple

import numpy as np

from collate_core.spec.calendars import DATES, month_starts, months_of

_DAY = 86_400_000_000
_MICROSECONDS = {"ms": 1000, "s": 1_000_000, "min": 60_000_000, "h": 3_600_000_000, "d": _DAY, "w": 7 * _DAY}
_EVERY = re.compile(r"([0-9]{1,19}\.?[0-9]{0,19}|\.[0-9]{1,19})? ?(ms|s|min|h|d|w|mo)?")


class Every(NamedTuple):
    size: float
    unit: str | None  # None: for a numeric clock

    @classmethod
    def parse(cls, value: object) -> "Every":
        match = _EVERY.fullmatch(str(value).strip().replace("MS", "?").lower())  # pandas' MS is a month
        every = cls(float(match[1] or 1), match[2]) if match and match[0] else cls(0, None)
        if every.size <= 0 or not 1 <= every.length < 2**62 or (every.unit in ("w", "mo") and every.size % 1):
            raise ValueError("an interval such as 10s, 15min, 1h, 1d, 1w or 1mo, or a number for a numeric clock")
        return every

    def __str__(self) -> str:
        return np.format_float_positional(self.size, trim="-") + (self.unit or "")

    @property
    def length(self) -> int:
        """In ticks: microseconds, months, or for a numeric clock the intervals themselves."""
        return round(self.size * _MICROSECONDS.get(self.unit, 1)) if self.unit else 1

    def ticks(self, times: np.ndarray, calendar: str | None) -> np.ndarray:
        if calendar:
            return months_of(times, calendar) if self.unit == "mo" else times.astype(DATES).view(np.int64)
        if times.dtype.kind == "i" and self.size % 1 == 0:
            return times // int(self.size)
        # 0.3 / 0.1 is just under 3.
        return np.floor((ratios := times / self.size) + 4 * np.spacing(abs(ratios))).astype(np.int64)

    def origins(self, ticks: np.ndarray) -> np.ndarray:
        """Where the interval of each first time begins. They are counted from its midnight, or from its Monday."""
        if self.unit in (None, "mo"):
            return ticks
        since = (ticks + 3 * _DAY) % (7 * _DAY) if self.unit == "w" else ticks % _DAY  # 1970 began on a Thursday
        return ticks - since % self.length

    def times(self, ticks: np.ndarray, calendar: str | None) -> np.ndarray:
        if calendar:
            return month_starts(ticks, calendar) if self.unit == "mo" else ticks.view(DATES)
        return ticks * int(self.size) if self.size % 1 == 0 else np.round(ticks * self.size, 12)
