"""From normalization flags to each stream's statistics, or to the fit that will give them."""

import numpy as np
from msgspec.structs import replace

from collate_core.jobs.fitting.asked import FITTED, PRESETS, UNCHANGED, asked_for, check_per
from collate_core.jobs.fitting.by_sequence import adopted, with_training_steps
from collate_core.jobs.fitting.saved import saved_statistics
from collate_core.jobs.inputs.applicable import check_stream_names
from collate_core.jobs.inputs.meaning import place_of, units_differ
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.inputs.streams import check_per_fits_all_sizes
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import NormalizeOptions
from collate_core.spec.parsing import EVERY
from collate_core.spec.sequences import Stream, shown
from collate_core.spec.statistics import Statistics, StreamStatistics


def choose_methods(
    listing: Listing, options: NormalizeOptions, default: str | None, skips: Skips
) -> tuple[Listing, list[str]]:
    """The listing with its statistics, and the streams still to fit, which have only their method and axes.

    `default` applies if no flag says anything; None leaves the listing as it is.
    """
    check_stream_names(options, listing.streams, {} if default else {"method": "normalize"})
    if not (options.method or options.mean or options.stats or default):
        if options.per and not listing.statistics:
            raise UsageError("--per does nothing without a normalization", "add --normalize zscore, or drop it")
        attached = listing.statistics.streams if listing.statistics else {}
        for name, stream in listing.streams.items():
            check_per(name, stream, options, attached.get(name, UNCHANGED), "the incoming listing")
        if not attached and any(stream.classes for stream in listing.streams.values()):
            unchanged = {name: replace(UNCHANGED, classes=stream.classes) for name, stream in listing.streams.items()}
            listing = replace(listing, statistics=Statistics.by_stream(unchanged))
        return _checked(listing, "in the listing"), []
    saved = saved_statistics(listing, options.stats, options) if options.stats else None
    if saved is None:
        _refuse_whole_numbers(listing, options, default)
    chosen = {name: asked_for(name, listing.streams, options, default, saved) for name in listing.streams}
    listing = replace(listing, streams={name: _with_classes(name, listing, each) for name, each in chosen.items()})
    chosen = {name: _tied(name, listing, each, saved is not None) for name, each in chosen.items()}
    if saved is None and any("S" in each.per and each.method != "none" for each in chosen.values()):
        listing = with_training_steps(listing, skips)
    for name, statistics in chosen.items():
        check_per_fits_all_sizes(listing, name, statistics.per)
        for source in listing.files[name] if statistics.method != "none" else ():
            if source.normalized:
                raise UsageError(
                    f"{source.file} was already normalized by this tool",
                    "pack it without normalization flags, or start from the original files",
                )
    if listing.statistics:
        if default or not all(
            _agrees(chosen[name], listing.statistics.streams.get(name, UNCHANGED)) for name in chosen
        ):
            raise UsageError(
                "the incoming listing is already normalized, and these flags contradict it"
                if default is None
                else "the incoming listing is already normalized",
                "normalize once: give the flags to one command of the pipe",
            )
        return listing, []
    to_fit = [name for name, item in chosen.items() if item.method in FITTED and saved is None]
    known = replace(listing, statistics=Statistics.by_stream({n: s for n, s in chosen.items() if n not in to_fit}))
    _checked(known, f"in {shown(options.stats)}" if isinstance(options.stats, str) else "given")
    return replace(listing, statistics=Statistics.by_stream(chosen)), to_fit


def _refuse_whole_numbers(listing: Listing, options: NormalizeOptions, default: str | None) -> None:
    method = options.method.get(
        EVERY, "zscore" if EVERY in options.mean else None if options.method or options.mean else default
    )
    for name in listing.streams if len(listing.streams) > 1 and method not in (None, "none") else ():
        if name not in (*options.method, *options.mean) and all(source.whole for source in listing.files[name]):
            flag, scaling = "--method" if default else "--normalize", method if method in FITTED else "zscore"
            raise UsageError(
                f"stream {name} has only whole numbers, which may be counts to scale, or classes to keep",
                f"add {flag} {name}={scaling} for counts, or {flag} {name}=none for classes"
                + f", beside {flag} {method}" * (not (options.method or options.mean)),
            )


def _with_classes(name: str, listing: Listing, chosen: StreamStatistics) -> Stream:
    """Saved classes keep their numbers."""
    stream = listing.streams[name]
    if stream.classes and chosen.method != "none":
        raise UsageError(
            f"stream {name} holds classes, which {chosen.method} cannot scale", f"give it none, as in {name}=none"
        )
    for source in listing.files[name] if stream.classes and chosen.classes else ():
        if new := set(source.classes) - set(chosen.classes):
            raise UsageError(
                f"{source.file} has the class {min(new)[:80]!r}, which --stats does not know for stream {name}",
                "leave out the rows or files that have it, or fit new statistics on all of them",
            )
    return replace(stream, classes=chosen.classes) if stream.classes and chosen.classes else stream


def _tied(name: str, listing: Listing, chosen: StreamStatistics, saved: bool) -> StreamStatistics:
    """With what they are of: the classes, the sequences, the coordinates and the units."""
    if chosen.method == "none":
        return replace(chosen, classes=listing.streams[name].classes)
    if "S" in chosen.per:
        if not saved and chosen.method not in FITTED:
            raise UsageError(
                f"--per {chosen.per} fits each sequence, and {chosen.method} is not fitted",
                "use zscore, or leave out S",
            )
        # Along an array's S axis, --stats would find a sequence by its position.
        place = place_of(listing.files[name], "S") if len(listing.recordings.ids.stems) == 1 else ""
    else:
        place = place_of(listing.files[name], chosen.per) if chosen.method in FITTED or np.size(chosen.mean) > 1 else ""
    if saved and place and chosen.place not in ("", place):
        raise UsageError(
            f"{listing.files[name][0].file} has other coordinates along {chosen.per} than the files that --stats was "
            "fitted on, or has them in another order",
            "put them in the same order, or fit new statistics",
        )
    labelled = {source.units: source for source in reversed(listing.files[name]) if source.units}
    for units in (each for each in labelled if units_differ(each, chosen.units)):
        raise UsageError(
            f"{labelled[units].file} has the units {', '.join(units)}, "
            f"but --stats was fitted on {', '.join(chosen.units)}",
            "convert the files to those units, or fit new statistics; if they are the same, edit the saved `units`",
        )
    if saved and "S" in chosen.per and not chosen.mismatch(listing.streams[name]):
        return adopted(chosen, listing)
    if saved or chosen.method not in FITTED:
        return chosen
    return replace(chosen, place=place, units=max(labelled, default=()))


def _agrees(asked: StreamStatistics, attached: StreamStatistics) -> bool:
    return (asked.method, asked.per) == (attached.method, attached.per) and (not asked.mean or asked == attached)


def _checked(listing: Listing, origin: str) -> Listing:
    for name, statistics in listing.statistics.streams.items() if listing.statistics else ():
        stream = listing.streams.get(name)
        if stream is None or statistics.method == "none":
            continue
        if fault := statistics.mismatch(stream):
            raise UsageError(
                f"for stream {name}, the {statistics.method if statistics.method in PRESETS else ''} statistics "
                f"{origin} {fault}".replace("  ", " "),
                "choose and order the channels as they were fitted, with --key"
                if statistics.channels and stream.channels
                else "give one number, or one for each channel in this stream's order"
                + (", or add --color rgb" if stream.framing else ""),
            )
        if stream.framing and not all(0 <= mean <= 1 for mean in np.ravel(statistics.mean)):
            raise UsageError(
                f"for stream {name}, the mean {origin} is outside 0..1, the range of a picture",
                "divide the mean and the std by 255",
            )
    return listing
