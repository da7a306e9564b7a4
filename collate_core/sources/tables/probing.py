"""Describes a table whose rows are steps: its channels or classes, its clock and its series."""

from typing import Any, NamedTuple

import numpy as np

from collate_core.sources.ordering import SORTED_NOTE, Ordered, Runs, in_order, require_one_way
from collate_core.sources.tables import spool
from collate_core.sources.tables.cells import MISSING
from collate_core.sources.tables.columns import choose, table_source
from collate_core.sources.tables.labels import Labelled, numbered, with_commas
from collate_core.sources.tables.passes import Times, each_chunk, readings, settled_clock, timed
from collate_core.sources.tables.roles import clock_columns, series_columns
from collate_core.sources.tables.stacking import refuse_stacked, refuse_stacked_within
from collate_core.sources.tables.table import Chunk, Table
from collate_core.sources.tables.times import read_times
from collate_core.sources.tables.wide import refuse_wide
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.natural import natural_order
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import NO_CLASS, Clock, Location, Parts, Reading, Source


class _Found(NamedTuple):
    """In a chunk."""

    rows: int
    offset: int | None
    whole: bool
    times: Times
    series: Any  # Labelled, if there are such columns
    classes: Any


class _Roles(NamedTuple):
    """Columns, by position."""

    clock: tuple[int, ...]
    series: tuple[int, ...]
    numbers: tuple[int, ...]
    classes: tuple[int, ...]


def probe_steps(table: Table, location: Location, reading: Reading) -> tuple[Source, bool]:
    """And whether the format's own reader gives its steps: not if rows have moved, or text has become numbers."""
    columns, clock = table.columns, clock_columns(table, location, reading)
    if not reading.axes:
        refuse_wide(table, location, bool(clock))
    series = series_columns(table, location, reading)
    chosen, notes = choose(columns, location, reading, (*clock, *series))
    if clock and not reading.time and any(c.kind == "date" and at not in clock for at, c in enumerate(columns)):
        notes += (f"the clock is {columns[clock[0]].name or 'the first column of dates'}; --time names another",)
    numbers, classes = (chosen, ()) if columns[chosen[0]].readable else ((), chosen)
    found, ordered, found_clock, parts = _survey(table, location, reading, _Roles(clock, series, numbers, classes))
    rows = [each.rows for each in found]
    fields, offsets = table.described(numbers), [each.offset for each in found]
    if classes:
        codes, known = _classes([each.classes for each in found], location, reading)
        fields |= {"dtype": "int64", "channels": (columns[classes[0]].name,), "classes": known, "width": 1}
        offsets = [spool.shelve(reading.shelf, part) for part in np.split(codes, np.cumsum(rows)[:-1])]
    kept = spool.spooled(reading.shelf, fields["dtype"], offsets, rows)
    if kept and reading.shelf and ordered.rows is not None:
        kept = spool.rearranged(reading.shelf, kept, fields["width"], ordered.rows)
    fields |= {
        "notes": (*notes, *fields.get("notes", ()), *[SORTED_NOTE] * ordered.sorted),
        "whole": not classes and all(each.whole for each in found),
        "parts": parts,
    }
    source = table_source(location, reading, sum(rows), clock=found_clock, spooled=kept, **fields)
    return source, ordered.rows is None and all(columns[at].kind != "text" for at in chosen)


def order_of_rows(table: Table, location: Location, reading: Reading) -> tuple[Clock | None, Parts | None]:
    """For a column of pictures, which are read as they lie."""
    clock, series = clock_columns(table, location, reading), series_columns(table, location, reading)
    if not (clock or series):
        return None, None
    _, ordered, found_clock, parts = _survey(table, location, reading, _Roles(clock, series, (), ()))
    if ordered.rows is not None:
        raise DataError(
            f"{location} holds pictures, and its rows are not in the order of their series and times",
            "sort the file, or take it as it is with --time none --series none",
        )
    return found_clock, parts


def _survey(
    table: Table, location: Location, reading: Reading, roles: _Roles
) -> tuple[list[_Found], Ordered, Clock | None, Parts | None]:
    clock, series, numbers, classes = roles
    timing = [table.columns[at] for at in clock]

    def take(chunk: Chunk) -> _Found:
        values, named = chunk.values, chunk.cells[len(clock) :]
        return _Found(
            len(values),
            spool.shelve(reading.shelf, values),
            _is_whole(values),
            timed(read_times(chunk, timing, table.decimal)) if clock else {},
            Labelled.of(named[: len(series)]) if series else None,
            Labelled.of(named[-1:]) if classes else None,
        )

    if not (found := each_chunk(table, numbers, (*clock, *series, *classes), take, reading.threads)):
        raise DataError(f"{location} has no rows of data", SKIP_HINT)
    rows, times, name = [each.rows for each in found], [each.times for each in found], ",".join(c.name for c in timing)
    runs, names = numbered([each.series for each in found]) if series else (Runs.single(sum(rows)), [])
    if "" in names:
        row = int(runs.lengths[: (runs.series == names.index("")).argmax()].sum())
        raise DataError(f"data row {row + 1:,} of {location} names no series", "fill in its id, or remove the row")
    if not (series or reading.series):
        ways = readings(times, name, location) if clock else []
        rising = [way for way in ways if (way.differences(np.zeros(1, int)) > 0).all()]
        refuse_stacked(table, location, clock, next(iter(rising + ways), None))
    ordered, found_clock = settled_clock(times, runs, name, location) if clock else (in_order(runs, None), None)
    if (
        series
        and not reading.series
        and (not ordered.times or not ordered.times.differences(ordered.bounds[:-1]).all())
    ):
        refuse_stacked_within(
            table, location, clock, readings(times, name, location)[0] if clock else None, series[0], runs
        )
    if found_clock and not reading.time:
        require_one_way(ordered, found_clock, location)
    return found, ordered, found_clock, _parts(ordered.runs, names, location) if series else None


def _is_whole(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind != "b"
    return not any((part > np.floor(part)).any() for part in (values[:16], values))


def _classes(chunks: list[Labelled], location: Location, reading: Reading) -> tuple[np.ndarray, tuple[str, ...]]:
    runs, names = numbered(chunks)
    limits.enforce(str(location), len(names), limits.CLASSES, "classes", "name another column", UsageError)
    # "None" is a common name for a class.
    known = sorted(set(names) - (MISSING - {"None"}) - {reading.missing_text})
    places = {name: place for place, name in enumerate(known)}
    return np.array([places.get(name, NO_CLASS) for name in names])[runs.series].repeat(runs.lengths), tuple(known)


def _parts(runs: Runs, names: list[str], location: Location) -> Parts:
    limits.enforce(str(location), len(names), limits.SEQUENCES, "series", "check --series", UsageError)
    places = {names[code]: place for place, code in enumerate(runs.series.tolist())}
    order = natural_order(names)
    return Parts(
        Ramps.of(runs.lengths), with_commas(list(places)), Ramps.of(np.array([places[name] for name in order]))
    )
