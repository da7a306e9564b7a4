"""Puts probed files together as recordings: each id's files in every stream, a series at a time."""

from dataclasses import replace

import msgspec
import numpy as np

from collate_core.jobs.inputs.joining import Laid, lay_out
from collate_core.jobs.inputs.meaning import first_coordinates, in_agreement, require_one_calendar
from collate_core.jobs.inputs.pairing import paired
from collate_core.jobs.inputs.skipping import Skips, require_any
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.natural import natural_order
from collate_core.spec.options import InputOptions
from collate_core.spec.recordings import Ids, Recordings
from collate_core.spec.runs import bounds_of, spread
from collate_core.spec.sequences import Location, Skipped, Source

Probed = dict[str, list[Source]]  # by stream, in the order of their ids


def assemble(
    ids: list[str], probed: Probed, options: InputOptions, skips: Skips, stems: dict[str, list[int]] | None = None
) -> Recordings:
    """`stems` has the id of each file, where that is not one each."""
    files = [source for group in probed.values() for source in group]
    counts = (sum(len(source.parts.lengths) if source.parts else 1 for source in group) for group in probed.values())
    limits.enforce("the job", max(counts), limits.SEQUENCES, "sequences", "divide it", CollateError)
    require_one_calendar(files)
    names, sources, laid = _part_names(files, options), list[Source](), {}
    numbers = {text: number for number, text in enumerate(names)} if names else None
    firsts = first_coordinates(files)
    for name, group in probed.items():
        own = np.array(stems[name] if stems else range(len(ids)), np.int32)
        stem, part, pieces = lay_out(group, own, numbers)
        laid[name] = Laid(stem, part, replace(pieces, source=pieces.source + len(sources)))
        sources += [
            msgspec.structs.replace(each, parts=None) if each.parts else each for each in in_agreement(group, firsts)
        ]
    lead = next(iter(laid))
    recordings = Recordings(Ids(ids, laid[lead].stem, laid[lead].part, names), laid[lead].stem, sources, {})
    skips.sequences = len(recordings) + len(skips.items)
    by_name = {name for name, group in probed.items() if all(source.parts and source.parts.names for source in group)}
    places = {
        name: _partners(recordings, laid[lead], each, {lead, name} <= by_name, skips) for name, each in laid.items()
    }
    kept = np.flatnonzero(np.min(list(places.values()), axis=0) >= 0)
    require_any(len(kept), skips)
    pieces_of = {name: each.pieces.taken(places[name][kept]) for name, each in laid.items()}
    return paired(replace(recordings.taken(kept), pieces=pieces_of), options, skips)


def _part_names(files: list[Source], options: InputOptions) -> list[str] | None:
    parts = [source.parts for source in files if source.parts]
    if not any(each.names for each in parts):
        return None
    names = list(dict.fromkeys(name for each in parts for name in each.names or map(str, range(len(each.lengths)))))
    return natural_order(names) if options.join_time else names


def _partners(recordings: Recordings, lead: Laid, other: Laid, by_name: bool, skips: Skips) -> np.ndarray:
    """The other stream's recording for each of the first one's, or -1 for one that is skipped."""
    ids, hint = recordings.ids, "the streams must hold the same sequences"

    def file(laid: Laid, stem: int) -> Location:
        return recordings.sources[laid.pieces.source[laid.pieces.bounds[laid.stem.searchsorted(stem)]]].file

    if by_name and other is not lead:
        mine, theirs = ((each.stem.astype(np.int64) << 32) + each.part for each in (lead, other))
        for has, lacks, alone in ((lead, other, ~np.isin(mine, theirs)), (other, lead, ~np.isin(theirs, mine))):
            for at in np.flatnonzero(alone).tolist():
                id, stem = replace(ids, stem=has.stem, part=has.part)[at], int(has.stem[at])
                skips.add(Skipped(id, f"{id} is in {file(has, stem)}, but not in {file(lacks, stem)}"), hint)
        order = np.argsort(theirs)
        return np.where(np.isin(mine, theirs), order[theirs[order].searchsorted(mine) % len(order)], -1)
    wanted, found = (np.bincount(each.stem, minlength=len(ids.stems)) for each in (lead, other))
    for stem in np.flatnonzero(wanted != found).tolist():
        reason = f"{file(other, stem)} has {found[stem]} sequences, but {file(lead, stem)} has {wanted[stem]}"
        skips.add(Skipped(ids.stems[stem], f"{ids.stems[stem]}: {reason}"), hint)
    return np.where((wanted == found)[lead.stem], spread(bounds_of(found)[:-1], wanted), -1)


def check_guessed_axes(group: list[Source], prefix: str) -> None:
    if all(source.guessed and source.shape[0] > source.steps for source in group):
        raise UsageError(
            f"{group[0].file} has shape ({group[0].steps}, {group[0].shape[0]}), and every input is wider than it is "
            "long, so it is not clear which axis is time",
            f"add --axes {prefix}TC if rows are steps, or --axes {prefix}CT if columns are",
        )
