"""Applies lists to probed sequences."""

from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from collate_core.sources.delimited import composed
from collate_core.sources.lists import Entry
from collate_core.sources.matching import NAMES_NOTHING_HINT, Match, Matcher
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing
from collate_core.spec.sequences import Sequence

# The fields of sequences.jsonl. A list's column of such a name is kept as `list_NAME`.
RESERVED = ("id", "steps", "split", "begin", "end", "label")


class Line(NamedTuple):
    sequence: Sequence
    entry: Entry


def file_id(sequence: Sequence) -> str:
    """The id without its position along an S axis."""
    indexed = any(source.index is not None for source in sequence.sources.values())
    return sequence.id.rpartition("#")[0] if indexed else sequence.id


def match_lines(listing: Listing, lists: list[list[Entry]], root: str) -> list[Line]:
    """What each line names, in the lists' order. Lines that name a skipped sequence are left out."""
    by_file: dict[str, list[Sequence]] = {}
    by_id: dict[str, list[Sequence]] = {}
    for sequence in listing.sequences:
        by_file.setdefault(file_id(sequence), []).append(sequence)
        by_id.setdefault(sequence.id, []).append(sequence)
    matcher, skipped = Matcher(by_file, root), Matcher((each.id for each in listing.skipped), root)
    lines: list[Line] = []
    for entries in lists:
        matched, unmatched = [], []
        for entry, match in zip(entries, matcher.match(entries), strict=True):
            if match and match.position is None:
                matched.append((entry, match, by_file[match.id]))
            elif match and (one := by_id.get(f"{match.id}#{match.position}")):
                matched.append((entry, match, one))
            else:
                unmatched.append(entry)
        if unmatched and not all(known := skipped.names_any(unmatched)):
            entry = unmatched[known.index(False)]
            raise CollateError(f"{entry} names {entry.name[:200]}, which is not among the inputs", NAMES_NOTHING_HINT)
        lines += _lines(matched)
    return lines


def _lines(matched: list[tuple[Entry, Match, list[Sequence]]]) -> list[Line]:
    """Lines that name single frames, and say the same of them, join into runs of steps."""
    groups: dict[Any, tuple[Entry, list[Sequence], set[str]]] = {}
    for entry, match, sequences in matched:
        key = (match.id, entry.split, entry.label, repr(entry.columns)) if match.frame else entry.line
        frames = groups.setdefault(key, (entry, sequences, set()))[2]
        if match.frame:
            frames.add(match.frame)
    lines = []
    for entry, sequences, frames in groups.values():
        for sequence in sequences:
            ranges = _runs(sequence, frames, entry) if frames else [entry]
            lines += [Line(sequence, each) for each in ranges]
    return lines


def _runs(sequence: Sequence, frames: set[str], entry: Entry) -> list[Entry]:
    stored = next((source.file.names for source in sequence.sources.values() if source.file.names), ())
    steps = {composed(name): step for step, name in enumerate(stored)}
    if absent := frames - steps.keys():
        raise CollateError(
            f"{entry.file} names the frame {min(absent)}, which is not in {sequence.id}", "remove that line"
        )
    if len(frames) == len(steps):
        return [entry]
    ordered = enumerate(sorted(steps[frame] for frame in frames))
    runs = ([step for _, step in run] for _, run in groupby(ordered, lambda pair: pair[1] - pair[0]))
    return [replace(entry, begin=run[0], end=run[-1] + 1) for run in runs]


def described(sequence: Sequence, entry: Entry) -> Sequence:
    """The sequence with the line's split, steps and columns."""
    begin = sequence.begin if entry.begin is None else entry.begin
    end = sequence.stop if entry.end is None else entry.end
    if (entry.begin, entry.end) != (None, None) and not sequence.begin <= begin < end <= sequence.stop:
        raise CollateError(
            f"{entry} has begin {begin} and end {end}, but {sequence.id} runs from {sequence.begin} to {sequence.stop}",
            "begin is the first step, counted from 0, and end is one past the last",
        )
    columns = dict(sequence.columns)
    for name, value in entry.columns.items():
        while name in RESERVED or (name.startswith("list_") and name in columns):
            name = f"list_{name}"
        columns[name] = value
    return replace(
        sequence,
        split=entry.split or sequence.split,
        begin=begin,
        end=sequence.end if entry.end is None else end,
        columns=columns,
    )
