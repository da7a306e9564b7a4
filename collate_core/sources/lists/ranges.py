"""The columns of a list that say which part of a sequence a line means."""

import math
import re
from collections.abc import Collection
from typing import Any

from collate_core.spec.errors import CollateError

STEPS, TIMES = ("begin", "end"), ("from", "to")
KINETICS = ("time_start", "time_end")  # these may also say where a clip was cut from
_TIMECODE = re.compile(r"(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-5]?[0-9](?:[.,][0-9]+)?)")
_SECONDS = re.compile(r"\+?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_LIKE_A_PLACE = re.compile(r"[-+]?[0-9.][0-9.,:;]*(?:[eE][-+]?[0-9]+)? ?(?:m?s|sec)?")
_OPENING = re.compile(r"start(?:s|ing)?|begin(?:ning)?|beg|onset|from|first|in")
_CLOSING = re.compile(r"end(?:s|ing)?|stop|finish|offset|to|until|last|out")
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


def _side(name: str) -> tuple[bool, tuple[str, ...]] | None:
    """Whether a column closes a range, and the rest of its name: `stopTime` is True and (time,)."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(
        r"[a-z]+|[0-9]+", re.sub(r"\b(start|begin|end|stop)(?=time|frame|sec|idx|index|ts|ms)", r"\1 ", spaced)
    )
    for at, word in () if any(map(_ELSEWHERE.fullmatch, words)) else enumerate(words):
        if _OPENING.fullmatch(word) or _CLOSING.fullmatch(word):
            return bool(_CLOSING.fullmatch(word)), (*words[:at], *words[at + 1 :])
    return None


def range_pairs(rows: Collection[dict[str, Any]]) -> list[tuple[str, str]]:
    """The pairs of columns that are named like a range, and hold numbers or timecodes."""
    sides = {name: side for name in dict.fromkeys(name for row in rows for name in row) if (side := _side(name))}
    placed = [name for name in sides if any(_LIKE_A_PLACE.fullmatch(str(row.get(name)).strip()) for row in rows)]
    return [(a, b) for a in placed for b in placed if not sides[a][0] and sides[b] == (True, sides[a][1])]


def unmapped(subject: str, pair: tuple[str, str]) -> CollateError:
    by_time, by_step = (f"{first}={pair[0]},{last}={pair[1]}" for first, last in (TIMES, STEPS))
    ways = [f"--columns {by_time} if they are seconds or timecodes", f"--columns {by_step} if they count from frame 0"]
    if re.search(r"(?i)frame|step|row|sample|idx|index", pair[0]):
        ways.reverse()
    return CollateError(
        f"{subject} has {pair[0]} and {pair[1]}, which look like a range, but would not cut the sequence as one",
        f"add {', '.join(ways)}, or --columns from=none if the clips are already cut",
    )
