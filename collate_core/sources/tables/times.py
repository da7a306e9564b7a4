"""The times in some rows of a clock's columns.

Some spellings can be read in several ways, such as 01/02/2024, or 1830 for a time of day. Each way that fits all of
these rows is given, the likeliest first, and the other rows decide between them.
"""

import re
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa

from collate_core.sources.tables import dates
from collate_core.sources.tables.arrow import as_numpy, as_strings, as_texts, coded, cut_text, is_text
from collate_core.sources.tables.cells import value_of
from collate_core.sources.tables.columns import Column
from collate_core.sources.tables.table import Chunk
from collate_core.spec.calendars import DATES, from_digits, from_parts, widened
from collate_core.spec.errors import DataError

Ways = dict[str, np.ndarray]  # NaT or NaN where a row cannot be read so
DAY_FIRST, MONTH_FIRST, SHORT_YEARS = "day first", "month first", ", short years"
_NAT, _SPANS = np.datetime64("NaT", "us"), "m8[us]"
_PARTS = ("y(ea)?r|yy(yy)?", "mo(nth)?|mnth", "day|dd|dy", "hour|hr|hh", "min(ute)?", "sec(ond)?|ss")


def read_times(chunk: Chunk, columns: list[Column], decimal: str) -> Ways:
    """The chunk's cells begin with those of these columns."""
    cells = chunk.cells[: len(columns)]
    if len(columns) > 1 and columns[0].readable and columns[0].kind != "date":
        ways = {"": _in_columns(cells, columns, decimal)}
    else:
        ways = (
            _written(cells[0]) if columns[0].kind == "date" and not columns[0].readable else _counted(cells[0], decimal)
        )
        for more in cells[1:]:
            pairs = product(ways.items(), _within_day(more, decimal).items())
            ways = {f"{a}{b}": day + time for (a, day), (b, time) in pairs if day.dtype.kind == "M"} or {
                "": _none(more)
            }
    faults = {way: np.flatnonzero(~np.isfinite(times))[:1].tolist() for way, times in ways.items()}
    if all(faults.values()):
        (row,) = max(faults.values())
        found = " ".join(as_texts(each[row : row + 1])[0] for each in cells).strip()
        raise DataError(
            f"{chunk.place(row)} has {repr(found[: dates.LONGEST]) if found else 'nothing'} in the date column "
            + ", ".join(column.name or "(unnamed)" for column in columns),
            "give that row a date, or remove it; --time names another clock, or none",
        )
    return {way: times for way, times in ways.items() if not faults[way]}


def _none(cells: pa.Array) -> np.ndarray:
    return np.full(len(cells), _NAT)


def _ticks(cells: pa.Array, kind: str) -> np.ndarray:
    """Of Arrow's own dates (M) and durations (m)."""
    unit = "ns" if getattr(cells.type, "unit", "") == "ns" else "us"
    if kind == "M":
        cells = cells.cast(pa.timestamp(unit, getattr(cells.type, "tz", None)))
    else:
        cells = cells.cast(pa.time64(unit) if pa.types.is_time(cells.type) else pa.duration(unit))
    ticks = np.frombuffer(cells.buffers()[1], f"<{kind}8[{unit}]", len(cells) + cells.offset)[cells.offset :]
    return (
        np.where(as_numpy(cells.is_null(), "bool"), np.array("NaT", ticks.dtype), ticks) if cells.null_count else ticks
    )


def _written(cells: pa.Array) -> Ways:
    if is_text(cells.type):
        cells = as_strings(cells)
        # A cast that fails is slow, so the first cell tries it out.
        for unit, zone in product(("us", "ns"), (None, "UTC")):
            with suppress(pa.ArrowInvalid):
                cells[:1].cast(pa.timestamp(unit, zone))
                cells = cells.cast(pa.timestamp(unit, zone))
                break
        else:
            return _spelled_out(cells)
    return dict.fromkeys((DAY_FIRST, MONTH_FIRST), _ticks(cells, "M"))


def _without_fractions(cells: pa.Array) -> tuple[np.ndarray, ...]:
    """The text with :00:00.25 as :00:00.00, its cells' bounds, their first colons, and the microseconds taken out."""
    _, offsets, stored = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + cells.offset + 1)[cells.offset :]
    data = np.append(np.frombuffer(stored or b"", np.uint8, bounds[-1]), np.zeros(20, np.uint8))
    colons = np.append(np.flatnonzero(data == ord(":")), bounds[-1])
    colon, fractions = colons[colons[:-1].searchsorted(bounds[:-1])], np.zeros(len(cells), np.int64)
    rows = np.flatnonzero((data[colon + 3] == ord(":")) & np.isin(data[colon + 6], list(b".,")))
    for place in range(12):
        at = colon[rows] + 7 + place
        rows, at = (each[(at < bounds[rows + 1]) & (data[at] - ord("0") < 10)] for each in (rows, at))
        fractions[rows] += (data[at] - np.int64(ord("0"))) * (10**5 // 10**place)
        data[at] = ord("0")
    return data, bounds, colon, fractions


def _spelled_out(cells: pa.Array) -> Ways:
    """Days and times of day repeat, even if their pairs do not. So cells are cut in two, and each half read once."""
    data, bounds, colon, fractions = _without_fractions(cells)
    middle = np.where(colon < bounds[1:], np.maximum(colon - 2, bounds[:-1]), bounds[1:])
    codes, halves = coded(cut_text(data, np.append(np.column_stack([bounds[:-1], middle]), bounds[-1])))
    texts = as_texts(halves)
    days = np.array([(None, None) if ":" in text else dates.day_of(dates.bare_day(text)) for text in texts], DATES)
    times = np.array([dates.time_of_day(text.lstrip("Tt_")) if text else 0 for text in texts], _SPANS)
    moments = days[codes[::2]] + (times[codes[1::2]] + fractions.view(_SPANS))[:, None]
    for row in np.flatnonzero(np.isnat(moments).all(1)).tolist():
        moments[row] = np.array(found := dates.written_moment(as_texts(cells[row : row + 1])[0]), DATES)
        if found == (None, None):
            break
    # Where dots are written, the day comes first unless it cannot.
    dotted = re.match(r"\d\d?\.\d", texts[0]) and not np.isnat(moments[:, 0]).any()
    mark = "" if re.search(r"\d{4}", texts[0]) else SHORT_YEARS
    return {way + mark: moments[:, at].copy() for at, way in enumerate((DAY_FIRST, MONTH_FIRST)[: 1 if dotted else 2])}


def _numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """Whole ones stay whole: a float would round nanoseconds away."""
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        return _ticks(cells, "m") / np.timedelta64(1, "s")
    if pa.types.is_float32(cells.type):
        return widened(as_numpy(cells, "float32"))
    if not is_text(cells.type):
        return as_numpy(cells, "int64" if pa.types.is_integer(cells.type) else "float64")
    for type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(type)
            return _numbers(cells.cast(type), decimal)
    data, bounds, _, fractions = _without_fractions(as_strings(cells))
    codes, distinct = coded(cut_text(data, bounds))
    numbers = np.array([_number(text, decimal) for text in as_texts(distinct)])[codes]
    return np.round(numbers + fractions / 1e6, 6) if fractions.any() else numbers


def _number(text: str, decimal: str) -> float:
    if text.isdecimal() and len(text) < 20 and int(text) < 2**63:
        return int(text)
    if (time := dates.time_of_day(text)) is not None:
        return time / 1e6
    if span := dates.DURATION.fullmatch(text):
        return sum(unit * float(part) for unit, part in zip((86400, 3600, 60, 1, 86400), span.groups(0), strict=True))
    if text[:3].lower() in dates.MONTHS:
        return dates.MONTHS.index(text[:3].lower()) + 1
    return np.nan if (value := value_of(text, decimal)) is None else value


def _counted(cells: pa.Array, decimal: str) -> Ways:
    numbers = _numbers(cells, decimal)
    return ({} if (found := from_digits(numbers)) is None else {"digits": found}) | {"number": numbers}


def _within_day(cells: pa.Array, decimal: str) -> Ways:
    numbers = _numbers(cells, decimal)
    if pa.types.is_temporal(cells.type) or dates.time_of_day(as_texts(cells[:1])[0]) is not None:
        return {"": np.round(numbers * 1e6).astype(_SPANS)}
    ways = {}
    for way, (hours, minutes, seconds) in {
        ", hours": (numbers, 0, 0),
        ", hhmm": (numbers // 100, numbers % 100, 0),
        ", hhmmss": (numbers // 10_000, numbers // 100 % 100, numbers % 100),
    }.items():
        span = np.round((3600.0 * hours + 60 * minutes + seconds) * 1e6)
        ways[way] = np.where((hours <= 24) & (minutes < 60) & (seconds < 60), span, np.nan).astype(_SPANS)
    return ways


def _in_columns(cells: list[pa.Array], columns: list[Column], decimal: str) -> np.ndarray:
    """A year and what follows it, from the largest to the smallest unless their names say otherwise."""
    parts, names = [_numbers(each, decimal) for each in cells], [column.name.lower() for column in columns]
    ranks = [next((n for n, part in enumerate(_PARTS) if re.fullmatch(part, name)), -1) for name in names]
    if sorted(ranks) == list(range(len(ranks))):
        return from_parts([parts[ranks.index(rank)] for rank in range(len(ranks))])
    if re.fullmatch("q(uarter|tr)?", names[1]):
        return from_parts([parts[0], 3 * parts[1] - 2])
    if re.search("doy|year|jul|week", names[1]) or ranks[1] == 2:
        days = (parts[1] - 1) * (7 if "week" in names[1] else 1)
        return from_parts([parts[0], np.ones_like(days), np.ones_like(days), *parts[2:]]) + days.astype("m8[D]")
    return from_parts(parts)
