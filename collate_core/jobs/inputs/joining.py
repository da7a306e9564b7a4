"""Makes the pieces of a stream from its files: a recording for each series, through all the files that have it."""

from typing import NamedTuple

import numpy as np

from collate_core.spec.clocks import times_in
from collate_core.spec.errors import CollateError
from collate_core.spec.recordings import WHOLE, Pieces
from collate_core.spec.runs import bounds_of, consecutive_runs, spread
from collate_core.spec.sequences import DOUBT_HINT, Source


class Laid(NamedTuple):
    """The recordings of one stream, in order."""

    stem: np.ndarray
    part: np.ndarray
    pieces: Pieces


def lay_out(sources: list[Source], stems: np.ndarray, numbers: dict[str, int] | None) -> Laid:
    """`stems` has the id of each source, and rises. `numbers` is that of each part's name, if any part has one."""
    counts = np.array([len(source.parts.lengths) if source.parts else 1 for source in sources])
    source, bounds = np.arange(len(sources), dtype=np.int32).repeat(counts), bounds_of(counts)
    part, first = np.full(len(source), WHOLE, np.int32), np.zeros(len(source), np.int64)
    count = np.array([each.steps for each in sources]).repeat(counts)
    for at, parts in ((at, each.parts) for at, each in enumerate(sources) if each.parts):
        own, lengths = slice(*bounds[at : at + 2]), parts.lengths.values()
        order = slice(None) if parts.order is None else parts.order.values()
        first[own], count[own] = bounds_of(lengths)[:-1][order], lengths[order]
        names = parts.names or map(str, range(len(lengths)))
        part[own] = (np.arange(len(lengths)) if numbers is None else np.array([numbers[name] for name in names]))[order]
    stem = stems[source]
    if np.diff(stems).all():
        return Laid(stem, part, Pieces(np.arange(len(source) + 1, dtype=np.int32), source, first, count))
    for doubtful in (each for each in sources if each.clock and each.clock.doubtful):
        raise CollateError(
            f"--join-time needs the dates of {doubtful.file}, which may have the day or the month first", DOUBT_HINT
        )
    _require_one_grid(sources, stems.tolist())
    timed = all(each.clock for each in sources)
    order = np.lexsort((times_in(sources, source, first, np.ones_like(count)), part, stem) if timed else (part, stem))
    stem, part = stem[order], part[order]
    starts = np.flatnonzero(np.diff(stem, prepend=-1) | np.diff(part, prepend=-2))
    pieces = Pieces(np.append(starts, len(order)), source[order], first[order], count[order])
    return Laid(stem[starts], part[starts], _interleaved(sources, pieces) if timed else pieces)


def _interleaved(sources: list[Source], pieces: Pieces) -> Pieces:
    """Where files overlap in time, their rows take turns."""
    ones, owner = np.ones_like(pieces.count), np.arange(len(pieces.bounds) - 1).repeat(np.diff(pieces.bounds))
    begins, ends = (
        times_in(sources, pieces.source, row, ones) for row in (pieces.first, pieces.first + pieces.count - 1)
    )
    overlapping = np.unique(owner[1:][(begins[1:] < ends[:-1]) & (owner[1:] == owner[:-1])])
    table = [np.array([owner, pieces.source, pieces.first, pieces.count])[:, ~np.isin(owner, overlapping)]]
    for recording in overlapping.tolist():
        own = pieces.taken(np.array([recording]))
        order = np.argsort(times_in(sources, own.source, own.first, own.count), kind="stable")
        source, rows = own.source.repeat(own.count)[order], spread(own.first, own.count)[order]
        starts, stops = np.array(list(consecutive_runs((source.astype(np.int64) << 40) + rows))).T
        table.append(np.array([np.full_like(starts, recording), source[starts], rows[starts], stops - starts]))
    owner, *columns = (joined := np.concatenate(table, axis=1))[:, joined[0].argsort(kind="stable")]
    return Pieces(bounds_of(np.bincount(owner)), *columns)


def _require_one_grid(sources: list[Source], stems: list[int]) -> None:
    firsts: dict[tuple[int, str], Source] = {}
    for stem, source in zip(stems, sources, strict=True):
        for letter, own in source.coordinates.items():
            first = firsts.setdefault((stem, letter), source)
            if own.digest != (theirs := first.coordinates[letter]).digest:
                raise CollateError(
                    f"{source.file} has other values of {own.name} ({own.ends}) than {first.file} ({theirs.ends}), "
                    "so --join-time would mix different places",
                    f"cut the files to the same {own.name}, or join each tile's alone, as in --stream 'x={{id}}_*.nc'",
                )
