"""Which images of a folder make a sequence, and in what order."""

import fnmatch
import glob
import os
import re
import shlex
from collections.abc import Iterable
from itertools import pairwise

from collate_core.spec.errors import CollateError, DataError
from collate_core.spec.sequences import shown

GAP_HINT = "restore the frame, take the frames as they are with --allow-gaps, or use --on-error skip"
# A Unix time with a fraction, or a date, is one number.
_NUMBER = re.compile(r"([0-9]{9,}+\.[0-9]+|[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])|[0-9]+)")


def is_numbered(name: str) -> bool:
    return bool(_NUMBER.search(name))


def divide(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images that are frames, and those that stand alone. It takes two names alike to make frames."""
    numbered, alone = list[str](), list[str]()
    for name in sorted(names):
        (numbered if is_numbered(name) else alone).append(name)
    seen = set()
    for name in numbered:
        if (outline := _NUMBER.sub("0", name.lower())) in seen:
            return numbered, alone
        seen.add(outline)
    return [], numbered + alone


def in_order(folder: str, names: Iterable[str], allow_gaps: bool) -> tuple[tuple[str, ...], int]:
    """The frames, and the number of the first."""
    outlines: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for name in names:
        stem, _, suffix = name.rpartition(".")
        parts = _NUMBER.split(stem)
        outlines.setdefault((*parts[::2], suffix.lower()), {})[name] = parts
    runs: dict[str, list[tuple[int, str]]] = {}
    for outline, members in outlines.items():
        counter = _counter(list(members.values()))
        for name, parts in members.items():
            pattern = "".join([*parts[:counter], "\0", *parts[counter + 1 :], ".", outline[-1]])
            number = int(parts[counter].replace(".", "").replace("-", "")) if counter else 0
            runs.setdefault(pattern if counter else name, []).append((number, name))
    if len(runs) > 1:
        raise _several_patterns(folder, runs)
    run = sorted(runs.popitem()[1])
    for (number, name), (following, next_name) in pairwise(run):
        if following == number:
            raise DataError(f"{shown(folder)} has two frames numbered {number}, {name} and {next_name}", "remove one")
        if following != number + 1 and not allow_gaps:
            raise DataError(
                f"{shown(folder)} has a gap in its frames: {name} is followed by {next_name}, and frame {number + 1} "
                "is missing",
                GAP_HINT,
            )
    return tuple(name for _, name in run), run[0][0]


def _counter(names: list[list[str]]) -> int:
    """Which part counts the frames: the last number that varies, as in `f0001_cam2`."""
    numbers = range(len(names[0]) - 2, 0, -2)
    varying = (place for place in numbers if any(parts[place] != names[0][place] for parts in names))
    return next(varying, numbers[0] if numbers else 0)


def _several_patterns(folder: str, runs: dict[str, list[tuple[int, str]]]) -> CollateError:
    patterns = sorted(runs, key=lambda pattern: (-len(runs[pattern]), pattern))
    found = ", ".join(f"{pattern.replace(chr(0), '*')} ({len(runs[pattern])})" for pattern in patterns[:5])
    # The suffix as it is stored, since globs tell upper from lower case.
    stem, suffix = patterns[0].rpartition(".")[0], runs[patterns[0]][0][1].rpartition(".")[2]
    choices = [
        glob.escape(stem).replace("\0", digits) + "." + suffix for digits in ("*", "[0-9]*", "*[0-9]", "[0-9]*[0-9]")
    ]
    others = [name for pattern in patterns[1:] for _, name in runs[pattern]]
    choice = next((choice for choice in choices if not fnmatch.filter(others, choice)), choices[0])
    return CollateError(
        f"{shown(folder)} holds images with several name patterns: {found}{', ...' if len(patterns) > 5 else ''}",
        f"choose one with a glob, such as {shlex.quote(os.path.join(shown(folder), choice))}",
    )
