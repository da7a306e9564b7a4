"""The file of `--classes`."""

import re

from collate_core.sources.delimited import (
    SAMPLE_LINES,
    composed,
    find_separator,
    read_lines,
    read_rows,
    split_cells,
    without_comments,
)
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

_CLASS_NUMBER = re.compile(r"[0-9]{1,18}(?:\.0)?")
_NUMBERED = re.compile(rf'"?({_CLASS_NUMBER.pattern})"?(?:\s*+[,;:]|\s)\s*+(.+)')
_CLASS_HEADERS = (("id", "index", "number"), ("name", "label", "class", "key"))
_Class = tuple[int, str | None, str]  # its line, its number as written, and its name
_CLASSES_HINT = "write `name` on every line, or `number name` on every line"


def read_classes(path: str) -> dict[str, int]:
    """Ids by name: the number beside each name, or else its position from 0."""
    lines = list(without_comments(read_lines(path)))
    classes: dict[str, int] = {}
    taken = set()
    for line, number, name in _class_table(lines, path) or _class_lines(lines, path):
        if not name or (number is not None and not _CLASS_NUMBER.fullmatch(number)):
            raise CollateError(f"{shown(path)} line {line} lacks the number or name that others have", _CLASSES_HINT)
        name, id = composed(name), len(classes) if number is None else int(number.partition(".")[0])
        if name in classes or id in taken:
            repeated = name if name in classes else id
            raise CollateError(f"{shown(path)} line {line} repeats the class {repeated}", "list each class once")
        classes[name] = id
        taken.add(id)
    if not classes:
        raise CollateError(f"{shown(path)} lists no classes", _CLASSES_HINT)
    return classes


def _class_table(lines: list[str], path: str) -> list[_Class]:
    """The classes under a header such as `id,name`, if there is one."""
    sample = [line for line in lines[:SAMPLE_LINES] if line.strip()]
    separator = find_separator(sample) or " "
    for position, line in enumerate(lines[:SAMPLE_LINES]):
        header = [cell.lower().removeprefix("class_") for cell in split_cells(line, separator)]
        columns = [next((header.index(name) for name in names if name in header), None) for names in _CLASS_HEADERS]
        if columns[0] is not None and columns[1] is not None:
            number, name = columns[0], columns[1]
            rows = read_rows(["\n"] * (position + 1) + lines[position + 1 :], separator, path)
            if separator == " " and header[-1] == header[name]:  # the name runs to the end of the line
                rows = ((at, [*cells[:name], " ".join(cells[name:])]) for at, cells in rows)
            padded = ((at, cells + [""] * len(header)) for at, cells in rows)
            return [(at, cells[number], cells[name]) for at, cells in padded]
    return []


def _class_lines(lines: list[str], path: str) -> list[_Class]:
    filled = [(at, text) for at, line in enumerate(lines, 1) if (text := line.strip().rstrip(",; \t"))]
    if filled and (filled[0][1][0] in "{[" or filled[0][1].endswith("{")):
        raise CollateError(f"{shown(path)} holds JSON or the like, not a class on each line", _CLASSES_HINT)
    numbered = [_NUMBERED.fullmatch(text) for _, text in filled]
    # A few names may start with a number of their own: `3 point shot`.
    if 2 * sum(map(bool, numbered)) <= len(filled):
        return [(at, None, _unquoted(text)) for at, text in filled]
    return [
        (at, match[1], _unquoted(match[2])) if match else (at, "", "")
        for (at, _), match in zip(filled, numbered, strict=True)
    ]


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text
