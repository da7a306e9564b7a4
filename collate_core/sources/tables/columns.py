"""Which columns of a table are its channels."""

import difflib
import re
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from collate_core.spec.axes import parse_axes
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.sequences import Location, Reading, Source

Kind = Literal["number", "date", "duration", "text", "list", "other", "index", "empty"]
DATE_NAME = re.compile(r"(?i)date|date[ _]?time|time[ _]?stamp")
CLOCK_NAME = re.compile(DATE_NAME.pattern + "|time|ds")
_INDEX_NAME = re.compile(r"Unnamed: 0(\.[0-9])?|__index_level_[0-9]+__")


class Column(NamedTuple):
    name: str
    kind: Kind
    readable: bool  # it holds numbers


def numeric_kind(name: str) -> Kind:
    """Numbers are no channel if they are dates, such as Unix times, or the row numbers that pandas writes."""
    if DATE_NAME.fullmatch(name):
        return "date"
    return "index" if _INDEX_NAME.fullmatch(name) else "number"


def _listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def named_columns(text: str, columns: list[Column], location: Location, flag: str) -> tuple[int, ...]:
    names = [column.name for column in columns]
    places = defaultdict(list)
    for position, name in enumerate(names):
        places[name.casefold()].append(position)
    wanted = [text] if text.casefold() in places else [name.strip() for name in text.split(",")]
    return tuple(_position(name, places[name.casefold()], columns, location, flag) for name in wanted)


def choose(
    columns: list[Column], location: Location, reading: Reading, taken: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The channels, or one column of classes; and notes on those left out unasked. `taken` have other roles."""
    if key := location.key or reading.key:
        chosen = named_columns(key, columns, location, "--key")
        for column in (columns[at] for at in chosen):
            if not column.readable and (len(chosen) > 1 or column.kind != "text"):
                raise UsageError(
                    f"the column {column.name} of {location} does not hold numbers",
                    "leave it out of --key; a column of classes needs a --stream of its own, and the clock is "
                    "--take t=time@A..B",
                )
        return chosen, ()
    channel = [column.kind == "number" and at not in taken for at, column in enumerate(columns)]
    rest = [c.name or "(unnamed)" for c, used in zip(columns, channel, strict=True) if not used and c.kind != "empty"]
    if not any(channel):
        raise DataError(
            f"{location} has no numeric columns; its columns are {_listed(rest)}",
            "if it lists files, give it to --list; if it has columns of vectors, name one with --key",
        )
    notes = [f"columns that are not channels: {_listed(rest)}"] if rest else []
    return tuple(at for at, used in enumerate(channel) if used), tuple(notes)


def _position(name: str, in_any_case: list[int], columns: list[Column], location: Location, flag: str) -> int:
    found = [position for position in in_any_case if columns[position].name == name] or in_any_case
    if not found:
        names = [column.name for column in columns]
        near = difflib.get_close_matches(name, names, 1)
        raise UsageError(
            f"{location} has no column {name!r}; its columns are {_listed(list(filter(None, names)))}",
            f"did you mean {near[0]}?" if near else f"name one or more of them, as in {flag} a,b",
        )
    if len(found) > 1:
        raise DataError(f"{location} has {len(found)} columns named {name}", "rename all but one")
    return found[0]


def table_source(location: Location, reading: Reading, steps: int, width: int, **fields: Any) -> Source:
    if reading.kind == "picture":
        raise UsageError(f"{location} is a table, which --kind picture cannot show", "drop --kind picture")
    axes = parse_axes(reading.axes or "TC")
    if axes.groups[0] != (("T", None),) or "S" in axes.letters or len(axes.groups) != (1 if axes.text == "T" else 2):
        raise UsageError(
            f"--axes {axes.text} does not fit the table {location}, whose rows are its steps",
            "drop --axes, or name the axes of a row, as in TN or T(N,C:3); ST makes a sequence of each row",
        )
    if axes.text == "T" and width > 1:
        raise UsageError(f"--axes T names no axis for the {width} columns of {location}", "choose one with --key")
    if axes.letters != "TC":
        fields["channels"] = ()
    shape = axes.unflattened((steps, width)[: len(axes.groups)], str(location))[1:]
    return Source(location, steps, axes.letters[1:], shape, **fields)
