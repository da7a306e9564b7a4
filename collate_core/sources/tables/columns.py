"""Which columns of a table are its channels."""

import difflib
import re
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from collate_core.spec.axes import parse_axes
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.sequences import Location, Reading, Source

Kind = Literal["number", "date", "text", "index", "empty"]
_DATE_NAME = re.compile(r"(?i)date|date[ _]?time|time[ _]?stamp")
_INDEX_NAME = re.compile(r"Unnamed: 0(\.[0-9])?|__index_level_[0-9]+__")


class Column(NamedTuple):
    name: str
    kind: Kind
    readable: bool  # --key may ask for it


def numeric_kind(name: str) -> Kind:
    """Numbers are no channel if they are dates, such as Unix times, or the row numbers that pandas writes."""
    if _DATE_NAME.fullmatch(name):
        return "date"
    return "index" if _INDEX_NAME.fullmatch(name) else "number"


def _listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def choose(columns: list[Column], location: Location, reading: Reading) -> tuple[list[int], tuple[str, ...]]:
    """The positions of the channels, and notes on the columns that were left out unasked."""
    names = [column.name for column in columns]
    if key := location.key or reading.key:
        wanted = [key] if key in names else [name.strip() for name in key.split(",")]
        places = defaultdict(list)
        for position, name in enumerate(names):
            places[name.casefold()].append(position)
        return [_position(name, places[name.casefold()], columns, location) for name in wanted], ()
    chosen = [position for position, column in enumerate(columns) if column.kind == "number"]
    rest = [column.name or "(unnamed)" for column in columns if column.kind not in ("number", "empty")]
    if not chosen:
        raise DataError(
            f"{location} has no numeric columns; its columns are {_listed(rest)}",
            "if it lists files, give it to --list; if it has columns of vectors, name one with --key",
        )
    notes = [f"columns that are not channels: {_listed(rest)}"] if rest else []
    if all(column.kind != "date" for column in columns):
        unread = [column.name for column in columns if column.kind == "text" and _DATE_NAME.fullmatch(column.name)]
        notes += [f"the column {name} is not in a known form of date, so its order was not checked" for name in unread]
    return chosen, tuple(notes)


def _position(name: str, in_any_case: list[int], columns: list[Column], location: Location) -> int:
    found = [position for position in in_any_case if columns[position].name == name] or in_any_case
    if not found:
        names = [column.name for column in columns]
        near = difflib.get_close_matches(name, names, 1)
        raise UsageError(
            f"{location} has no column {name!r}; its columns are {_listed(list(filter(None, names)))}",
            f"did you mean {near[0]}?" if near else "name one or more of them, as in --key a,b",
        )
    if len(found) > 1:
        raise DataError(f"{location} has {len(found)} columns named {name}", "rename all but one")
    if not columns[found[0]].readable:
        raise UsageError(f"the column {name} of {location} does not hold numbers", "leave it out of --key")
    return found[0]


def table_source(location: Location, reading: Reading, steps: int, width: int, **fields: Any) -> Source:
    if not steps:
        raise DataError(f"{location} has no rows of data", SKIP_HINT)
    if reading.kind == "picture":
        raise UsageError(f"{location} is a table, which --kind picture cannot show", "drop --kind picture")
    axes = parse_axes(reading.axes or "TC")
    if axes.groups[0] != (("T", None),) or "S" in axes.letters or len(axes.groups) != (1 if axes.text == "T" else 2):
        raise UsageError(
            f"--axes {axes.text} does not fit the table {location}, whose rows are its steps",
            "drop --axes, or name the axes of a row, as in TN or T(N,C:3)",
        )
    if axes.text == "T" and width > 1:
        raise UsageError(f"--axes T names no axis for the {width} columns of {location}", "choose one with --key")
    if axes.letters != "TC":
        fields["channels"] = ()
    shape = axes.unflattened((steps, width)[: len(axes.groups)], str(location))[1:]
    return Source(location, steps, axes.letters[1:], shape, **fields)
