"""Dates as people write them. Only their order matters, so 01/02/2024 needs no guess: either reading may increase."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal, InvalidOperation
from functools import lru_cache

from collate_core.spec.errors import DataError

_ORDER_HINT = "sort the rows by date and give each series its own file; if the order is right, remove that column"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?" + pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}",
        rf"(?:(?P<day>\d\d?)\.?[- /]?)?{_MONTH}[- /,]{{0,2}}{_YEAR}",
        rf"{_MONTH}[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]{_YEAR}",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}[- /](?P<day>\d\d?)",
    )
]
_CLOCK = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,12}))?)? ?([ap]m)? ?(z|[a-z]{3,4})?(?:([-+])(\d\d):?(\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)
_SUMMER_TIME = re.compile(r"[a-z]{1,2}dt|[cew]est|bst|mesz", re.IGNORECASE)
# `Tue Jan  2 10:00:00 UTC 2024` and `10:00 02/01/2024`
_YEAR_AFTER_CLOCK = re.compile(r"(.*? |)(\d\d?:\d\d(?::\d\d)?(?: [A-Z]{2,4})?) ([\d/.-]*\d{4})")
_HOUR = re.compile(r"\d{1,4}", re.ASCII)  # or hours and minutes, as in 1830
_DOTTED_CLOCK = re.compile(r"[0-2]?\d\.[0-5]\d\.[0-5]\d")
LONGEST = 64
_PICOSECONDS = 10**12

Moment = tuple[int | Decimal | None, int | Decimal | None]  # read day first, and month first


def _ordinal(year: int, month: int, day: int) -> int | None:
    try:
        return date(year, month, day).toordinal() * 86400 * _PICOSECONDS
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _day(text: str) -> tuple[int | None, int | None]:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if not match:
        return None, None
    parts = match.groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        return _ordinal(year, second, first), _ordinal(year, first, second)
    month = _MONTHS.index(parts["name"].lower()) + 1 if "name" in parts else int(parts["month"])
    day = _ordinal(year, month, int(parts.get("day") or 1))
    return day, day


@lru_cache(maxsize=4096)
def time_of_day(text: str) -> int | None:
    if not (match := _CLOCK.fullmatch(text.replace(".", ":") if _DOTTED_CLOCK.fullmatch(text) else text)):
        return None
    hour, minute, second, fraction, half, name, sign, zone_hour, zone_minute = match.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    zone = int(f"{sign}1") * (60 * int(zone_hour) + int(zone_minute or 0)) if sign else 0
    zone += 60 * bool(_SUMMER_TIME.fullmatch(name))  # a table keeps to one place, so only this can change the order
    return (60 * (60 * hours + int(minute) - zone) + int(second or 0)) * _PICOSECONDS + int(fraction.ljust(12, "0"))


def _on(day: str, time: int) -> Moment:
    day_first, month_first = _day(day)
    return day_first and day_first + time, month_first and month_first + time


def written_moment(text: str) -> Moment:
    if len(text) > LONGEST:
        return None, None
    colon = text.find(":")
    if colon < 0 and " " in text and _DOTTED_CLOCK.fullmatch(text.rpartition(" ")[2]):
        colon = len(text) - len(".00.00")
    if colon < 0:
        day, _, hour = text.rpartition(" ")
        whole = _day(text)
        return _on(day, int(hour)) if whole == (None, None) and _HOUR.fullmatch(hour) else whole
    if text[-4:].isdecimal() and (late := _YEAR_AFTER_CLOCK.fullmatch(text)):
        text = " ".join(f"{late[1]} {late[3]} {late[2]}".split())
        colon = text.find(":")
    clock_start = max(colon - 2, 0)
    time = time_of_day(text[clock_start:].lstrip("Tt_ "))
    return (None, None) if time is None else _on(text[:clock_start].rstrip("Tt_, "), time)


def numeric_moment(text: str) -> Moment:
    """A Unix time or a spreadsheet's day number. A float would round nanoseconds away."""
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return None, None
    return (number, number) if number.is_finite() else (None, None)


def is_date(text: str) -> bool:
    return written_moment(text) != (None, None)


class DateOrder:
    """Checks that a column increases, a stretch of rows at a time."""

    def __init__(self, column: str, moment: Callable[[str], Moment]) -> None:
        self._column, self._moment = column, moment
        self._last: Moment = (None, None)
        self._last_text, self._rising = "", (True, True)

    def check(self, texts: Iterable[str], place: Callable[[int], str]) -> None:
        """`place` names the file and line of a position in `texts`."""
        (last_a, last_b), (rising_a, rising_b), last_text = self._last, self._rising, self._last_text
        for position, text in enumerate(texts):
            a, b = self._moment(text)
            rising_a = rising_a and a is not None and (last_a is None or a > last_a)
            rising_b = rising_b and b is not None and (last_b is None or b > last_b)
            if a is None and b is None:
                found = repr(text[:LONGEST]) if text else "nothing"
                raise DataError(
                    f"{place(position)} has {found} in the date column {self._column}",
                    "give that row a date, or remove it",
                )
            if not (rising_a or rising_b):
                raise DataError(
                    f"{place(position)}: the date column {self._column} must increase, but {text} follows {last_text}",
                    _ORDER_HINT,
                )
            last_a, last_b, last_text = a, b, text
        self._last, self._rising, self._last_text = (last_a, last_b), (rising_a, rising_b), last_text
