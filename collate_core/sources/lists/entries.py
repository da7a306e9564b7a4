"""What each line of a list says: its sequence, label, split and range."""

import os
import re
from itertools import islice
from typing import Any

import msgspec

from collate_core.sources.delimited import composed, long_cells
from collate_core.sources.lists.columns import Columns, Meanings
from collate_core.sources.lists.ranges import LENGTH, STEPS, TIMES, own_end, seconds
from collate_core.sources.lists.records import place, read_records
from collate_core.sources.suffixes import split_key
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import shown


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One line of a list."""

    file: str
    line: int
    name: str  # a path or an id
    label: str | None
    split: str | None
    begin: int | None
    end: int | None
    columns: dict[str, Any]
    since: float | None = None  # `from` and `to`, in seconds
    until: float | None = None
    kinetics: bool = False  # it has times, and must name a clip that was cut by them

    @property
    def folder(self) -> str:
        return os.path.dirname(split_key(self.file)[0])

    def __str__(self) -> str:
        return place(self.file, self.line)


def read_lists(options: InputOptions) -> list[list[Entry]]:
    columns = Columns.of(options.columns)
    if options.fps and any(map(columns.mapped.get, STEPS)):
        raise UsageError(
            "--columns maps begin or end, which count the file's frames, but --fps picks other steps",
            "map the range's seconds to from and to, or drop --fps",
        )
    return [_read_list(path, split, columns, prefer_id=bool(options.stream)) for split, path in options.list]


@long_cells()
def _read_list(path: str, split: str | None, columns: Columns, prefer_id: bool) -> list[Entry]:
    records = dict(islice(read_records(path, columns), limits.SEQUENCES + 1))
    limits.enforce(path, len(records), limits.SEQUENCES, "lines", "divide the list", CollateError)
    if not records:
        raise CollateError(f"{shown(path)} lists no sequences", "write a path or an id on each line")
    meanings, entries = Meanings.of(columns, records.values(), prefer_id, shown(path)), []
    for line, values in records.items():
        try:
            entries.append(_entry(path, line, values, split, meanings))
        except CollateError as problem:
            raise CollateError(f"{place(path, line)} {problem.message}", problem.hint) from None
    return entries


def _entry(path: str, line: int, values: dict[str, Any], split: str | None, meanings: Meanings) -> Entry:
    fields = meanings.fields | {"path": next((name for name in meanings.names if name in values), "path")}
    texts = {meaning: _text(own_end(values.get(name), meaning), name) for meaning, name in fields.items()}
    for each in fields.values():
        values.pop(each, None)
    name, own_split, label = texts["path"], texts.get("split"), texts.get("label")
    if name is None or "\0" in name:
        raise CollateError("has no path or id", "give every line one, and name its column, as in --columns path=clip")
    if split and own_split and own_split != split:
        raise CollateError(
            f"has split {own_split}, but --list gives the whole file to {split}", f"leave out {split}= before the file"
        )
    begin, end = (_step(texts.get(field), field) for field in STEPS)
    since, until = (seconds(texts.get(field), field) for field in TIMES)
    if (length := texts.get(LENGTH)) and "begin" in texts:
        end = (begin or 0) + (_step(length, LENGTH) or 0)
    elif length:
        until = (since or 0) + (seconds(length, LENGTH) or 0)
    label = None if label is None or label.lower() in ("nan", "n/a", "#n/a") else composed(label)
    return Entry(path, line, name, label, split or own_split, begin, end, values, since, until, meanings.kinetics)


def _text(value: Any, column: str) -> str | None:
    if isinstance(value, list | dict):
        raise CollateError(f"has several values for {column}", "give one, or rename the column to keep it as it is")
    return None if value is None else str(int(value) if isinstance(value, bool) else value).strip() or None


def _step(text: str | None, column: str) -> int | None:
    if text is None:
        return None
    if match := re.fullmatch(r"\+?([0-9]{1,18})(?:[.,]0{1,2})?", text):
        return int(match[1])
    raise CollateError(f"has {column} {text[:40]!r}", "begin and end count whole steps from 0; seconds are from and to")
