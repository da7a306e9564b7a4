"""Dates in any CF calendar. A date is a datetime64 that counts from 1970-01-01 of its own calendar."""

import re

import numpy as np

STANDARD = "standard"
DATES = "<M8[us]"
_COUNTED = "microseconds since 1970-01-01"
_DIGITS = (6, 8, 10, 12, 14)  # 202401 to 20240131235959
_PERIOD = re.compile(
    r"(\d{4})(?:[- ]?Q([1-4])|[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?", re.IGNORECASE
)


def midnight(year: int, month: int, day: int, calendar: str) -> np.datetime64:
    """Months past 12 run on into the next year. Raises ValueError for a day that the calendar lacks."""
    year, month = year + (month - 1) // 12, (month - 1) % 12 + 1
    if calendar == STANDARD:
        return np.datetime64(f"{year:04d}-{month:02d}-{day:02d}", "us")
    import cftime

    return np.datetime64(int(cftime.date2num(cftime.datetime(year, month, day, calendar=calendar), _COUNTED)), "us")


def from_parts(parts: list[np.ndarray]) -> np.ndarray:
    """Years, months and maybe days, hours, minutes and seconds, as standard dates: NaT where they are none."""
    year, month, day = [*parts, np.ones_like(parts[0])][:3]
    first = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = first.astype("M8[D]") + (day - 1).astype("m8[D]")
    sound = (year > 999) & (year < 10000) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == first)
    moments = days.astype(DATES)
    for part, most, seconds in zip(parts[3:], (24, 59, 61), (3600, 60, 1), strict=False):
        sound &= (part >= 0) & (part <= most)
        moments = moments + np.round(part * seconds * 1e6).astype("m8[us]")
    return np.where(sound, moments, np.datetime64("NaT", "us"))


def from_digits(numbers: np.ndarray) -> np.ndarray | None:
    """20240131 is a date, and the next day is not 70 later. None if the first number is plainly none."""
    first = str(numbers[0])
    if numbers.dtype.kind != "i" or len(first) not in _DIGITS or first[:2] not in ("19", "20"):
        return None
    year, *others = (numbers // 10**place for place in range(len(first) - 4, -1, -2))
    return from_parts([year, *(part % 100 for part in others)])


def month_starts(months: np.ndarray, calendar: str) -> np.ndarray:
    """Of months that are counted from January 1970."""
    distinct, places = np.unique(months, return_inverse=True)
    return np.array([midnight(1970, month + 1, 1, calendar) for month in distinct.tolist()], DATES)[places]


def months_of(dates: np.ndarray, calendar: str) -> np.ndarray:
    if calendar == STANDARD:
        return dates.astype("M8[M]").view(np.int64)
    first, last = (_in_cftime(date, calendar) for date in (dates.min(), dates.max()))
    months = np.arange((first.year - 1970) * 12, (last.year - 1969) * 12)
    return months[month_starts(months, calendar).searchsorted(dates, "right") - 1]


def _in_cftime(dates: np.ndarray, calendar: str):  # type: ignore[no-untyped-def]  # cftime has no types
    import cftime

    return cftime.num2date(dates.astype(DATES).view(np.int64), _COUNTED, calendar)


def period(text: str, calendar: str) -> tuple[np.datetime64, np.datetime64]:
    """When `2016`, `2016Q1`, `2016-03` or `2016-03-05T12` begins, and when the next one does. Raises ValueError."""
    if not (match := _PERIOD.fullmatch(text)):
        raise ValueError(text)
    year, quarter, month, day, *clock = (None if part is None else int(part) for part in match.groups())
    if month is not None and not 1 <= month <= 12:
        raise ValueError(text)
    year, first = year or 0, 3 * quarter - 2 if quarter else month or 1
    if day is None:
        return midnight(year, first, 1, calendar), midnight(
            year, first + (3 if quarter else 1 if month else 12), 1, calendar
        )
    start, length = midnight(year, first, day, calendar), 86400
    for part, seconds in zip(clock, (3600, 60, 1), strict=True):
        if part is not None:
            start, length = start + np.timedelta64(part * seconds, "s"), seconds
    return start, start + np.timedelta64(length, "s")


def spelled_times(times: np.ndarray, calendar: str | None) -> list:
    """Dates as ISO text, without a time of day if all are at midnight; numbers as they are."""
    if calendar is None:
        return times.tolist()
    unit = next((unit for unit in ("D", "s", "ms", "us") if (times == times.astype(f"M8[{unit}]")).all()), "ns")
    if calendar == STANDARD:
        return np.datetime_as_string(times, unit).tolist()  # type: ignore[call-overload]
    return [date.isoformat()[: -9 if unit == "D" else None] for date in _in_cftime(times, calendar)]


def widened(times: np.ndarray) -> np.ndarray:
    """To float64. The float32 nearest 0.7 lies just under it, and so in the interval before, but it means 0.7."""
    if times.dtype != "f4":
        return times.astype(np.float64)
    distinct, places = np.unique(times, return_inverse=True)  # episodes repeat their times, and spelling them is slow
    return np.where(distinct % 0.0625 == 0, distinct, distinct.astype(str).astype(np.float64))[places]


def as_floats(times: np.ndarray) -> np.ndarray:
    """Dates become seconds since 1970."""
    if times.dtype.kind != "M":
        return times.astype(np.float64)
    whole = times.astype("M8[s]")
    return whole.view(np.int64) + (times - whole) / np.timedelta64(1, "s")
