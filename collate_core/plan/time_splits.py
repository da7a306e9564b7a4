"""Splits each sequence along time: by shares, by counts of steps, or by ranges of its clock."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from collate_core.plan.splits import share_ends
from collate_core.spec.calendars import period, spelled_times
from collate_core.spec.clocks import blocks
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Lines, Listing
from collate_core.spec.parsing import REST
from collate_core.spec.runs import bounds_of

Sizes = tuple[tuple[str, float | str], ...]


def by_ranges(sizes: Sizes) -> bool:
    return isinstance(sizes[0][1], str) and sizes[0][1] != REST


def split_by_time(listing: Listing, sizes: Sizes) -> Lines:
    """A line for each split of each, in the order given. Each has at least `steps_needed`."""
    begins, ends = (
        _by_clock(listing, [str(each) for _, each in sizes]) if by_ranges(sizes) else _by_size(listing, sizes)
    )
    lines, names = listing.lines, tuple(name for name, _ in sizes)
    line, split = np.nonzero(begins < ends)
    begin, end = (lines.begin[line] + edge[line, split] for edge in (begins, ends))
    return replace(lines.taken(line), begin=begin, end=end, split=split.astype(np.int32), splits=names)


def steps_needed(sizes: Sizes) -> int:
    """By counts of steps. Shares and ranges fit any sequence."""
    given = [size for _, size in sizes if not isinstance(size, str)]
    counted = sum(given) > 1 + 1e-6 or (len(given) < len(sizes) and all(size % 1 == 0 for size in given))
    return sum(map(int, given)) * counted


def _by_size(listing: Listing, named: Sizes) -> tuple[np.ndarray, np.ndarray]:
    _refuse_files_that_follow_on(listing)
    sizes = [size for _, size in named]
    lengths, which = np.unique(listing.lines.end - listing.lines.begin, return_inverse=True)
    given = [0.0 if isinstance(size, str) else size for size in sizes]
    rest = np.cumsum([size == REST for size in sizes])
    if steps_needed(named):
        counted = np.array(list(accumulate(map(int, given))))
        ends = counted + rest * np.maximum(lengths - counted[-1], 0)[:, None]
    else:
        shares = share_ends(tuple(("", size or 1 - sum(given)) for size in given))
        ends = np.array([[n * end.numerator // end.denominator for end in shares] for n in lengths.tolist()])
    edges = np.pad(ends, ((0, 0), (1, 0)))[which]
    return edges[:, :-1], edges[:, 1:]


def _refuse_files_that_follow_on(listing: Listing) -> None:
    """Each would be split by itself, so that training has steps from after those of testing."""
    clocks, ids = listing.clocks, listing.recordings.ids
    if not clocks or len(ids.stems) < 2:
        return
    used, (first, last) = np.unique(listing.lines.recording), clocks.ends()
    used = used[np.lexsort((first[used], ids.part[used]))]
    pairs = np.flatnonzero(np.diff(ids.part[used]) == 0)
    earlier, later = used[pairs], used[pairs + 1]
    if len(pairs) and ((last[earlier] <= first[later]) & (first[earlier] < first[later])).all():
        (time,) = spelled_times(first[later[:1]], clocks.calendar)
        raise UsageError(
            f"{ids[later[0]]} follows {ids[earlier[0]]} in time, from {time}, and --split-time would divide each",
            "add --join-time to make them one sequence, or split by the clock, as in train=..2015,val=2016..; "
            "--time none takes them for unrelated",
        )


def _by_clock(listing: Listing, ranges: list[str]) -> tuple[np.ndarray, np.ndarray]:
    clocks, lines = listing.clocks, listing.lines
    clocks.require("a range in --split-time")
    tests = [
        _before(end.strip(), bool(side), text, clocks.calendar)
        for text in ranges
        for side, end in enumerate(text.split(".."))
    ]
    lengths = lines.end - lines.begin
    edges = np.zeros((len(lines), len(tests)), np.int64)
    for block in blocks(lengths):
        times = clocks.of_steps(lines.recording[block], lines.begin[block], lengths[block])
        for column, test in enumerate(tests):
            edges[block, column] = np.add.reduceat(test(times), bounds_of(lengths[block])[:-1], dtype=np.int64)
    return edges[:, ::2], edges[:, 1::2]


def _before(text: str, last: bool, whole: str, calendar: str | None) -> Callable[[np.ndarray], np.ndarray]:
    """Which times come before a range's start or, for its `last` time, its end. 2015 ends as 2016 begins."""
    if not text:
        return lambda times: np.full(len(times), last)
    try:
        edge = period(text, calendar)[last] if calendar else int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        example = (
            "2016..2017-06 or ..2015-12-31T18" if calendar else "0..99 or 100.., since the clock has plain numbers"
        )
        raise UsageError(f"--split-time cannot read {text!r} in {whole}", f"write a range as in {example}") from None
    return lambda times: times <= edge if last and not calendar else times < edge
