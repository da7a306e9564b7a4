"""Which rows of which files some ranges of steps are."""

import numpy as np

from collate_core.plan.needs import Ranges
from collate_core.spec.listing import Listing
from collate_core.spec.runs import spread


def in_files(listing: Listing, stream: str, ranges: Ranges, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each piece, in order: the range that it is of, its source, its first row and its count.

    A range that is not `wanted` stays one piece, of its own steps.
    """
    origin = np.flatnonzero(wanted)
    recordings = listing.lines.recording[ranges.line[origin]]
    starts = ranges.start[origin]
    counts = ranges.length[origin]
    computed = listing.is_computed(stream)
    if listing.options.fps and len(origin) and not computed:
        origin, recordings = origin.repeat(counts), recordings.repeat(counts)
        starts = listing.recordings.rows_at(stream, recordings, spread(starts, counts), listing.options.fps)
        counts = np.ones_like(starts)
    own = listing.recordings.pieces[stream]
    if computed:  # as if the first file of each held the steps of all recordings
        which = np.arange(len(origin))
        pieces = [own.first_sources(recordings), listing.recordings.origins[recordings] + starts, counts]
    else:
        which, *pieces = own.locate(recordings, starts, counts)
    if wanted.all():
        return origin[which], *pieces
    others = np.flatnonzero(~wanted)
    unwanted = others, np.zeros_like(others), ranges.start[others], ranges.length[others]
    joined = np.concatenate([[origin[which], *pieces], unwanted], axis=1)
    return tuple(joined[:, joined[0].argsort(kind="stable")])
