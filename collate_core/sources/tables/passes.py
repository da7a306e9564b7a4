"""One pass over all rows of a table, on several threads, and the clock that it finds."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from collate_core.sources.ordering import Ordered, Runs, in_order
from collate_core.sources.tables.table import Chunk, Table
from collate_core.sources.tables.times import DAY_FIRST, MONTH_FIRST, SHORT_YEARS, Ways
from collate_core.spec.breaks import find_breaks
from collate_core.spec.calendars import STANDARD, from_parts
from collate_core.spec.errors import DataError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import DOUBT_HINT, Clock, Location
from collate_core.system.threads import map_ahead

_CENTURY = np.timedelta64(1200, "M")
T = TypeVar("T")
Times = dict[str, Ramps]  # of a chunk, in each way that it can be read


def each_chunk(
    table: Table, numbers: tuple[int, ...], others: tuple[int, ...], take: Callable[[Chunk], T], threads: int
) -> list[T]:
    return list(map_ahead(lambda read: take(read()), table.chunks(numbers, others), threads if threads > 1 else 0))


def timed(ways: Ways) -> Times:
    ramps = {key: Ramps.of(times) for key, times in {id(times): times for times in ways.values()}.items()}
    return {way: ramps[id(times)] for way, times in ways.items()}


def readings(chunks: list[Times], name: str, location: Location) -> list[Ramps]:
    """The likeliest way to read all rows, and the same with day and month swapped if that fits too."""
    ways = [way for way in chunks[0] if all(way in chunk for chunk in chunks)]
    if not ways:
        raise DataError(f"the dates in {name} of {location} are written in several ways", DOUBT_HINT)
    rivals = {ways[0], ways[0].replace(DAY_FIRST, MONTH_FIRST)}
    distinct = dict.fromkeys(tuple(chunk[way] for chunk in chunks) for way in ways if way in rivals)
    found = [Ramps.chained(list(each)) for each in distinct]
    return list(map(_in_one_span, found)) if SHORT_YEARS in ways[0] else found


def _in_one_span(times: Ramps) -> Ramps:
    """Years of two digits were read as 1969 to 2068. But 60 to 80 is twenty years, not two stretches eighty apart."""
    dates = times.values()
    months = dates.astype("M8[M]")
    distinct = np.unique(months)
    last = distinct[np.diff(distinct, append=distinct[0] + _CENTURY).argmax()]
    return Ramps.of(np.where(months > last, months - _CENTURY + (dates - months), dates))


def _year_first(chunks: list[Times]) -> Ramps | None:
    """24/03/15 was read as a day in 2015, and may be one in 2024."""
    way = next((way for way in chunks[0] if way.startswith(DAY_FIRST + SHORT_YEARS)), "")
    if not way or not all(way in chunk for chunk in chunks):
        return None
    dates = Ramps.chained([chunk[way] for chunk in chunks]).values()
    days, months = dates.astype("M8[D]"), dates.astype("M8[M]")
    year, month = np.divmod(months.view(np.int64), 12)
    swapped = from_parts([2001 + (days - months).view(np.int64), month + 1, (1970 + year) % 100]) + (dates - days)
    return None if np.isnat(swapped).any() else Ramps.of(swapped)


def settled_clock(chunks: list[Times], runs: Runs, name: str, location: Location) -> tuple[Ordered, Clock]:
    """Of two readings, the one in which the rows are in order wins, or else the one with fewer breaks."""
    first, *other = (in_order(runs, times) for times in readings(chunks, name, location))
    if times := _year_first(chunks):
        third = in_order(runs, times)
        # Rows that were sorted as text are in its order too, so it must also close holes.
        if not third.wavers and len(_breaks(third)) < min(len(_breaks(each)) for each in (first, *other)):
            return third, third.clock(name)
    if not other:
        return first, first.clock(name)
    best, second = sorted([first, *other], key=_flaws)
    if doubtful := _flaws(best) == _flaws(second):
        mine, theirs = (np.zeros(0) if each.rows is None else each.rows for each in (best, second))
        if not np.array_equal(mine, theirs) or not np.array_equal(_breaks(best), _breaks(second)):
            raise DataError(f"the dates in {name} of {location} may have the day or the month first", DOUBT_HINT)
    return best, best.clock(name, doubtful=doubtful)


def _breaks(ordered: Ordered) -> np.ndarray:
    assert ordered.times is not None
    return find_breaks(ordered.times.values(), ordered.bounds, STANDARD)


def _flaws(ordered: Ordered) -> tuple[bool, int]:
    return ordered.wavers, len(_breaks(ordered))
