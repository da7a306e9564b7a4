"""Dates as people write them, as microseconds since 1970. 01/02/2024 has two readings, and both are given."""

import re
from datetime import date
from functools import lru_cache

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(MONTHS)})[a-z]{{0,6}}\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?" + pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?:/\d{4}-\d\d-\d\d)?",  # pandas' weeks have two
        r"(?P<year>\d{4})[-/](?P<month>\d\d)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<year>\d{4})[-/ :]?Q(?P<quarter>[1-4])",
        r"Q(?P<quarter>[1-4])[-/ ](?P<year>\d{4})",
        r"(?P<year>\d{4})[- ]?W(?P<week>\d\d)",
        r"(?P<year>\d{4})[- ]?M(?P<month>\d\d?)",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}",
        r"(?P<first>\d\d) (?P<second>\d\d) (?P<year>\d{4})",
        rf"(?:(?P<day>\d\d?)\.?[- /]?)?{_MONTH}[- /,]{{0,2}}{_YEAR}",
        rf"{_MONTH}[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]{_YEAR}",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}[- /](?P<day>\d\d?)",
    )
]
_CLOCK = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,12}))?)? ?([ap]m)? ?(z|[a-z]{3,4})?(?:([-+])(\d\d):?(\d\d)?)?"
    r"(?: UTC| - .*:.*)?",  # an interval stands for its start
    re.ASCII | re.IGNORECASE,
)
# Hours ahead of UTC. Any other name is taken for UTC: a table keeps to one place, so only summer time moves its rows.
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
_ZONES |= {"cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2, "eest": 3, "bst": 1, "west": 1}
# `Tue Jan  2 10:00:00 UTC 2024` and `10:00 02/01/2024`
_YEAR_AFTER_CLOCK = re.compile(r"(.*? |)(\d\d?:\d\d(?::\d\d)?(?: [A-Z]{2,4})?) ([\d/.-]*\d{4})")
_COMPACT = re.compile(r"^(\d{8})[T:_ ](\d\d)(\d\d)(\d\d)?(?=Z?$)", re.ASCII)  # 20240131T183000Z
_HOUR = re.compile(r"\d{1,4}", re.ASCII)  # or hours and minutes, as in 1830
_DOTTED_CLOCK = re.compile(r"[0-2]?\d\.[0-5]\d\.[0-5]\d")
# As pandas and Python write them: `-1 days +23:59:59`, `1 day, 0:00:01.5`
DURATION = re.compile(
    r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)|(-?\d{1,9}) days?", re.ASCII
)
LONGEST = 64
_SECOND = 10**6
_EPOCH = date(1970, 1, 1).toordinal()

Moment = tuple[int | None, int | None]  # read day first, and month first


def _midnight(year: int, month: int, day: int, week: str | None = None) -> int | None:
    try:
        found = date.fromisocalendar(year, int(week), 1) if week else date(year, month, day)
    except ValueError:
        return None
    return (found.toordinal() - _EPOCH) * 86400 * _SECOND


@lru_cache(maxsize=1 << 16)
def day_of(text: str) -> Moment:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if not match:
        return None, None
    parts = match.groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        return _midnight(year, second, first), _midnight(year, first, second)
    month = int(parts.get("month") or 3 * int(parts.get("quarter", 1)) - 2)
    month = MONTHS.index(parts["name"].lower()) + 1 if "name" in parts else month
    day = _midnight(year, month, int(parts.get("day") or 1), parts.get("week"))
    return day, day


@lru_cache(maxsize=1 << 17)
def time_of_day(text: str) -> int | None:
    if not (match := _CLOCK.fullmatch(text.replace(".", ":") if _DOTTED_CLOCK.fullmatch(text) else text)):
        return None
    hour, minute, second, fraction, half, name, sign, zone_hour, zone_minute = match.groups("")
    if int(hour) > 24 or int(minute) > 59 or int(second or 0) > 60:
        return None
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    ahead = 60 * _ZONES.get(name.lower(), name.lower().endswith("dt"))
    ahead = int(f"{sign}1") * (60 * int(zone_hour) + int(zone_minute or 0)) if sign else ahead
    return (60 * (60 * hours + int(minute) - ahead) + int(second or 0)) * _SECOND + int(fraction[:6].ljust(6, "0"))


def _on(day: str, time: int | None) -> Moment:
    day_first, month_first = (None if each is None or time is None else each + time for each in day_of(day))
    return day_first, month_first


def written_moment(text: str) -> Moment:
    if len(text) > LONGEST:
        return None, None
    text = _COMPACT.sub(lambda match: "{} {}:{}:{}".format(*match.groups("00")), text)
    colon = text.find(":")
    if colon < 0 and " " in text and _DOTTED_CLOCK.fullmatch(text.rpartition(" ")[2]):
        colon = len(text) - len(".00.00")
    if colon < 0:
        day, _, hour = text.rpartition(" " if " " in text else "T")
        if (whole := day_of(text)) != (None, None) or not _HOUR.fullmatch(hour):
            return whole
        return _on(day, time_of_day(f"{hour}:00" if len(hour) < 3 else f"{hour[:-2]}:{hour[-2:]}"))
    if text[-4:].isdecimal() and (late := _YEAR_AFTER_CLOCK.fullmatch(text)):
        text = " ".join(f"{late[1]} {late[3]} {late[2]}".split())
        colon = text.find(":")
    clock_start = max(colon - 2, 0)
    return _on(bare_day(text[:clock_start]), time_of_day(text[clock_start:].lstrip("Tt_ ")))


def bare_day(text: str) -> str:
    """Without what sets it apart from its time of day."""
    return re.sub(r"(?<=[0-9])[Tt]$", "", text.rstrip("_, "))


def is_date(text: str) -> bool:
    return written_moment(text) != (None, None)
