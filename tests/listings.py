"""Listings of made-up sequences, for tests of what is decided about them."""

import os

from collate_core.jobs.inputs.annotate import annotate
from collate_core.spec.listing import Listing
from collate_core.spec.options import parse_options
from collate_core.spec.sequences import Location, Sequence, Source


def listing_of(*ids, steps=100, names=(), **fields):
    def sequence(id):
        path, _, index = id.partition("#")
        file = Location("video", os.path.abspath(path), 1, "0", names)
        return Sequence(
            id=id, steps=steps, sources={"x": Source(file, steps, "", (), "uint8", index=int(index) if index else None)}
        )

    return Listing(sequences=list(map(sequence, ids)), **fields)


def annotated(listing, **flags):
    return annotate(listing, parse_options("scan", {"root": "."} | flags).inputs)


def column(listing, *fields):
    rows = [
        tuple(each.columns[f] if f in each.columns else getattr(each, f) for f in fields) for each in listing.sequences
    ]
    return [row[0] for row in rows] if len(fields) == 1 else rows
