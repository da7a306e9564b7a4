"""The streams of a recording must have the same steps: as many, and at the same times."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from collate_core.jobs.inputs.skipping import Skips, require_any
from collate_core.spec import limits
from collate_core.spec.calendars import spelled_times
from collate_core.spec.clocks import Clocks, blocks
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.options import InputOptions
from collate_core.spec.recordings import Recordings
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import DECODED, Skipped

Faults = Iterator[tuple[int, str, str]]  # a recording, what is wrong with it, and the way out
_HOUR = np.timedelta64(1, "h")


def steps_of(recordings: Recordings, stream: str, options: InputOptions) -> np.ndarray:
    if options.every:
        return Clocks(recordings, options.every).grid[1]
    if not (fps := options.fps):
        return recordings.pieces[stream].rows()
    rows = enumerate(recordings.pieces[stream].rows().tolist())
    return np.array([pace.steps(fps) if (pace := recordings.pace(stream, at)) else count for at, count in rows])


def paired(recordings: Recordings, options: InputOptions, skips: Skips) -> Recordings:
    """With their steps, and without those that may be skipped."""
    clocks = Clocks(recordings, options.every)
    if options.every:
        _check_every(recordings, clocks)
    steps = {name: steps_of(recordings, name, options) for name in recordings.pieces}
    wanted, sound = next(iter(steps.values())), np.ones(len(recordings), bool)
    faults = _without_span(wanted) if options.every else _at_other_times(recordings, clocks)
    for at, reason, hint in chain(faults, _of_other_lengths(recordings, steps)):
        if sound[at]:
            skips.add(Skipped(id := recordings.ids[at], f"{id}: {reason}"), hint)
        sound[at] = False
    require_any(int(sound.sum()), skips)
    recordings = replace(recordings, steps=wanted)
    return recordings if sound.all() else recordings.taken(np.flatnonzero(sound))


def _check_every(recordings: Recordings, clocks: Clocks) -> None:
    for source in recordings.sources:
        if source.look or not source.clock:
            raise UsageError(
                f"--every is for tables and arrays with a clock, and {source.file} "
                + ("holds pictures" if source.look else "has none"),
                "name its clock with --time; video has --fps, and --kind array reads pictures as an array",
            )
    clocks.require("--every")
    assert clocks.every
    if bool(clocks.every.unit) != bool(clocks.calendar):
        raise UsageError(
            f"--every {clocks.every} does not fit the clock of {recordings.sources[0].file}, which has "
            + ("dates" if clocks.calendar else "plain numbers"),
            "add a unit, as in --every 1d"
            if clocks.calendar
            else "give a number in the clock's own unit, as in --every 60",
        )
    for name in clocks.streams if clocks.every.unit in ("d", "w", "mo") or str(clocks.every) == "24h" else ():
        _refuse_local_midnights(recordings, clocks, name)
    total = int(np.maximum(clocks.grid[1], 0).sum(dtype=np.float64))
    limits.enforce(f"--every {clocks.every}", total, limits.INTERVALS, "steps", "lengthen the interval", UsageError)


def _refuse_local_midnights(recordings: Recordings, clocks: Clocks, name: str) -> None:
    """London's days begin at 00:00 UTC in winter, and at 23:00 in summer, which is on the day before."""
    for block in blocks(clocks.pieces(name).rows()):
        times, bounds = clocks.of_all_rows(name, np.arange(block.start, block.stop))
        since = times + _HOUR - (times + _HOUR).astype("M8[D]")
        early, late = (each.reduceat(since, bounds[:-1]) for each in (np.minimum, np.maximum))
        hourly = np.logical_or.reduceat(np.diff(times, append=times[-1:]) == _HOUR, bounds[:-1])
        for at in np.flatnonzero((early < _HOUR) & (late - early == _HOUR) & ~hourly)[:1].tolist():
            raise UsageError(
                f"--every {clocks.every} goes by UTC, where summer time moves rows of "
                f"{recordings.source(name, block.start + at).file} to the day before",
                "save its dates without their offsets, as pandas' tz_localize(None) does, or drop --every",
            )


def _without_span(steps: np.ndarray) -> Faults:
    for at in np.flatnonzero(steps <= 0).tolist():
        yield at, "its streams share no span of time", "check their dates, or use --on-error skip"


def _at_other_times(recordings: Recordings, clocks: Clocks) -> Faults:
    for name in recordings.pieces.keys() - set(clocks.streams) if clocks else ():
        moved = next(
            (s for each in clocks.streams for s in recordings.files(each) if s.clock and s.clock.reordered), None
        )
        if moved and (partner := recordings.source(name, 0).file).format not in DECODED:
            raise CollateError(
                f"the rows of {moved.file} are not in time order, and {partner} has no clock to be sorted by",
                "sort both, or add --time none to pair their rows as they are stored",
            )
    hint = "--every puts the streams on one clock, over the span that they share; --time none pairs them row by row"
    for name in clocks.streams[1:]:
        pair = clocks.streams[0], name
        rows = np.array([recordings.pieces[each].rows() for each in pair])
        for block in blocks(shared := rows.min(0)):
            own, bounds = np.arange(block.start, block.stop), bounds_of(shared[block])
            first, second = (clocks.of_rows(each, own, own * 0, shared[block]) for each in pair)
            places = np.flatnonzero(first != second)
            owners, firsts = np.unique(bounds.searchsorted(places, "right") - 1, return_index=True)
            for owner, place in zip(owners.tolist(), places[firsts].tolist(), strict=True):
                times = spelled_times(np.array([first[place], second[place]]), clocks.calendar)
                a, b = (
                    f"{t} in {recordings.source(each, own[owner]).file}" for t, each in zip(times, pair, strict=True)
                )
                yield int(own[owner]), f"step {place - bounds[owner]} is at {a}, but at {b}", hint
        for at in np.flatnonzero(rows[0] != rows[1]).tolist():
            short, long = (recordings.source(pair[which], at).file for which in np.argsort(rows[:, at]))
            yield at, f"{short} has {shared[at]} steps, but {long} has {rows[:, at].max()}", hint


def _of_other_lengths(recordings: Recordings, steps: dict[str, np.ndarray]) -> Faults:
    (lead, wanted), *others = steps.items()
    for name, found in others:
        for at in np.flatnonzero(found != wanted).tolist():
            mine, theirs = recordings.source(name, at), recordings.source(lead, at)
            hint = "mend it, or use --on-error skip"
            for each, source in ((name, mine), (lead, theirs)):
                if source.guessed and source.shape[0] in (found[at], wanted[at]):
                    hint = f"if the columns of {source.file} are its steps, add --axes {each}=CT"
            reason = f"{mine.file} has {found[at]} steps, but {theirs.file} has {wanted[at]}"
            yield at, reason, f"the streams of a sequence must be equally long: {hint}"
