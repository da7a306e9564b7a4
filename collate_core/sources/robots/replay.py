"""A replay buffer is a Zarr store whose arrays hold all episodes end to end, as its `meta/episode_ends` says."""

import os

import numpy as np
from msgspec.structs import replace

from collate_core.sources.arrays import archives, load_whole
from collate_core.sources.discovery.locations import is_zarr, measure
from collate_core.sources.ordering import Runs, in_order
from collate_core.sources.suffixes import EPISODE_ENDS
from collate_core.spec.errors import DataError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Parts, Reading, Source


def in_episodes(source: Source, reading: Reading) -> Source:
    """An array may also be named by its own folder, which lies inside the store."""
    store = source.file.path
    while not is_zarr(os.path.join(store, EPISODE_ENDS)):
        if store == (store := os.path.dirname(store)) or not is_zarr(store):
            return source
    array = os.path.join(source.file.path, (source.file.key or reading.key or "").strip("/"))
    if source.parts or os.path.relpath(array, store).startswith("meta/"):
        return source
    ends = load_whole(measure("zarr", store, key=EPISODE_ENDS))
    lengths = np.diff(ends.astype(np.int64).ravel(), prepend=0)
    subject = archives.subject(replace(source.file, path=store), EPISODE_ENDS)
    if not len(lengths) or (lengths <= 0).any() or (ends.ravel() != lengths.cumsum()).any():
        raise DataError(f"{subject} is not a rising row of whole numbers", "give every episode a step at least")
    if lengths.sum() != source.steps:
        raise DataError(
            f"{subject} ends at step {lengths.sum():,}, but {source.file} has {source.steps:,} steps",
            "check that --axes puts T first, and that the buffer was written to its end",
        )
    if source.clock and source.clock.reordered:  # as one series, but each episode's times may start over
        stored = source.clock.times.values()[source.turned["T"].values().argsort()]
        ordered = in_order(Runs(np.arange(len(lengths)), lengths), Ramps.of(stored))
        clock = replace(ordered.clock(source.clock.name), calendar=source.clock.calendar)
        turned = {} if ordered.rows is None else {"T": Ramps.of(ordered.rows)}
        source = replace(source, clock=clock, turned=turned, notes=source.notes * bool(turned))
    return replace(source, parts=Parts(Ramps.of(lengths)), guessed=False)
