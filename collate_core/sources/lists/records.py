"""The lines of a list as values by column, from JSON Lines, a table or an array of names."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from collate_core.sources.delimited import SAMPLE_LINES, find_separator, read_lines, read_rows, without_comments
from collate_core.sources.lists.columns import FIELDS, NAME_COLUMNS, Columns, column
from collate_core.sources.suffixes import FORMATS, format_of, split_key
from collate_core.spec import limits
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

_COLUMNS_HINT = "name the columns in a header line or with --columns, as in --columns path,frames,label"
_SUFFIX = rf"(?i:\.(?:{'|'.join(FORMATS)}))"
_FILE_THEN_SPACE = re.compile(rf'[^\t"]*?{_SUFFIX}(?= ++[^,;|\s]|\s*$)')
_FILE_THEN_SEPARATOR = re.compile(rf"{_SUFFIX} *+[,;|\t]")
_BARE_WORDS = re.compile(r"(?!\d)[\w ]*")
_NUMBER = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]+)?")
Record = tuple[int, dict[str, Any]]  # a line's number, and its values by column


def place(path: str, line: int) -> str:
    return f"{shown(path)} line {line}"


def read_records(path: str, columns: Columns) -> Iterator[Record]:
    if split_key(path)[1]:
        return _stored_records(path)
    if format_of(path) == "parquet":
        raise CollateError(f"{shown(path)} is a Parquet file, but a list is text", "save it as CSV or JSON Lines")
    lines = without_comments(read_lines(path))
    head = list(islice(lines, SAMPLE_LINES))
    sample = [line for line in head if line.strip()]
    if sample and re.match(r'\s*(\{\s*("|$)|\[\s*([\[{"]|$))', sample[0]):
        return _json_records(chain(head, lines), path)
    return _table_records(chain(head, lines), sample, columns, path)


def _stored_records(path: str) -> Iterator[Record]:
    """From an array of names, such as `demos.hdf5::mask/train`."""
    from collate_core.sources.arrays import load_names
    from collate_core.sources.discovery import locate

    location = locate(path)
    if location.format not in ("hdf5", "netcdf3", "zarr", "npz"):
        raise CollateError(f"{location} is not an array of names", "FILE::KEY is for HDF5, Zarr and npz files")
    return enumerate(({"id": id} for id in load_names(location)), 1)


def _json_records(lines: Iterable[str], path: str) -> Iterator[Record]:
    hint = 'write one JSON object a line, as in {"path": "a.mp4", "label": 0}'
    subject = shown(path)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        limits.enforce_nesting(f"{subject} line {number}", line.encode(), hint)
        try:
            values = msgspec.json.decode(line, type=dict[str, Any])
        except msgspec.DecodeError as problem:
            raise CollateError(f"{place(path, number)} is not a JSON object: {problem}", hint) from None
        yield number, {column(name): value for name, value in values.items()}


def _table_records(lines: Iterable[str], sample: list[str], given: Columns, path: str) -> Iterator[Record]:
    columns, mapped = given.names, set(filter(None, given.mapped.values()))
    separator = None if len(columns) == 1 else _separator(sample)
    if separator:
        rows = read_rows(lines, separator, path)
    else:
        rows = ((number, [line.strip()]) for number, line in enumerate(lines, 1) if line.strip())
    head = list(islice(rows, SAMPLE_LINES))
    first_rows = [cells if separator else _words(cells[0]) for _, cells in head]
    header, skipped = _find_header(first_rows)
    if mapped and not (columns or header) and first_rows:
        # Without a row that has a mapped name, the first is the one whose names an error should show.
        skipped = next((at for at, cells in enumerate(first_rows) if mapped & set(map(column, cells))), 0) + 1
        header = first_rows[skipped - 1]
    names = [column(name) for name in columns or header]
    if names and not set(names) & set(NAME_COLUMNS) and "path" not in given.mapped:
        raise CollateError(
            f"{'--columns' if columns else 'the header'} {','.join(names)} names no path or id for {shown(path)}",
            "name the files' column, as in --columns path=clip, or all of them, as in --columns path,frames,label",
        )
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise CollateError(f"{shown(path)} has two columns named {twice}", "rename one of them")
    for number, cells in chain(head[skipped:], rows):
        if not separator:
            cells = _spaced_cells(cells[0], ["path" if name == given.mapped.get("path") else name for name in names])
        expected = names or ["path", "label"]
        if any(cells[len(expected) :]) or (not separator and len(cells) < len(names)):
            raise CollateError(
                f"{place(path, number)} has {len(cells)} columns, where {', '.join(expected)} were expected",
                _COLUMNS_HINT,
            )
        if cells == header:  # lists joined with cat
            continue
        values = {name: cell for name, cell in zip(expected, cells, strict=False) if name}
        if separator == ";" and _NUMBER.fullmatch(values.get("label", "")):
            values["label"] = values["label"].replace(",", ".")
        yield number, values


def _separator(sample: list[str]) -> str | None:
    """None for spaces. A comma in some paths, as in `Smith, J.mp4 3`, does not make a list a CSV file."""
    separator = find_separator(sample)
    if not separator or any(map(_FILE_THEN_SEPARATOR.search, sample)):
        return separator
    if all((file := _FILE_THEN_SPACE.match(line)) and line[file.end() :].strip() for line in sample):
        return None
    has_header = _find_header([[cell.strip(' "\r\n') for cell in line.split(separator)] for line in sample])[0]
    return separator if has_header or all(separator in line for line in sample) else None


def _find_header(rows: list[list[str]]) -> tuple[list[str], int]:
    """The header, if there is one, and how many rows to pass over: it, and any title above it."""
    for position, cells in enumerate(rows):
        if any(map(format_of, cells)):
            # Bare words right above the files, as in `clip,target`, are a header with names of its own.
            above = rows[position - 1] if position else []
            is_header = len(above) == len(cells) and all(map(_BARE_WORDS.fullmatch, above))
            if is_header and all(any(map(format_of, row)) for row in rows[position:]):
                return above, position
            break
        names = set(map(column, cells))
        if names.isdisjoint(NAME_COLUMNS) or any(map(_NUMBER.fullmatch, cells)):
            continue
        # The rows above a header are narrower than it, unless a second known name leaves no doubt.
        if not names.isdisjoint(FIELDS) or all(sum(map(bool, above)) < len(cells) for above in rows[:position]):
            return cells, position + 1
    return [], 0


def _words(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"(?!\S)|(\S+)', line)]


def _spaced_cells(line: str, names: list[str]) -> list[str]:
    """Cells between spaces. The path may hold spaces, and so may the last cell after a file name."""
    if line.startswith('"') or ' "' in line:
        return _words(line)
    if len(names) == 1:
        return [line]
    before = next((position for position, name in enumerate(names) if name in NAME_COLUMNS), 0)
    after = len(names) - before - 1 if names else 1
    *first, rest = line.split(None, before)
    if not (file := _FILE_THEN_SPACE.match(rest)):
        return first + rest.rsplit(None, after)
    last = rest[file.end() :].split()
    # `a.mp4 playing guitar` has one label; `a.mp4 120 3` has two columns.
    if 0 < after < len(last) and not all(map(_NUMBER.fullmatch, last[after - 1 :])):
        last = rest[file.end() :].split(None, after - 1)
    return [*first, file[0], *last]
