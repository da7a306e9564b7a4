"""Puts probed files together as recordings, whose streams must be equally long."""

from dataclasses import replace

import msgspec
import numpy as np

from collate_core.jobs.inputs.skipping import Skips
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.options import InputOptions
from collate_core.spec.recordings import WHOLE, Ids, Pieces, Recordings
from collate_core.spec.runs import bounds_of, spread
from collate_core.spec.sequences import Skipped, Source

Probed = dict[str, list[Source]]  # by stream: that of each id


def assemble(ids: list[str], probed: Probed, options: InputOptions, skips: Skips) -> Recordings:
    counts = {name: np.array([len(s.parts.lengths) if s.parts else 1 for s in group]) for name, group in probed.items()}
    (lead, count), *_ = counts.items()
    limits.enforce("the job", int(count.sum()), limits.SEQUENCES, "sequences", "divide it", CollateError)
    skips.sequences = int(count.sum()) + len(skips.items)
    for name, other in counts.items():
        for at in np.flatnonzero(other != count)[:1].tolist():
            reason = f"{probed[name][at].file} has {other[at]} sequences, but {probed[lead][at].file} has {count[at]}"
            skips.add(Skipped(ids[at], f"{ids[at]}: {reason}"), "the streams must hold the same sequences")
            rest = {name: group[:at] + group[at + 1 :] for name, group in probed.items()}
            require_any(len(ids) - 1, skips)
            return assemble(ids[:at] + ids[at + 1 :], rest, options, skips)

    sources: list[Source] = []
    stem, pieces = np.arange(len(ids), dtype=np.int32).repeat(count), {}
    for name, group in probed.items():
        lengths = np.array([source.steps for source in group]).repeat(count)
        for source, start in zip(group, bounds_of(count).tolist(), strict=False):
            if source.parts:
                lengths[start : start + len(source.parts.lengths)] = source.parts.lengths.values()
        first = bounds_of(lengths)[:-1]
        first -= first[bounds_of(count)[:-1]].repeat(count)
        pieces[name] = Pieces(np.arange(len(stem) + 1, dtype=np.int32), stem + len(sources), first, lengths)
        sources += [msgspec.structs.replace(source, parts=None) if source.parts else source for source in group]
    part = spread(np.array([0 if source.parts else WHOLE for source in probed[lead]]), count).astype(np.int32)
    recordings = Recordings(Ids(ids, stem, part), pieces[lead].count, sources, pieces)
    return _equally_long(recordings, options, skips)


def require_any(count: int, skips: Skips) -> None:
    if not count:
        raise CollateError(f"every input has bad data. The first: {skips.items[0].reason}", "mend or replace them")


def steps_of(recordings: Recordings, stream: str, options: InputOptions) -> np.ndarray:
    if not (fps := options.fps):
        return recordings.pieces[stream].rows()
    rows = enumerate(recordings.pieces[stream].rows().tolist())
    return np.array([pace.steps(fps) if (pace := recordings.pace(stream, at)) else count for at, count in rows])


def _equally_long(recordings: Recordings, options: InputOptions, skips: Skips) -> Recordings:
    steps = {name: steps_of(recordings, name, options) for name in recordings.pieces}
    (lead, wanted), *others = steps.items()
    sound = np.ones(len(recordings), bool)
    for name, found in others:
        for at in np.flatnonzero(sound & (found != wanted)).tolist():
            id, mine, theirs = recordings.ids[at], recordings.source(name, at), recordings.source(lead, at)
            hint = "mend it, or use --on-error skip"
            for each, source in ((name, mine), (lead, theirs)):
                if source.guessed and source.shape[0] in (found[at], wanted[at]):
                    hint = f"if the columns of {source.file} are its steps, add --axes {each}=CT"
            reason = f"{id}: {mine.file} has {found[at]} steps, but {theirs.file} has {wanted[at]}"
            skips.add(Skipped(id, reason), f"the streams of a sequence must be equally long: {hint}")
            sound[at] = False
    require_any(int(sound.sum()), skips)
    recordings = replace(recordings, steps=wanted)
    return recordings if sound.all() else recordings.taken(np.flatnonzero(sound))


def check_guessed_axes(group: list[Source], prefix: str) -> None:
    if all(source.guessed and source.shape[0] > source.steps for source in group):
        raise UsageError(
            f"{group[0].file} has shape ({group[0].steps}, {group[0].shape[0]}), and every input is wider than it is "
            "long, so it is not clear which axis is time",
            f"add --axes {prefix}TC if rows are steps, or --axes {prefix}CT if columns are",
        )
