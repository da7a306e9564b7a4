"""The signs that a table holds several series, for one whose series nobody has named."""

import re
import shlex

import numpy as np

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
    r"(?i)(.*[-_ .])?(sec(ond)?|min(ute)?|hour|hr|hh|(week)?day|dd|dy|do[wy]|week|mo(nth)?|mnth|mm|quarter|season)s?"
    r"([-_ ]?of.*|[-_ .].*)?"
)
_MOST_COLUMNS = 24
Codes = dict[int, np.ndarray]  # by column: a number for each row, the same for equal cells


def refuse_stacked(table: Table, location: Location, clock: tuple[int, ...], times: Ramps | None) -> None:
    if times is not None:
        steps = times.differences(np.zeros(1, int))
        if (steps > 0).all() or (steps < 0).all():
            return
    names = [column.name for column in table.columns]
    ids = [at for at, name in enumerate(names) if at not in clock and _ID_NAME.fullmatch(name) and _may_name(table, at)]
    counters = {} if times else _restarting_counters(table)
    if not (times or ids or counters):
        return
    others = [at for at in range(len(names)) if at not in (*clock, *ids) and _may_name(table, at)]
    others.sort(key=lambda at: table.columns[at].kind != "text")
    codes = _repeating(table, ids + others[:_MOST_COLUMNS] * bool(times or counters))
    found, trusted = list[int](), {at for at in codes if at in ids or table.columns[at].kind == "text"}
    for at, values in ({clock[0]: times.values()} if times else counters).items():
        own = {other: each for other, each in codes.items() if other != at}
        restarts = _changing_at_restarts(values, own)
        sign = (
            f"{names[at] or 'its clock'} starts over for each {{}}"
            if restarts
            else "its times repeat, once for each {}"
        )
        # A column that changes at every restart may yet come round again, as a product does in each shop.
        if found := (_explaining_repeats(values, own, trusted | {*restarts}) if restarts or times else []) or restarts:
            break
    if not found:
        found, sign = [at for at in ids if at in codes][:1], "{} has several values, which each repeat"
    if found:
        key = ",".join(names[at] for at in sorted(found))
        raise UsageError(
            f"{location} seems to hold several series: {sign.replace('{}', key)}",
            f"add --series {shlex.quote(key)} for a sequence each, or --series none if its rows are one series; "
            "--time names the clock",
        )


def _sampled(table: Table, column: int) -> list[float]:
    values = (value_of(cell, table.decimal) for cell in table.sample(column))
    return [np.nan if value is None else value for value in values]


def _may_name(table: Table, at: int) -> bool:
    column = table.columns[at]
    if column.kind == "text" or not column.name:
        return bool(column.name)
    return column.kind in ("number", "index") and all(value % 1 == 0 for value in _sampled(table, at))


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


def _repeating(table: Table, columns: list[int]) -> Codes:
    """Those of these columns that have several values, nearly all of which repeat."""
    chunks = [[Labelled.of([cells]) for cells in read().cells] for read in table.chunks((), tuple(columns)) if columns]
    codes = {}
    for at, own in zip(columns, zip(*chunks, strict=True), strict=True):
        runs, _ = numbered(list(own))
        if len(counts := np.bincount(runs.series, runs.lengths)) > 1 and (counts > 1).mean() >= 0.8:
            codes[at] = runs.series.repeat(runs.lengths)
    return codes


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


def _explaining_repeats(times: np.ndarray, codes: Codes, trusted: set[int]) -> list[int]:
    """Few columns that together with the time tell all rows apart. Plain numbers must fill a good part of that grid."""
    distinct, keys = np.unique(times, return_inverse=True)
    most = len(times) / len(distinct)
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
