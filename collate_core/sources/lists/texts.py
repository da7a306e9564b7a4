"""The side files of `--text`, which a pattern finds by each sequence's id."""

import os
import re
from collections.abc import Callable, Iterable

from collate_core.sources.delimited import read_lines
from collate_core.sources.suffixes import without_suffix
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import shown

ID = "{id}"
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, without_suffix, lambda id: os.path.basename(without_suffix(id)))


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
