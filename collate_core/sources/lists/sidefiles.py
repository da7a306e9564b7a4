"""Small files that describe sequences: class names, and a text for each sequence."""

import os
import re
from collections.abc import Callable, Iterable

from collate_core.sources.delimited import (
    SAMPLE_LINES,
    composed,
    find_separator,
    read_lines,
    read_rows,
    split_cells,
    without_comments,
)
from collate_core.sources.suffixes import without_suffix
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import shown

ID = "{id}"
_CLASS_NUMBER = re.compile(r"[0-9]{1,18}(?:\.0)?")
_NUMBERED = re.compile(rf'"?({_CLASS_NUMBER.pattern})"?(?:\s*+[,;:]|\s)\s*+(.+)')
_CLASS_HEADERS = (("id", "index", "number"), ("name", "label", "class"))
_Class = tuple[int, str | None, str]  # its line, its number as written, and its name
_CLASSES_HINT = "write `name` on every line, or `number name` on every line"
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, without_suffix, lambda id: os.path.basename(without_suffix(id)))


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
    if filled and filled[0][1][0] in "{[":
        raise CollateError(f"{shown(path)} holds JSON, not a class on each line", _CLASSES_HINT)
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


def pattern_base(pattern: str, root: str) -> str:
    """The folder that a relative pattern starts from: the root, unless it only fits the current folder."""
    fixed = os.path.dirname(re.split(r"\{id\}|\*", pattern)[0]) if ID in pattern or "*" in pattern else pattern
    return os.getcwd() if os.path.exists(fixed) and not os.path.exists(os.path.join(root, fixed)) else root


def text_files(pattern: str, ids: Iterable[str], root: str) -> dict[str, str]:
    """Each id's file. For `clips/a.mp4`, `{id}` is that, `clips/a` or `a`: the first that finds any file."""
    if ID not in pattern:
        raise UsageError(f"the --text pattern {pattern} has no {ID}", f"write it as in 'caption=captions/{ID}.txt'")
    pattern = os.path.expanduser(pattern)
    base, distinct = pattern_base(pattern, root), list(dict.fromkeys(ids))
    tried: list[dict[str, str]] = []
    for spell in _SPELLINGS:
        files = {id: os.path.normpath(os.path.join(base, pattern.replace(ID, spell(id)))) for id in distinct}
        # cat/1.mp4 and dog/1.mp4 cannot both mean 1.txt.
        if not tried or len(set(files.values())) == len(files):
            if any(map(os.path.exists, files.values())):
                return files
            tried.append(files)
    return tried[-1]


def read_text(path: str) -> str:
    if os.path.isfile(path):
        limits.enforce(shown(path), os.path.getsize(path), limits.LINE_BYTES, "bytes", "shorten it", CollateError)
    return "\n".join(line.rstrip("\r\n") for line in read_lines(path)).strip()
