"""Listings of made-up sequences, for tests of what is decided about them."""

import os

import numpy as np

from collate_core.jobs.inputs.annotate import annotate
from collate_core.jobs.inputs.skipping import Skips
from collate_core.spec.keywords import parse_options
from collate_core.spec.listing import Lines, Listing
from collate_core.spec.recordings import Ids, Pieces, Recordings
from collate_core.spec.sequences import Location, Source


def listing_of(*ids, steps=100, names=(), **fields):
    stems = list(dict.fromkeys(id.partition("#")[0] for id in ids))
    sources = [
        Source(Location("video", os.path.abspath(stem), 1, "0", names), steps, "", (), "uint8") for stem in stems
    ]
    stem = np.array([stems.index(id.partition("#")[0]) for id in ids])
    part, lengths = np.array([int(id.partition("#")[2] or -1) for id in ids]), np.full(len(ids), steps)
    pieces = Pieces(np.arange(len(ids) + 1), stem, np.zeros_like(stem), lengths)
    recordings = Recordings(Ids(stems, stem, part), lengths, sources, {"x": pieces})
    return Listing(recordings=recordings, lines=Lines.whole(lengths), **fields)


def annotated(listing, **flags):
    options = parse_options("scan", {"root": "."} | flags)
    return annotate(listing, options.inputs, Skips(options.run, "fail", len(listing), listing.skipped))


def column(listing, *fields):
    rows = [
        tuple(each.columns[f] if f in each.columns else getattr(each, f) for f in fields) for each in listing.sequences
    ]
    return [row[0] for row in rows] if len(fields) == 1 else rows
