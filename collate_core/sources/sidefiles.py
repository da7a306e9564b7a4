"""Small files that describe sequences: class names, and a text for each sequence."""

import os
import re
from collections.abc import Callable, Iterable

from collate_core.sources.delimited import read_lines
from collate_core.sources.suffixes import without_suffix
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import shown

ID = "{id}"
_NUMBERED = re.compile(r"([0-9]{1,18})(?:\s*+[,;:]|\s)\s*+(.+)")
_HEADER = re.compile(r"(?i)(id|index|number|label|class)\w*[\s,;]+(name|label|class)\w*")
_CLASSES_HINT = "write `name` on every line, or `number name` on every line"
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, without_suffix, lambda id: os.path.basename(without_suffix(id)))


def read_classes(path: str) -> dict[str, int]:
    """Ids by name: the number before each name, or else its position from 0."""
    lines = [(number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip(" \t\r\n,;")]
    lines = [(number, line) for number, line in lines if not line.startswith("# ")]
    if len(lines) > 1 and _HEADER.fullmatch(lines[0][1]) and _NUMBERED.fullmatch(lines[1][1]):
        del lines[0]
    if not lines or lines[0][1][0] in "{[":
        raise CollateError(f"{shown(path)} is not a list of class names", _CLASSES_HINT)
    numbered = [_NUMBERED.fullmatch(line) for _, line in lines]
    # A few names may start with a number of their own: `3 point shot`.
    has_numbers = 2 * sum(map(bool, numbered)) > len(lines)
    classes: dict[str, int] = {}
    taken = set()
    for (number, line), match in zip(lines, numbered, strict=True):
        if has_numbers and not match:
            raise CollateError(f"{shown(path)} line {number} has no number, but most lines do", _CLASSES_HINT)
        name, id = (match[2], int(match[1])) if has_numbers and match else (line, len(classes))
        name = name.rstrip(",; \t")
        if len(name) > 1 and name[0] == name[-1] == '"':
            name = name[1:-1].replace('""', '"')
        if name in classes or id in taken:
            repeated = name if name in classes else id
            raise CollateError(f"{shown(path)} line {number} repeats the class {repeated}", "list each class once")
        classes[name] = id
        taken.add(id)
    return classes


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
