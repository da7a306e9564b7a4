"""Which split each sequence, or each stretch of one, belongs to."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, pairwise

from msgspec.structs import replace

from collate_core.spec import parsing
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import Sequence

Shares = tuple[tuple[str, float], ...]


def _ends(shares: Shares) -> list[Fraction]:
    """Where each share ends in 0..1. Fractions keep 0.7 + 0.1 of 10 steps at 8, where floats give 7.999."""
    ends = list(accumulate(Fraction(share).limit_denominator(10**9) for _, share in shares))
    return [min(end, Fraction(1)) for end in ends[:-1]] + [Fraction(1) if ends[-1] > 1 - 1e-6 else ends[-1]]


def split_by_hash(sequences: list[Sequence], shares: Shares, seed: int, group_by: str | None) -> list[Sequence]:
    """A sequence's split follows from the seed and its own id or group, so adding others never moves it."""
    bounds = [int(end * 2**64) for end in _ends(shares)[:-1]]

    def split_of(key: str) -> str:
        digest = hashlib.blake2b(f"{seed}:{key}".encode(), digest_size=8).digest()
        return shares[bisect_right(bounds, int.from_bytes(digest, "big"))][0]

    keys = _groups(sequences, group_by) if group_by else [sequence.id for sequence in sequences]
    return [replace(sequence, split=split_of(key)) for sequence, key in zip(sequences, keys, strict=True)]


def _groups(sequences: list[Sequence], group_by: str) -> list[str]:
    # A class's name, unlike its number, stays the same when classes are added.
    values = [
        each.columns.get("class", each.label) if group_by == "label" else each.columns.get(group_by)
        for each in sequences
    ]
    fault = f"has no value in the column {group_by}"
    if all(value is None for value in values):
        try:
            expression = re.compile(group_by)
        except (re.error, OverflowError, RecursionError) as problem:
            raise UsageError(
                f"--group-by {group_by} is neither a column nor a regular expression: {problem}",
                "name a column of the list, or match part of the id, as in '_g[0-9]+'",
            ) from None
        matches = (expression.search(each.id) for each in sequences)
        values = [match and ("/".join(filter(None, match.groups())) or match[0]) for match in matches]
        fault = f"does not match --group-by {group_by}, and there is no column of that name"
    for sequence, value in zip(sequences, values, strict=True):
        if value in (None, ""):
            raise CollateError(f"{sequence.id} {fault}", "every sequence needs a group")
    return list(map(str, values))


def split_by_time(sequences: list[Sequence], sizes: Shares) -> tuple[list[Sequence], int]:
    """One sequence for each split of each, in the order given, and the number of steps left over."""
    are_counts = sum(size for _, size in sizes) > 1 + 1e-6
    counts, shares = list(accumulate(int(size) for _, size in sizes)), _ends(sizes)
    parts, left_over = [], 0
    for sequence in sequences:
        length = sequence.stop - sequence.begin
        ends = counts if are_counts else [length * share.numerator // share.denominator for share in shares]
        if ends[-1] > length:
            raise CollateError(
                f"{sequence.id} has {length:,} steps, but --split-time asks for {ends[-1]:,}",
                "give smaller counts, or shares such as train=0.8,val=0.2",
            )
        left_over += length - ends[-1]
        for (name, _), (begin, end) in zip(sizes, pairwise([0, *ends]), strict=True):
            if begin < end:
                parts.append(replace(sequence, split=name, begin=sequence.begin + begin, end=sequence.begin + end))
    return parts, left_over


def check_splits(sequences: list[Sequence], declared: Iterable[str], empty_hint: str) -> None:
    """Every sequence has a split, every declared split has a sequence, and no step is in two."""
    present = dict.fromkeys(sequence.split for sequence in sequences)
    if None in present:
        bare = next(sequence for sequence in sequences if sequence.split is None)
        raise CollateError(
            f"{bare.id} has no split, although splits are declared",
            "give every line a split, or the whole list one with --list SPLIT=FILE",
        )
    folded: dict[str, str] = {}
    for name in dict.fromkeys(declared):
        if not re.fullmatch(parsing.NAME, name):
            raise CollateError(
                f"the split {name[:120]!r} cannot be part of a file name",
                "use letters, digits, _, . and -, starting with a letter",
            )
        if (other := folded.setdefault(name.lower(), name)) != name:
            raise CollateError(f"the splits {other} and {name} differ only in case", "spell them alike")
        if name not in present:
            raise CollateError(f"the split {name} is empty", empty_hint)
    _check_disjoint(sequences)


def _check_disjoint(sequences: list[Sequence]) -> None:
    furthest = None
    for sequence in sorted(sequences, key=lambda each: (each.id, each.begin)):
        if furthest and furthest.id == sequence.id:
            last = min(furthest.stop, sequence.stop) - 1
            if furthest.split != sequence.split and sequence.begin <= last:
                raise CollateError(
                    f"steps {sequence.begin} to {last} of {sequence.id} "
                    f"are in both {furthest.split} and {sequence.split}",
                    "keep them in one split",
                )
            if sequence.stop <= furthest.stop:
                continue
        furthest = sequence
