"""Applies lists to probed sequences."""

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.sources.delimited import composed
from collate_core.sources.lists.entries import Entry
from collate_core.sources.lists.matching import NAMES_NOTHING_HINT, Match, Matcher
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing, numbered_splits, objects
from collate_core.spec.runs import consecutive_runs

# The fields of sequences.jsonl. A list's column of such a name is kept as `list_NAME`.
RESERVED = ("id", "steps", "split", "begin", "end", "label", "first_time", "last_time")


Named = tuple[int, Entry]  # a line of the listing, and the line of a list that names it


def match_lines(listing: Listing, lists: list[list[Entry]], root: str) -> list[Named]:
    """What each line names, in the lists' order. Lines that name a skipped sequence are left out."""
    found: dict[tuple[str, str | None], list[int]] = {}
    ids, recordings = listing.recordings.ids, listing.lines.recording
    for line, (stem, part) in enumerate(zip(ids.stem[recordings].tolist(), ids.parts(recordings), strict=True)):
        for key in {(ids.stems[stem], None), (ids.stems[stem], part)}:
            found.setdefault(key, []).append(line)
    matcher, skipped = Matcher((stem for stem, _ in found), root), Matcher((each.id for each in listing.skipped), root)
    lines: list[Named] = []
    for entries in lists:
        matched, unmatched = [], []
        for entry, match in zip(entries, matcher.match(entries), strict=True):
            if match and (own := found.get((match.id, match.part))):
                matched.append((entry, match, own))
            else:
                unmatched.append(entry)
        if unmatched and not all(known := skipped.names_any(unmatched)):
            entry = unmatched[known.index(False)]
            raise CollateError(f"{entry} names {entry.name[:200]}, which is not among the inputs", NAMES_NOTHING_HINT)
        lines += _joined(listing, matched)
    return lines


def _joined(listing: Listing, matched: list[tuple[Entry, Match, list[int]]]) -> Iterator[Named]:
    """Lines that name single frames, and say the same of them, join into runs of steps."""
    groups: dict[Any, tuple[Entry, list[int], set[str]]] = {}
    for entry, match, lines in matched:
        key = (match.id, entry.split, entry.label, repr(entry.columns)) if match.frame else entry.line
        groups.setdefault(key, (entry, lines, set()))[2].update(filter(None, [match.frame]))
    for entry, lines, frames in groups.values():
        for line in lines:
            yield from ((line, each) for each in (_runs(listing, line, frames, entry) if frames else [entry]))


@lru_cache(maxsize=1)
def _steps_by_name(listing: Listing, recording: int) -> dict[str, int]:
    files = (listing.recordings.source(name, recording).file for name in listing.recordings.pieces)
    return {composed(name): step for step, name in enumerate(next((file.names for file in files if file.names), ()))}


def _runs(listing: Listing, line: int, frames: set[str], entry: Entry) -> list[Entry]:
    steps = _steps_by_name(listing, listing.lines.recording[line])
    if absent := [frame for frame in frames if frame not in steps]:
        raise CollateError(
            f"{entry.file} names the frame {min(absent)}, which is not in {listing.id(line)}", "remove that line"
        )
    if len(frames) == len(steps):
        return [entry]
    ordered = sorted(steps[frame] for frame in frames)
    return [replace(entry, begin=ordered[a], end=ordered[b - 1] + 1) for a, b in consecutive_runs(np.array(ordered))]


def described(listing: Listing, named: list[Named]) -> Listing:
    """These lines, each with its entry's split, steps and columns."""
    listing = listing.taken(np.array([line for line, _ in named], np.int64))
    lines, splits, all_columns = listing.lines, listing.lines.split_names(), listing.lines.dicts()
    for at, ((_, entry), low, high) in enumerate(zip(named, lines.begin.tolist(), lines.end.tolist(), strict=True)):
        if (entry.begin, entry.end) != (None, None):
            begin, end = low if entry.begin is None else entry.begin, high if entry.end is None else entry.end
            if not low <= begin < end <= high:
                raise CollateError(
                    f"{entry} has begin {begin} and end {end}, but {listing.id(at)} runs from {low} to {high}",
                    "begin is the first step, counted from 0, and end is one past the last",
                )
            lines.begin[at], lines.end[at] = begin, end
        splits[at], all_columns[at] = entry.split or splits[at], (columns := dict(all_columns[at]))
        for name, value in entry.columns.items():
            while name in RESERVED or (name.startswith("list_") and name in columns):
                name = f"list_{name}"
            columns[name] = value
    return replace(listing, lines=dataclasses.replace(lines, **numbered_splits(splits), columns=objects(all_columns)))
