"""What the numbers in the names of frames are worth: 0.25 comes before 0.5, but a counter goes from 1.9 to 1.10."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby, pairwise

Number = int | Decimal

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])"
_EXPONENT = r"[0-9]{1,3}(?![0-9])"
# A bare e5 needs a fraction before it, or s01e02 would be one number.
_REAL = rf"[0-9]+(?:[.,][0-9]+(?:[eE]{_EXPONENT})?)?(?:[eE][-+]{_EXPONENT})?"
NUMBER = re.compile(rf"((?:(?<![0-9])-)?(?:{_DATE}|{_REAL}))")
_POINT = re.compile("[.,]")
_NAME_OF_A_THING = re.compile(
    r"(?i)(?<![a-z])(?!(?:time|[txyz])$)[a-z]+$"
)  # the cam of cam1.01, but not the t of t1.01
_UNIX_DIGITS = (9, 10)
_FLOAT_DIGITS = 13  # as in 0.30000000000000004


class AmbiguousError(Exception):
    """Its text says what the numbers may be."""


def smallest_step(values: Sequence[Number]) -> Number:
    """Of ascending values."""
    return min((after - before for before, after in pairwise(values)), default=0)


def is_gap(distance: Number, step: Number) -> bool:
    """Rounded times, such as 0.03, 0.07 and 0.10, are not quite even."""
    return 2 * distance > 3 * step


def read(texts: list[str], before: str) -> list[tuple[str, Number]]:
    """For the matches of NUMBER that count some frames: the start that is only a part of the name, and the value.

    `before` is the text in front of them.
    """
    bare = [text.removeprefix("-") for text in texts]
    if all(map(str.isdigit, bare)):
        values: list[Number] = list(map(int, bare))
    elif any(re.fullmatch(_DATE, text) for text in bare):
        return [(text[: text.startswith("-")], int(re.sub("[^0-9]", "", text))) for text in texts]
    elif _ends_in_counter(bare, before):
        starts = [text.rstrip("0123456789") for text in texts]
        return [(start, int(text[len(start) :])) for start, text in zip(starts, texts, strict=True)]
    else:
        values = list(map(_decimal, bare))
    signed = _dash_is_minus(texts, before[-1:])
    return [
        (("", -value) if signed else ("-", value)) if text[0] == "-" else ("", value)
        for text, value in zip(texts, values, strict=True)
    ]


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def _dash_is_minus(texts: list[str], before: str) -> bool:
    if all(text[0] == "-" for text in texts):
        # A zero or a padded number, as in _-0 and _-001, is a counter.
        if before in ("", "_", "=") and len(texts) > 1 and not any(re.match("-0(?![.,])", text) for text in texts):
            raise AmbiguousError("negative numbers, or numbers after a dash")
        return False
    # img-1 and img1 are two patterns, but t-1, t0 and t1 are one, and so are t-0.5 and t0.5.
    return not before.isalpha() or any(not text.lstrip("-").isdigit() or not text.strip("0") for text in texts)


def _ends_in_counter(texts: list[str], before: str) -> bool:
    """Whether only the last digits count, as in cam1.0001."""
    if any("e" in text.lower() for text in texts):
        # A name may end in 3e, and be followed by -001.
        return len({text.rstrip("0123456789") for text in texts}) == 1
    parts = [(whole, fraction) for whole, fraction, *_ in (_POINT.split(text + ".") for text in texts)]
    widths = {len(fraction) for _, fraction in parts}
    values = sorted(map(_decimal, texts))
    if len({fraction for _, fraction in parts}) == 1:
        return False
    if len(widths) == 1:
        # The order is the same either way, and a counter's gaps and restarts are the more strictly checked.
        wholes = {whole for whole, _ in parts}
        named = bool(_NAME_OF_A_THING.search(before))
        return (
            named
            or (len(wholes) == 1 and wholes != {"0"} and len(parts[0][0]) not in _UNIX_DIGITS)
            or _starts_over(values)
        )
    # A counter is padded no further than its shortest, and a decimal of free length does not end in 0.
    longer = [fraction for _, fraction in parts if len(fraction) > max(1, min(widths))]
    too_long = (len(parts[0][0]) in _UNIX_DIGITS and max(widths) > 3) or max(widths) >= _FLOAT_DIGITS
    decimal = too_long or 0 in widths or any(fraction[0] == "0" for fraction in longer)
    counter = any(fraction[-1] == "0" for fraction in longer)
    if decimal != counter:
        return counter
    pairs = sorted((int(whole), int(fraction or 0), _decimal(f"{whole}.{fraction}")) for whole, fraction in parts)
    if len(set(values)) == len(values) and [value for *_, value in pairs] == values:
        return False  # the order is the same either way
    even_counts = _is_even(sorted(count for _, count, _ in pairs))
    # Three decimals may have even digits by chance.
    if _is_even(values) != even_counts and not (even_counts and len(pairs) < 4):
        return even_counts
    raise AmbiguousError("decimals, or counters after a dot")


def _is_even(values: Sequence[Number]) -> bool:
    return len({after - before for before, after in pairwise(values)}) == 1


def _starts_over(values: list[Decimal]) -> bool:
    """As 1.01, 1.02, 2.01 and 2.02 do, for two cameras."""
    groups = [list(group) for _, group in groupby(values, int)]
    step = smallest_step(values)
    return len(groups) > 1 and all(
        min(len(one), len(other)) > 1
        and one[0] - int(one[0]) == other[0] - int(other[0])
        and is_gap(other[0] - one[-1], step)
        for one, other in pairwise(groups)
    )
