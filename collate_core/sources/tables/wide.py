"""Tables with a series in each row, in its cells or in a list: `--axes ST`."""

import re
from collections import Counter
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa

from collate_core.sources.ordering import SORTED_NOTE, Runs, in_order
from collate_core.sources.tables import spool
from collate_core.sources.tables.arrow import as_numpy, from_numpy, from_texts, is_list
from collate_core.sources.tables.columns import Column, named_columns
from collate_core.sources.tables.dates import is_date
from collate_core.sources.tables.labels import Labelled, numbered, with_commas
from collate_core.sources.tables.nesting import lengths_of
from collate_core.sources.tables.passes import Times, each_chunk, settled_clock, timed
from collate_core.sources.tables.table import Chunk, Table
from collate_core.sources.tables.times import read_times
from collate_core.spec.dtypes import common_dtype
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.ramps import Ramps
from collate_core.spec.runs import bounds_of, spread
from collate_core.spec.sequences import NONE, Location, Parts, Reading, Source

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")
_NESTED_HINT = "use --axes SCT if an inner list is a channel (GluonTS) or STC if it is a step; or choose with --key"
_DATES = [Column("of the header", "date", False)]


def _step_columns(table: Table) -> tuple[int, ...]:
    """Those whose headers are dates, or one prefix numbered consecutively; if they are most of the numbers."""
    numeric = [at for at, column in enumerate(table.columns) if column.kind in ("number", "empty") and column.name]
    if dated := [at for at in numeric if is_date(table.columns[at].name)]:
        return tuple(dated) if 2 * len(dated) > len(numeric) > 1 else ()
    matches = {at: match for at in numeric if (match := _NUMBERED.fullmatch(table.columns[at].name))}
    for prefix, count in Counter(match[1] for match in matches.values()).most_common(1):
        numbers = {at: int(match[2]) for at, match in matches.items() if match[1] == prefix}
        if count > 1 and 10 * count >= 9 * len(numeric) and set(np.diff(list(numbers.values())).tolist()) == {1}:
            return tuple(numbers)
    return ()


def refuse_wide(table: Table, location: Location, has_clock: bool) -> None:
    """For a table without --axes."""
    names, kinds = ([getattr(column, field) for column in table.columns] for field in ("name", "kind"))
    first = next((at for at, kind in enumerate(kinds) if kind != "index"), 0)
    named = kinds[first] == "text" and len(set(table.sample(first))) == len(table.sample(first))
    steps = () if has_clock else _step_columns(table)
    # Beside lists alone, a date is where each series starts.
    lists = "list" in kinds and (not has_clock or "number" not in kinds)
    gluonts = lists and {("start", "date"), ("target", "list")} <= set(zip(names, kinds, strict=True))
    if (named and (lists or steps)) or gluonts or (steps and is_date(names[steps[0]])):
        raise UsageError(
            f"{location} seems to hold a series in each row" + f", named by {names[first] or 'its index'}" * named,
            "add --axes ST for a sequence a row, or --axes TC if its rows are steps",
        )


def probe_rows(table: Table, location: Location, reading: Reading) -> Source:
    columns, key = table.columns, location.key or reading.key
    lists = tuple(at for at, column in enumerate(columns) if column.kind == "list" and column.readable)
    plain = tuple(at for at, column in enumerate(columns) if column.kind in ("number", "empty") and column.name)
    ids = tuple(at for at, column in enumerate(columns) if column.kind == "text")[:1]
    if reading.series:
        ids = () if reading.series == NONE else named_columns(reading.series, columns, location, "--series")
    chosen = named_columns(key, columns, location, "--key") if key else lists or _step_columns(table) or plain
    chosen = tuple(at for at in chosen if at not in ids)
    if not chosen or not all(columns[at].readable for at in chosen) or 0 < len({*chosen} & {*lists}) < len(chosen):
        raise UsageError(f"{location} has no series of numbers in its rows", "name their columns with --key")
    listed, timeless = chosen[0] in lists, reading.time == NONE
    clocks = tuple(at for at, column in enumerate(columns) if column.kind == "list" and not column.readable)[:1]
    clocks = clocks if listed and not timeless else ()
    if reading.time and not timeless and [reading.time] != [columns[at].name for at in clocks]:
        raise UsageError(
            f"--time {reading.time} is no clock for the rows of {location}, which need a date for each step",
            "drop --time and count steps, as in --split-time train=rest,val=28; or write dates in the header or a list",
        )
    header = None
    if not (listed or timeless) and all(is_date(columns[at].name) for at in chosen):
        cells = Chunk(np.zeros(0), [from_texts([columns[at].name for at in chosen])], lambda _: str(location))
        ordered, dates = settled_clock(
            [timed(read_times(cells, _DATES, "."))], Runs.single(len(chosen)), "its header", location
        )
        chosen, header = chosen if ordered.rows is None else tuple(chosen[at] for at in ordered.rows), dates

    def take(chunk: Chunk) -> tuple[np.ndarray, np.ndarray, int | None, Times, Labelled | None]:
        named, cells = chunk.cells[: len(ids)], chunk.cells[len(ids) :]
        cells = [channel for each in cells for channel in _channels(each, reading.axes, chunk)]
        values, lengths = _from_lists(cells, len(cells) - len(clocks), chunk) if listed else _from_cells(chunk.values)
        times = {}
        if clocks and len(values):
            place = partial(_place_of_step, chunk, bounds_of(lengths))
            times = read_times(
                Chunk(values, [cells[-1].flatten()], place), [columns[clocks[0]]._replace(kind="date")], "."
            )
        elif header and len(values):
            times = {"": header.times.at(spread(lengths * 0, lengths))}
        return (
            values[:0],
            lengths,
            spool.shelve(reading.shelf, values),
            timed(times),
            Labelled.of(named) if ids else None,
        )

    numbers, others = ((), (*ids, *chosen, *clocks)) if listed else (chosen, ids)
    found = each_chunk(table, numbers, others, take, reading.threads)
    if not any(counts.any() for _, counts, *_ in found):
        raise DataError(f"{location} has no rows of data", SKIP_HINT)
    kinds, counts, offsets, times, labels = zip(*found, strict=True)
    lengths, dtype, rows = np.concatenate(counts), kinds[0].dtype.name, [int(count.sum()) for count in counts]
    width, *other = {each.shape[1] if listed else 1 for each in kinds}
    if other:
        raise DataError(f"the rows of {location} differ in their number of channels", _NESTED_HINT)
    names = _distinct(list(labels), len(lengths), location) if ids else []
    if empty := np.count_nonzero(lengths == 0):
        names = [names[row] if ids else str(row) for row in np.flatnonzero(lengths).tolist()]
        lengths, offsets, times = lengths[lengths > 0], tuple(compress(offsets, rows)), tuple(compress(times, rows))
    kept = spool.spooled(reading.shelf, dtype, list(offsets), list(filter(None, rows)))
    runs = Runs(np.arange(len(lengths)), lengths)
    clock = None
    if header:
        clock = in_order(runs, Ramps.chained([each[""] for each in times])).clock(header.name, doubtful=header.doubtful)
    elif clocks:
        ordered, clock = settled_clock(list(times), runs, columns[clocks[0]].name, location)
        if kept and reading.shelf and ordered.rows is not None:
            kept = spool.rearranged(reading.shelf, kept, width, ordered.rows)
    several = width > 1 or reading.axes != "ST"
    return Source(
        location,
        sum(rows),
        "C" * several,
        (width,) * several,
        dtype,
        channels=tuple(columns[at].name for at in chosen) * (several and listed and width == len(chosen)),
        parts=Parts(Ramps.of(lengths), with_commas(names)),
        clock=clock,
        notes=(SORTED_NOTE,) * any(each.reordered for each in (header, clock) if each)
        + (f"rows without any value, which are no series: {empty:,}",) * bool(empty),
        spooled=kept,
    )


def _place_of_step(chunk: Chunk, bounds: np.ndarray, step: int) -> str:
    return chunk.place(int(bounds.searchsorted(step, "right")) - 1)


def _from_cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Empty cells at the end of a row shorten it."""
    kept = np.logical_or.accumulate(values[:, ::-1] == values[:, ::-1], axis=1)[:, ::-1]
    return values[kept], kept.sum(1)


def _channels(cells: pa.Array, axes: str | None, chunk: Chunk) -> list[pa.Array]:
    """A column of lists of lists, as a column of lists for each channel."""
    if not is_list(cells.type.value_type):
        return [cells]
    inner = cells.flatten()
    width, *other = set(lengths_of(cells if axes == "SCT" else inner).tolist()) or {0}
    if axes == "ST" or other or not width or is_list(inner.type.value_type):
        raise UsageError(f"from {chunk.place(0)} on are lists of lists, which do not fit --axes {axes}", _NESTED_HINT)
    parts = inner if axes == "SCT" else inner.flatten()
    found = [parts.take(from_numpy(np.arange(at, len(parts), width))) for at in range(width)]
    bounds = from_numpy(bounds_of(lengths_of(cells)))
    return found if axes == "SCT" else [pa.LargeListArray.from_arrays(bounds, each) for each in found]


def _from_lists(cells: list[pa.Array], count: int, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([lengths_of(each) for each in cells])
    for row in np.flatnonzero((lengths != lengths[0]).any(0))[:1].tolist():
        raise DataError(f"{chunk.place(row)} has lists of differing lengths", "choose those of one length with --key")
    # Any later row may have a null, so whole numbers become floats.
    dtype = common_dtype("float32" if each.type.value_type == pa.float32() else "float64" for each in cells[:count])
    return np.column_stack([as_numpy(each.flatten(), dtype) for each in cells[:count]]), lengths[0]


def _distinct(labels: list[Labelled], rows: int, location: Location) -> list[str]:
    runs, names = numbered(labels)
    if len(names) < rows:
        twice = with_commas(names)[np.bincount(runs.series, runs.lengths).argmax()]
        raise UsageError(
            f"{location} has several rows named {twice!r}",
            "name the columns that tell its rows apart with --series, or add --series none to number them",
        )
    return [names[code] for code in runs.series.tolist()]
