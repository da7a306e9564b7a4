"""A listing of another release keeps its sequences, but its files are probed again for this release's readers."""

import dataclasses
from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.jobs.inputs.meaning import first_coordinates, in_agreement
from collate_core.jobs.inputs.pairing import paired
from collate_core.jobs.inputs.probing import probe_all
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.running.runner import Runner
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import RunOptions
from collate_core.spec.recordings import WHOLE, Pieces
from collate_core.spec.sequences import Source

_HINT = "scan again, and fit again if the listing has statistics"
_COMPARED = {"track": "another track", "shape": "another shape", "axes": "other axes", "channels": "other channels"}


def refreshed(listing: Listing, runner: Runner) -> Listing:
    recordings, readings = listing.recordings, {}
    for name, own in recordings.pieces.items():
        for number in np.unique(own.source).tolist():
            source, reading = recordings.sources[number], listing.reading(name)
            # The first release guessed more headers than this one does.
            guessed = listing.stale == 1 and source.file.format == "table" and source.channels
            if listing.stale > 1 and source.axes == "CHW" and not source.look:  # as a dataset's depths are read
                reading = replace(reading, kind="array")
            readings[number] = source.file, replace(reading, header=True) if guessed else reading
    try:
        probed = probe_all(list(readings.values()), runner, skip=False)
    except (DataError, UsageError) as error:
        raise CollateError(f"the listing no longer fits its files: {error.message}", f"{_HINT}: {error.hint}") from None
    sources = list(recordings.sources)
    for number, source in zip(readings, probed, strict=True):
        assert isinstance(source, Source)
        old = sources[number]
        # A dataset's metadata may have given these.
        scaled: dict[str, Any] = {"depths": old.depths, "dtype": old.dtype, "units": old.units} if old.depths else {}
        sources[number] = source = replace(source, rate=source.rate or old.rate, **scaled)
        for field, change in _COMPARED.items():
            _require(getattr(old, field) == getattr(source, field), source, change)
        _require((old.dtype, old.look is None) == (source.dtype, source.look is None), source, "other values")
        _require(listing.stale == 1 or old.steps == source.steps, source, "another length")
        moved = source.clock and source.clock.reordered
        _require(bool(moved) == bool(old.clock and old.clock.reordered), source, "another order")
    pieces, firsts = recordings.pieces, first_coordinates([sources[number] for number in readings])
    for numbers in (np.unique(own.source).tolist() for own in pieces.values()):
        for number, source in zip(numbers, in_agreement([sources[number] for number in numbers], firsts), strict=True):
            _require(source.turned == recordings.sources[number].turned, source, "another order")
            sources[number] = source
    if listing.stale == 1:
        pieces = {name: _from_format_1(each, recordings.ids.part != WHOLE, sources) for name, each in pieces.items()}
    recordings = dataclasses.replace(recordings, sources=[replace(s, parts=None) for s in sources], pieces=pieces)
    try:
        steps = paired(recordings, listing.options, Skips(RunOptions(), "fail", 0)).steps
    except DataError as error:
        raise CollateError(f"the listing no longer fits its files: {error.message}", f"{_HINT}: {error.hint}") from None
    for at in np.flatnonzero(steps != recordings.steps)[:1].tolist():
        _require(False, recordings.source(next(iter(pieces)), at), "another length")
    return replace(listing, recordings=recordings, stale=0)


def _from_format_1(pieces: Pieces, parted: np.ndarray, sources: list[Source]) -> Pieces:
    """It knew a file whole, by its steps under --fps, or as positions along an S axis."""
    count = pieces.count.copy()
    for at, number in enumerate(pieces.source.tolist()):
        source = sources[number]
        _require(bool(source.parts) == parted[at], source, "other sequences")
        count[at] = source.parts.lengths.at(np.zeros(1, int))[0] if source.parts else source.steps
    return dataclasses.replace(pieces, count=count)


def _require(same: object, source: Source, change: str) -> None:
    if not same:
        raise CollateError(f"this release finds {change} in {source.file} than the listing has", _HINT)
