"""The signs that a table holds several series, for one whose series nobody has named."""

import re
import shlex

import numpy as np

from collate_core.sources.ordering import Runs
from collate_core.sources.tables.cells import value_of
from collate_core.sources.tables.labels import Labelled, numbered
from collate_core.sources.tables.table import Table
from collate_core.spec.errors import UsageError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Location

_THINGS = (
    "subject|unit|user|patient|participant|person|engine|machine|device|sensor|station|site|store|shop|item|sku|product"
    "|series|symbol|ticker|episode|trial|session|run|recording|sequence|trajectory|track|vehicle|meter|customer|building"
)
_ID_NAME = re.compile(rf"(?i:({_THINGS})[-_ .]?(id|no|nr|nbr|num|number|name|index)?|(.*[-_ .])?id)|.*[a-z](Id|ID)")
_CALENDAR_NAME = re.compile(
    r"(?i)(.*[-_ .])?(sec(ond)?|min(ute)?|hour|hr|hh|(week)?day|dd|dy|do[wy]|week|mo(n|nth)?|mnth|mm"
    r"|quarter|qtr|season)s?([-_ ]?of.*|[-_ .].*)?"
)
_STEP_NAME = re.compile(r"t|(?i:year|yr|period|step|frame|cycle|(time|frame)[-_ .]?(idx|index|step))")
_PLACE_NAME = re.compile(r"(?i)lat(itude)?|lon(g|gitude)?|depth|lev(el)?")
_MOST_COLUMNS = 24
_REPEATS = "its times repeat, once for each {}"
Codes = dict[int, np.ndarray]  # by column: a number for each row, the same for equal cells


def refuse_stacked(table: Table, location: Location, clock: tuple[int, ...], times: Ramps | None) -> None:
    if times is not None:
        steps = times.differences(np.zeros(1, int))
        if (steps > 0).all() or (steps < 0).all():
            return
    ids, others = _candidates(table, clock)
    clocks = {clock[0]: times.values()} if times else _restarting_counters(table)
    codes = _repeating(table, ids + others * bool(clocks))
    if times is not None and not steps.any():  # one moment of many series, as in a file a day
        codes |= _coded(table, [at for at in others if table.columns[at].kind == "text"] + ids)
    for at, values in clocks.items():
        own = {other: each for other, each in codes.items() if other != at}
        if restarts := _changing_at_restarts(values, own):
            # A column that changes at every restart may yet come round again, as a product does in each shop.
            found = _explaining_repeats(table, values, own, {*ids, *restarts}) or restarts
            name = table.columns[at].name
            counter = f"column {name}" if name.isdecimal() else name or "its clock"
            _refuse(table, location, found, f"{counter} starts over for each {{}}")
        if times:
            _refuse(table, location, _explaining_repeats(table, values, own, {*ids}), _REPEATS)
    _refuse(table, location, [at for at in ids if at in codes][:1], "{} has several values, which each repeat")
    if not times:
        _refuse(table, location, _explaining_steps(table, others), _REPEATS)


def refuse_stacked_within(
    table: Table, location: Location, clock: tuple[int, ...], times: Ramps | None, series: int, runs: Runs
) -> None:
    """For series that were found by their column's name: an `item_id` may be sold in several shops."""
    ids, others = _candidates(table, (*clock, series))
    for at, values in ({clock[0]: times.values()} if times else _restarting_counters(table)).items():
        keys = _combined([runs.series.repeat(runs.lengths), values])
        if keys.max() + 1 < len(keys):
            # Without a clock, whole numbers that tell the rows apart are more likely the steps themselves.
            columns = [each for each in others if times or table.columns[each].kind == "text"]
            codes = _repeating(table, [each for each in ids + columns if each != at])
            if found := _explaining_repeats(table, keys, codes, {*ids}):
                _refuse(table, location, [series, *found], _REPEATS)


def _refuse(table: Table, location: Location, found: list[int], sign: str) -> None:
    if found:
        key = ",".join(table.columns[at].name for at in sorted(found))
        raise UsageError(
            f"{location} seems to hold several series: {sign.replace('{}', key)}",
            f"add --series {shlex.quote(key)} for a sequence each, or --series none if its rows are one series; "
            "--time names the clock",
        )


def _candidates(table: Table, taken: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The columns that could name series: those named like an id, and some others, texts first."""
    columns = [at for at in range(len(table.columns)) if at not in taken and _may_name(table, at)]
    ids = [at for at in columns if _ID_NAME.fullmatch(table.columns[at].name)]
    others = sorted((at for at in columns if at not in ids), key=lambda at: table.columns[at].kind != "text")
    return ids, others[:_MOST_COLUMNS]


def _combined(columns: list[np.ndarray]) -> np.ndarray:
    """A number for each row, the same for rows that are equal in all of these."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        keys = np.unique(keys * (codes.max() + 1) + codes, return_inverse=True)[1]
    return keys


def _explaining_steps(table: Table, columns: list[int]) -> list[int]:
    """Without a clock, `year` or `step` and the calendar's columns stand in for one. Texts may explain its repeats."""
    names = [column.name for column in table.columns]
    steps = [at for at, name in enumerate(names) if _STEP_NAME.fullmatch(name)]
    parts = [at for at, name in enumerate(names) if at in steps or _CALENDAR_NAME.fullmatch(name)]
    parts = [at for at in parts if table.columns[at].kind in ("number", "index", "text")][:_MOST_COLUMNS]
    texts = [at for at in columns if at not in parts and table.columns[at].kind == "text"]
    if not ({*steps} & {*parts} and (codes := _repeating(table, texts))):
        return []
    return _explaining_repeats(table, _combined(list(_coded(table, parts).values())), codes, set())


def _sampled(table: Table, column: int) -> list[float]:
    values = (value_of(cell, table.decimal) for cell in table.sample(column))
    return [np.nan if value is None else value for value in values]


def _may_name(table: Table, at: int) -> bool:
    column = table.columns[at]
    if column.kind == "text" or not column.name:
        return bool(column.name)
    return column.kind in ("number", "index") and (
        bool(_PLACE_NAME.fullmatch(column.name)) or all(value % 1 == 0 for value in _sampled(table, at))
    )


def _restarting_counters(table: Table) -> dict[int, np.ndarray]:
    """The values of the columns that go up in even steps, and now and then start over."""
    steps: dict[int, float] = {}
    for at, column in enumerate(table.columns):
        if column.kind in ("number", "index") and len(steps) < _MOST_COLUMNS and len(table.sample(at)) > 2:
            first, second, third = (value_of(cell, table.decimal) or 0 for cell in table.sample(at)[:3])
            even = abs(third - 2 * second + first) <= 1e-6 * (second - first) or third == first == second - 1
            if second > first and even and not _CALENDAR_NAME.fullmatch(column.name):
                steps[at] = second - first
    if not steps:
        return {}
    counters = np.concatenate([read().values for read in table.chunks(tuple(steps), ())]).T.astype(np.float64)
    found = {}
    for (at, step), values in zip(steps.items(), counters, strict=True):
        differences = np.diff(values)
        if (back := differences < 0).any() and np.isclose(differences[~back], step).mean() >= 0.9:
            found[at] = values
    return found


def _coded(table: Table, columns: list[int]) -> Codes:
    if not columns:
        return {}
    chunks = [[Labelled.of([cells]) for cells in read().cells] for read in table.chunks((), tuple(columns))]
    runs = (numbered(list(own))[0] for own in zip(*chunks, strict=True))
    return {at: each.series.repeat(each.lengths) for at, each in zip(columns, runs, strict=True)}


def _repeating(table: Table, columns: list[int]) -> Codes:
    """Those of these columns that have several values, nearly all of which repeat."""
    codes = _coded(table, columns).items()
    return {at: each for at, each in codes if len(counts := np.bincount(each)) > 1 and (counts > 1).mean() >= 0.8}


def _changing_at_restarts(values: np.ndarray, codes: Codes) -> list[int]:
    restarts = min(values[1:] <= values[:-1], values[1:] >= values[:-1], key=np.count_nonzero)
    changes = {at: each[1:] != each[:-1] for at, each in codes.items()}
    # In shuffled rows, anything changes where the clock goes back.
    chance, left, found = restarts.mean(), restarts.copy(), []
    changes = {at: each for at, each in changes.items() if restarts[each].mean() >= max(0.2, min(1, 1.5 * chance))}
    while changes and left.any():
        at = max(changes, key=lambda at: np.count_nonzero(changes[at] & left))
        if (left & (own := changes.pop(at))).any():
            found.append(at)
            left &= ~own
    return found if np.count_nonzero(left) <= 0.1 * np.count_nonzero(restarts) else []


def _explaining_repeats(table: Table, times: np.ndarray, codes: Codes, trusted: set[int]) -> list[int]:
    """Few columns that together with the time tell all rows apart.

    A stray repeat differs in many columns by chance. So unless a column is trusted, a tenth of the times must repeat
    for a text to count, and numbers must fill a good part of the grid that they make with the times.
    """
    distinct, keys = np.unique(times, return_inverse=True)
    most = len(times) / len(distinct)
    trusted = trusted | {at for at in codes if most >= 1.1 and table.columns[at].kind == "text"}
    codes = {at: each for at, each in codes.items() if at in trusted or (most >= 1.5 and each.max() < 2 * most)}
    count, found = len(distinct), []
    while codes and count < len(times):
        joined = {at: np.unique(keys * (each.max() + 1) + each, return_inverse=True) for at, each in codes.items()}
        at = max(joined, key=lambda at: (len(joined[at][0]) > count and at in trusted, len(joined[at][0])))
        if len(joined[at][0]) == count:
            break
        count, keys = len(joined[at][0]), joined[at][1]
        found.append(at)
        del codes[at]
    return found if len(times) - count <= 0.01 * (len(times) - len(distinct)) else []
