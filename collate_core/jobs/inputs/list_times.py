"""Turns the seconds in a list into steps, by the timeline of each line's video."""

import os
from itertools import groupby

from msgspec.structs import replace

from collate_core.jobs.inputs.list_lines import Named
from collate_core.jobs.inputs.skipping import Skips
from collate_core.sources.lists.entries import Entry
from collate_core.sources.lists.matching import clip_times
from collate_core.sources.lists.ranges import KINETICS, unmapped
from collate_core.sources.suffixes import format_of, without_suffix
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing
from collate_core.spec.sequences import Skipped, shown
from collate_core.spec.timeline import Timeline


def in_steps(listing: Listing, named: list[Named], skips: Skips) -> list[Named]:
    """A range without a frame in it is bad data."""
    recordings, recording_of, found = listing.recordings, listing.lines.recording.tolist(), dict(enumerate(named))
    timed = [
        (recording_of[line], at)
        for at, (line, entry) in found.items()
        if (entry.since, entry.until) != (None, None) or (entry.kinetics and not _is_named_by(entry, listing.id(line)))
    ]
    skips.sequences = max(skips.sequences, len(named) + len(skips.items))
    for recording, group in groupby(sorted(timed), lambda pair: pair[0]):
        timelines = (recordings.timeline(name, recording) for name in recordings.pieces)
        timeline, id = next(filter(None, timelines), None), recordings.ids[recording]
        for _, at in group:
            line, entry = found[at]
            if entry.kinetics:
                _require_cut(entry, timeline)
                continue
            if timeline is None:
                raise CollateError(
                    f"{entry} has a range in seconds, but {id} has no video to tell the time",
                    "give the range in steps, as begin and end",
                )
            begin, fps = timeline.steps_before(entry.since or 0, listing.options.fps), listing.options.fps
            end = int(recordings.steps[recording]) if entry.until is None else timeline.steps_before(entry.until, fps)
            found[at] = line, replace(entry, begin=begin, end=end)
            if begin >= end:
                span = f"from {entry.since or 0:g} s to {'the end' if entry.until is None else f'{entry.until:g} s'}"
                rate = f" at --fps {fps:g}" if fps else ""
                reason = f"{entry} runs {span}, and {id}, which lasts {timeline.seconds:g} s, has no frame there{rate}"
                skips.add(Skipped(f"{id} {span}", reason), "correct that line, or leave it out with --on-error skip")
                del found[at]
    if not found:
        raise CollateError(f"no line of the list has a frame. The last: {skips.items[-1].reason}", "check from and to")
    return list(found.values())


def _is_named_by(entry: Entry, id: str) -> bool:
    return bool(times := clip_times(entry)) and without_suffix(os.path.basename(id)).endswith(times)


def _require_cut(entry: Entry, timeline: Timeline | None) -> None:
    """Some copies of Kinetics name a clip by its id alone. Cutting at keyframes may have left it a little long."""
    if clip_times(entry) and not format_of(entry.name):
        start, end = (float(entry.columns[name]) for name in KINETICS)
        if timeline is None or timeline.seconds <= 2 * (end - start):
            return
    raise unmapped(shown(entry.file), KINETICS)
