"""Keeps windows from crossing breaks: it cuts sequences there, or finds the windows that would."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from collate_core.plan.samples import Samples
from collate_core.spec.calendars import spelled_times
from collate_core.spec.clocks import Breaks, blocks
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing
from collate_core.spec.runs import bounds_of, spread

GAP_FLAGS = (
    "--cut-gaps to start windows afresh after each break, --every to put the rows on a regular clock, "
    "or --allow-gaps to take them as they are"
)


def within(breaks: Breaks, owners: np.ndarray, low: np.ndarray, end: np.ndarray) -> Breaks:
    """Those between two steps of each of these ranges, by the range's position."""
    firsts, stops = _places(breaks, owners, low + 1), _places(breaks, owners, end)
    counts = np.maximum(stops - firsts, 0)
    return Breaks(np.arange(len(owners)).repeat(counts), breaks.step[spread(firsts, counts)])


def _places(breaks: Breaks, owners: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How many breaks come before each step, its own not counted."""
    room = int(breaks.step.max(initial=0)) + 2
    return (breaks.owner * room + breaks.step).searchsorted(owners.astype(np.int64) * room + steps.clip(0, room - 1))


def stretches(steps: Samples, breaks: Breaks) -> Samples:
    """An entry for each unbroken stretch of each sequence. `breaks` are by line."""
    before, inside = (
        within(breaks, steps.line, *ends) for ends in ((steps.low, steps.begin + 1), (steps.begin, steps.end))
    )
    low = steps.low.copy()
    np.maximum.at(low, before.owner, before.step)
    counts = np.bincount(inside.owner, minlength=len(low)) + 1
    cut = replace(steps, low=low).taken(np.arange(len(low)).repeat(counts))
    later = np.delete(np.arange(len(cut.line)), bounds_of(counts)[:-1])
    cut.low[later] = cut.begin[later] = cut.end[later - 1] = inside.step
    return replace(cut, first=cut.begin, count=cut.end - cut.begin, room=cut.end - cut.begin - 1)


def crossed(samples: Samples, breaks: Breaks) -> Breaks:
    """The breaks that lie inside a sample."""
    entries = np.unique(within(breaks, samples.line, samples.low, samples.end).owner)
    spans = np.array([1 << 61 if group.windows.segments else group.windows.span for group in samples.groups])
    loops = any(take.pad == "loop" for take in samples.groups[0].windows.takes.values())
    marks = np.zeros(len(breaks.step) + 1, np.int64)
    for block in blocks(samples.count[entries]):
        owners, starts = samples.at(spread(samples.bounds[entries[block]], samples.count[entries[block]]))
        (low, _, end), stops = samples.limits(owners), starts + spans[samples.group[owners]]
        # Segments are spread over the whole sequence, and a loop joins its two ends.
        whole = (stops > 1 << 60) | (loops & ((starts < low) | (stops > end)))
        firsts, stops = np.where(whole, low, np.maximum(starts, low)), np.where(whole, end, np.minimum(stops, end))
        places = [_places(breaks, samples.line[owners], step) for step in (firsts + 1, np.maximum(stops, firsts + 1))]
        marks += np.subtract(*(np.bincount(each, minlength=len(marks)) for each in places))
    return Breaks(*(column[marks.cumsum()[:-1] > 0] for column in breaks))


def breaks_by_line(listing: Listing, steps: Samples) -> Breaks:
    """Those that these steps reach."""
    entries, at = within(listing.clocks.breaks, listing.lines.recording[steps.line], steps.low, steps.end)
    order = np.argsort(steps.line[entries], kind="stable")
    return Breaks(steps.line[entries[order]], at[order])


def refuse_crossing(samples: Samples, breaks: Breaks, place: Callable[[int, int], str], way_out: str) -> None:
    """`place` words where a line has a break before a step."""
    lines, steps = crossed(samples, breaks) if len(breaks.step) else breaks
    if count := len(lines):
        raise CollateError(
            f"windows would cross {count:,} break{'s' * (count > 1)} in time. The first: {place(lines[0], steps[0])}",
            way_out,
        )


def place_of_break(listing: Listing, line: int, step: int) -> str:
    clocks = listing.clocks
    if clocks.doubtful:
        return f"{listing.id(line)} has one before step {step:,}"
    before, after = spelled_times(
        clocks.at(listing.lines.recording[[line, line]], np.array([step - 1, step])), clocks.calendar
    )
    fault = f"repeats {after}" if before == after else f"jumps from {before} to {after}"
    return f"{listing.id(line)} {fault} at step {step:,}"
