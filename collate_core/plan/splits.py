"""Which split each sequence, or each stretch of one, belongs to."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from collate_core.spec import parsing
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import UNSPLIT, Lines, Listing

Shares = tuple[tuple[str, float], ...]


def share_ends(shares: Shares) -> list[Fraction]:
    """Where each share ends in 0..1. Fractions keep 0.7 + 0.1 of 10 steps at 8, where floats give 7.999."""
    ends = list(accumulate(Fraction(share).limit_denominator(10**9) for _, share in shares))
    return [min(end, Fraction(1)) for end in ends[:-1]] + [Fraction(1) if ends[-1] > 1 - 1e-6 else ends[-1]]


def split_by_hash(listing: Listing, shares: Shares, seed: int, group_by: str | None) -> Lines:
    """A sequence's split follows from the seed and its own id or group, so adding others never moves it."""
    bounds = np.array([min(int(end * 2**64), 2**64 - 1) for end in share_ends(shares)[:-1]], np.uint64)
    keys = _groups(listing, group_by) if group_by else listing.ids()
    digests = b"".join([hashlib.blake2b(f"{seed}:{key}".encode(), digest_size=8).digest() for key in keys])
    split = bounds.searchsorted(np.frombuffer(digests, ">u8"), "right").astype(np.int32)
    return replace(listing.lines, split=split, splits=tuple(name for name, _ in shares))


def _groups(listing: Listing, group_by: str) -> list[str]:
    # A class's name, unlike its number, stays the same when classes are added.
    ids, described = listing.ids(), zip(listing.lines.dicts(), listing.lines.labels(), strict=True)
    values = [own.get("class", label) if group_by == "label" else own.get(group_by) for own, label in described]
    fault = f"has no value in the column {group_by}"
    if all(value is None for value in values):
        try:
            expression = re.compile(group_by)
        except (re.error, OverflowError, RecursionError) as problem:
            raise UsageError(
                f"--group-by {group_by} is neither a column nor a regular expression: {problem}",
                "name a column of the list, or match part of the id, as in '_g[0-9]+'",
            ) from None
        matches = map(expression.search, ids)
        values = [match and ("/".join(filter(None, match.groups())) or match[0]) for match in matches]
        fault = f"does not match --group-by {group_by}, and there is no column of that name"
    for id, value in zip(ids, values, strict=True):
        if value in (None, ""):
            raise CollateError(f"{id} {fault}", "every sequence needs a group")
    return list(map(str, values))


def check_splits(listing: Listing, declared: Iterable[str], empty_hint: str) -> None:
    """Every sequence has a split, every declared split has a sequence, and no step is in two."""
    lines = listing.lines
    for line in np.flatnonzero(lines.split == UNSPLIT)[:1].tolist():
        raise CollateError(
            f"{listing.id(line)} has no split, although splits are declared",
            "give every line a split, or the whole list one with --list SPLIT=FILE",
        )
    present = {lines.splits[split] for split in np.flatnonzero(np.bincount(lines.split)).tolist()}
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
    _check_disjoint(listing)


def _check_disjoint(listing: Listing) -> None:
    origins = listing.recordings.origins[listing.lines.recording]
    order = np.argsort(origins + listing.lines.begin, kind="stable")
    lines, origins = listing.lines.taken(order), origins[order]
    for split, name in enumerate(lines.splits):
        reached = np.maximum.accumulate(np.where(lines.split == split, origins + lines.end, 0)) - origins
        for at in np.flatnonzero((lines.split != split) & (lines.begin < reached))[:1].tolist():
            raise CollateError(
                f"steps {lines.begin[at]} to {min(reached[at], lines.end[at]) - 1} of {listing.id(order[at])} "
                f"are in both {name} and {lines.splits[lines.split[at]]}",
                "keep them in one split",
            )
