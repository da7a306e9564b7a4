"""The columns of a list that say which part of a sequence a line means."""

import math
import re
import shlex
from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

from collate_core.spec.errors import CollateError

STEPS, TIMES = ("begin", "end"), ("from", "to")
LENGTH = "length"  # in place of `end` or `to`, in the unit of the range's start
KINETICS = ("time_start", "time_end")  # these may also say where a clip was cut from
_NESTED = "[]"
_TIMECODE = re.compile(r"(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-5]?[0-9](?:[.,][0-9]+)?)")
_SECONDS = re.compile(r"\+?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_LIKE_A_PLACE = re.compile(r"(?i)(?:[-+]|PT)?(?:[0-9.][0-9.,:;]*+(?:e[-+]?[0-9]+)? ?(?:days?|min|sec|ms|[hms])? ?)++")
_BLANK = re.compile(r"(?i)|none|null|nan?|n/a")
_BOTH_ENDS = re.compile(r"""[\[(] ?["']?([0-9.:]+)["']?, ?["']?([0-9.:]+)["']? ?[\])]""")  # in one cell: [1.5, 4]
_SPANS = re.compile(r"(?:segment|timestamp|span|interval|moment|window|cut)s?")  # the names of such a column
_KEYED = re.compile(r"""["']([\w ]{1,40})["']: ?["']?(\[[^\]]{,80}\]|[^,}"']*)""")  # at any depth of a cell
_LONE = re.compile(r"(?:(?:start|begin|onset|end|stop|clip|frame|time|timestamp|t|s|secs?|seconds|ms|idx|index) )+")
_OPENING = re.compile(r"start(?:s|ing)?|begin(?:ning)?|beg|onset|from|first|in")
_CLOSING = re.compile(r"end(?:s|ing)?|stop|finish|offset|to|until|last|out")
_LASTING = re.compile(r"(?:.* )?(?:dur|duration|len|length|n?frames|frames? count)(?: .*)?")
_SHORTHANDS = {"t0": "start", "t1": "end", "tmin": "start", "tmax": "end", "st": "start", "ed": "end", "et": "end"}
# Beside these words, as in `start_x`, they name no place in a sequence.
_ELSEWHERE = re.compile(
    r"[xyz]|lat|lon|latitude|longitude|year|date|age|page|line|char|token|word|channels?|price|angle"
)


def seconds(text: str | None, column: str) -> float | None:
    if text is None:
        return None
    match = _TIMECODE.fullmatch(text)
    parts = match.groups("0") if match else ("0", "0", text)
    if match or _SECONDS.fullmatch(text):
        hours, minutes, rest = (float(part.replace(",", ".")) for part in parts)
        if math.isfinite(total := 3600 * hours + 60 * minutes + rest):
            return total
    raise CollateError(
        f"has {column} {text[:40]!r}", "from and to are seconds, such as 62.5, or timecodes, such as 00:01:02.5"
    )


def _words(name: str) -> list[str]:
    """`stopTime`, `stoptime` and `Stop time` are all stop and time."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _SHORTHANDS.get(name.lower(), name)).lower()
    spaced = re.sub(r"\b(t|time|frame|clip|seg)(?=(start|begin|end|stop)\b)", r"\1 ", spaced)
    spaced = re.sub(r"\b(start|begin|end|stop|in|out)(?=time|frame|sec|idx|index|ts|ms|point)", r"\1 ", spaced)
    words = re.findall(r"[a-z]+|[0-9]+", spaced)
    return [] if any(map(_ELSEWHERE.fullmatch, words)) else words


def _side(words: list[str]) -> tuple[bool, list[str]] | None:
    """Whether a column closes a range, and the rest of its name."""
    for at, word in enumerate(words):
        if _OPENING.fullmatch(word) or _CLOSING.fullmatch(word):
            return bool(_CLOSING.fullmatch(word)), words[:at] + words[at + 1 :]
    return None


def _is_length(name: str) -> bool:
    return not _side(words := _words(name)) and bool(_LASTING.fullmatch(" ".join(words)))


def range_pairs(rows: Collection[dict[str, Any]]) -> list[tuple[str, str]]:
    """The pairs of columns that are named like a start and its end or length, and hold numbers or timecodes.

    Failing those: a column with both ends, twice; one end alone, beside ""; or a column of ranges, beside _NESTED.
    """

    def nests(name: str) -> bool:
        cells = [cell for row in rows if (cell := str(row.get(name))).startswith(("[", "{"))]
        listed = name in spans and any(_BOTH_ENDS.match(cell, 1) for cell in cells)
        return listed or bool(cells and range_pairs([dict(_KEYED.findall(cell)) for cell in cells]))

    def fits(name: str, form: re.Pattern[str]) -> Iterator[object]:
        return (form.fullmatch(str(row.get(name)).strip()) for row in rows)

    words = {name: _words(name) for name in dict.fromkeys(name for row in rows for name in row)}
    sides = {name: side for name in words if (side := _side(words[name]))}
    placed = [name for name in words if (name in sides or _is_length(name)) and any(fits(name, _LIKE_A_PLACE))]
    starts = [name for name in placed if name in sides and not sides[name][0]]
    ends = [name for name in sides if sides[name][0] and (name in placed or all(fits(name, _BLANK)))]
    if pairs := [(start, end) for start in starts for end in ends if sides[start][1] == sides[end][1]]:
        return pairs
    offsets = [name for name in placed if "offset" in words[name]]  # beside a length, that is a start
    spans = [name for name in words if any(map(_SPANS.fullmatch, words[name]))]
    return (
        list(product(starts, ends))
        or list(product(starts or offsets, filter(_is_length, placed)))
        or [(name, name) for name in spans if any(fits(name, _BOTH_ENDS))]
        or [(name, "") for name in placed if name in sides and _LONE.fullmatch(" ".join([*words[name], ""]))]
        or [(name, _NESTED) for name in words if nests(name)]
    )


def own_end(value: Any, meaning: str) -> Any:
    """Of a cell that holds both ends of a range, the one with this meaning."""
    both = meaning in (*STEPS, *TIMES) and _BOTH_ENDS.fullmatch(str(value))
    return both[2 if meaning in ("end", "to") else 1] if both else value


def unmapped(subject: str, pair: tuple[str, str]) -> CollateError:
    if pair[1] == _NESTED:
        return CollateError(
            f"{subject} has ranges inside {pair[0]}, which would not cut the sequence",
            "write a line for each range, with from and to; or add --columns from=none for whole sequences",
        )
    closers = (LENGTH, LENGTH) if _is_length(pair[1]) else ("to", "end")
    by_time, by_step = f"from={pair[0]},{closers[0]}={pair[1]}", f"begin={pair[0]},{closers[1]}={pair[1]}"
    if not pair[1]:
        closes = any(map(_CLOSING.fullmatch, _words(pair[0])))
        by_time, by_step = (f"{meanings[closes]}={pair[0]}" for meanings in (TIMES, STEPS))
    by_time, by_step = shlex.quote(by_time), shlex.quote(by_step)
    ways = [f"--columns {by_time} if they are seconds or timecodes", f"--columns {by_step} if they count from frame 0"]
    if re.search(r"(?i)frame|step|row|sample|idx|index", " ".join(pair)):
        ways.reverse()
    named = f"{pair[0]}, whose values" if pair[1] in (pair[0], "") else f"{pair[0]} and {pair[1]}, which"
    return CollateError(
        f"{subject} has {named} look like a range, but would not cut the sequence as one",
        f"add {', '.join(ways)}, or --columns from=none if the clips are already cut",
    )
