"""One module a store: what its shards hold. `training/stores` has the module that reads each."""

from dataclasses import replace
from functools import partial

import msgspec

from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.stores.frames import FramesStore
from collate_core.jobs.writing.stores.video import VideoStore, lossy_streams
from collate_core.jobs.writing.stores.windows import WindowsStore
from collate_core.plan.breaks import GAP_FLAGS, breaks_by_line, place_of_break, refuse_crossing, stretches
from collate_core.plan.samples import cut_samples, every_step, reaching_back
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import PackOptions
from collate_core.spec.sequences import TIME

_STORES: dict[str, type[Blueprint]] = {"windows": WindowsStore, "frames": FramesStore, "video": VideoStore}


def draw_blueprint(listing: Listing, options: PackOptions) -> Blueprint:
    if options.context == "past" and not listing.options.split_time:
        raise UsageError("--context past does nothing without --split-time", "add --split-time, or drop it")
    if TIME not in listing.streams and any(stream == TIME for stream, _, _ in options.take.values()):
        listing = listing.with_time()
    listing = _STORES[options.store].settled(listing, options)
    steps = every_step(listing, options.taken(listing.streams))
    steps = reaching_back(steps, listing) if options.context == "past" else steps
    cuts, breaks = listing.options.cut_gaps, breaks_by_line(listing, steps)
    samples, too_short = cut_samples(stretches(steps, breaks) if cuts else steps, options)
    whole = samples.by_line()
    blueprint = _STORES[options.store](listing, options, samples, sorted(whole.line[whole.count == 0].tolist()))
    for group in samples.groups:
        blueprint.tensors(group)  # a wrong flag comes before a short sequence
    short = sorted(samples.line[too_short & ~samples.broken].tolist()) if too_short.any() else []
    if short and options.short == "error":
        several = len(listing.recordings.ids.stems) > 1
        others = f" ({len(short) - 1:,} more sequences are too short as well)" if len(short) > 1 else ""
        raise CollateError(
            replace(blueprint, short=short[:1]).too_short()[0].reason + others,
            "add --short skip or --short pad, or shorten the window"
            + "; --join-time makes one sequence of files that follow on" * (several and bool(listing.clocks)),
        )
    if not (cuts or listing.options.allow_gaps):
        refuse_crossing(samples, breaks, partial(place_of_break, listing), f"add {GAP_FLAGS}")
    return blueprint


def size_as_video(blueprint: Blueprint) -> str | None:
    """Words for what a pack with raw or finished pictures would take with those compressed."""
    listing, options = blueprint.listing, msgspec.structs.replace(blueprint.options, store="video")
    if blueprint.video or options.encode or not lossy_streams(listing, blueprint.samples.groups[0].windows.streams):
        return None
    try:
        size = draw_blueprint(listing, options).files("").size
    except CollateError:
        return None
    amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
    return f"with --store video, which is lossy, it would take about {amount}"
