"""Which columns of a table are its clock, and which tell its series apart."""

import re

from collate_core.sources.tables.columns import CLOCK_NAME, DATE_NAME, named_columns
from collate_core.sources.tables.dates import DURATION, time_of_day
from collate_core.sources.tables.table import Table
from collate_core.spec.errors import UsageError
from collate_core.spec.sequences import NONE, Location, Reading

_SERIES_NAMES = ("unique_id", "item_id", "episode_index")
_HOUR_NAME = re.compile(r"(?i)time|hour|hr")
_DURATION = re.compile(r"[0-9:.,]*:[0-9:.,]*|[0-9]+ days? .*")
_LIKE_A_DAY = re.compile(r"(?<![0-9.])(19|20)[0-9]{2}(?![0-9])|[0-9]([-/])\w+\2[0-9]")


def series_columns(table: Table, location: Location, reading: Reading) -> tuple[int, ...]:
    if reading.series:
        return () if reading.series == NONE else named_columns(reading.series, table.columns, location, "--series")
    names = [column.name.casefold() for column in table.columns]
    return tuple(names.index(name) for name in _SERIES_NAMES if name in names)[:1]


def clock_columns(table: Table, location: Location, reading: Reading) -> tuple[int, ...]:
    columns = table.columns
    if reading.time:
        return () if reading.time == NONE else named_columns(reading.time, columns, location, "--time")
    named = [at for at, column in enumerate(columns) if CLOCK_NAME.fullmatch(column.name)]
    written = [at for at, column in enumerate(columns) if column.kind == "date" and not column.readable]
    # 18.01.00 could be a date too, but under `time` it is not the day.
    written.sort(key=lambda at: (at not in named) + 2 * (time_of_day(table.sample(at)[0]) is not None))
    numeric = [at for at in named if columns[at].readable and columns[at].kind in ("number", "date", "index", "text")]
    numeric.sort(key=lambda at: not DATE_NAME.fullmatch(columns[at].name))
    numeric += [at for at in named if columns[at].kind == "duration" or _spells_durations(table, at)]
    for first in [*written, *numeric][:1]:
        return first, *_time_of_day(table, first)
    for at in named:
        cell = next(filter(None, table.sample(at)), "") if columns[at].kind == "text" else ""
        # A `time` may also be Lunch, or 18:30.
        if _LIKE_A_DAY.search(cell) or (
            cell and DATE_NAME.fullmatch(columns[at].name) and not _DURATION.fullmatch(cell)
        ):
            raise UsageError(
                f"the column {columns[at].name} of {location} has {cell[:60]!r}, which is no known form of date",
                "write dates as in 2024-01-31 18:30, or add --time none to take the rows as they are stored",
            )
    return ()


def _spells_durations(table: Table, at: int) -> bool:
    return table.columns[at].kind == "text" and any(map(DURATION.fullmatch, table.sample(at)))


def _time_of_day(table: Table, day: int) -> list[int]:
    days = table.sample(day)
    counted = table.columns[day].readable or table.columns[day].kind == "duration" or _spells_durations(table, day)
    if ":" in days[0] or (counted and not re.fullmatch(r"(19|20)\d{6}", days[0])):
        return []
    for at, column in enumerate(table.columns):
        named = bool(_HOUR_NAME.fullmatch(column.name))
        if column.kind == "number":
            if at != day and named and len(set(days)) < len(days) and all(map(str.isdecimal, table.sample(at))):
                return [at]
        elif at != day and (column.kind in ("text", "other", "duration") or (named and column.kind == "date")):
            cells = table.sample(at)
            # Beside distinct days, an unnamed one is more likely a sunrise.
            if time_of_day(cells[0]) is not None and (
                named or "time" in column.name.lower() or len(set(days)) < len(days)
            ):
                return [at]
    return []
