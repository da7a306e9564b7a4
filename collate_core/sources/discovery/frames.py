"""Which images of a folder make a sequence, and in what order."""

import fnmatch
import glob
import os
import shlex
from collections.abc import Iterable, Iterator
from itertools import pairwise

from collate_core.sources.discovery import numbers
from collate_core.sources.discovery.numbers import NUMBER, Number
from collate_core.spec.errors import CollateError, DataError
from collate_core.spec.sequences import shown

GAP_HINT = "restore the frame, take the frames as they are with --allow-gaps, or use --on-error skip"


def is_numbered(name: str) -> bool:
    return bool(NUMBER.search(name))


def divide(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images that are frames, and those that stand alone. It takes two names alike to make frames."""
    numbered, alone = list[str](), list[str]()
    for name in sorted(names):
        (numbered if is_numbered(name) else alone).append(name)
    seen = set()
    for name in numbered:
        if (outline := NUMBER.sub("0", name.lower())) in seen:
            return numbered, alone
        seen.add(outline)
    return [], numbered + alone


def in_order(folder: str, names: Iterable[str], allow_gaps: bool) -> tuple[tuple[str, ...], Number]:
    """The frames, and the number of the first."""
    outlines: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for name in names:
        stem, _, suffix = name.rpartition(".")
        parts = NUMBER.split(stem)
        outlines.setdefault((*parts[::2], suffix.lower()), {})[name] = parts
    runs: dict[str, list[tuple[Number, str]]] = {}
    for outline, members in outlines.items():
        for pattern, number, name in _numbered(folder, members, outline[-1]):
            runs.setdefault(pattern, []).append((number, name))
    if len(runs) > 1:
        raise _several_patterns(folder, runs)
    run = sorted(runs.popitem()[1])
    whole = isinstance(run[0][0], int)
    step = 1 if whole else numbers.smallest_step(sorted({number for number, _ in run}))
    for (number, name), (following, next_name) in pairwise(run):
        if following == number:
            raise DataError(f"{shown(folder)} has two frames numbered {number}, {name} and {next_name}", "remove one")
        if numbers.is_gap(following - number, step) and not allow_gaps:
            missing = f"frame {number + 1} is missing" if whole else f"other frames are {step} apart"
            raise DataError(
                f"{shown(folder)} has a gap in its frames: {name} is followed by {next_name}, and {missing}", GAP_HINT
            )
    return tuple(name for _, name in run), run[0][0]


def _numbered(folder: str, members: dict[str, list[str]], suffix: str) -> Iterator[tuple[str, Number, str]]:
    """The pattern, number and name of each of these names, which differ only in their numbers."""
    names = list(members.values())
    if not (place := _counter(names)):
        yield from ((name, 0, name) for name in members)
        return
    try:
        found = numbers.read([parts[place] for parts in names], names[0][place - 1])
    except numbers.AmbiguousError as readings:
        examples = ", ".join(sorted(members)[:3])
        raise DataError(
            f"the order of the frames in {shown(folder)} is unclear: {examples} may be {readings}",
            "rename them with one whole number that counts up, such as 0001",
        ) from None
    for (name, parts), (start, number) in zip(members.items(), found, strict=True):
        yield "".join([*parts[:place], start, "\0", *parts[place + 1 :], ".", suffix]), number, name


def _counter(names: list[list[str]]) -> int:
    """Which part counts the frames: the last number that varies, as in `f0001_cam2`."""
    places = range(len(names[0]) - 2, 0, -2)
    varying = (place for place in places if any(parts[place] != names[0][place] for parts in names))
    return next(varying, places[0] if places else 0)


def _several_patterns(folder: str, runs: dict[str, list[tuple[Number, str]]]) -> CollateError:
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
