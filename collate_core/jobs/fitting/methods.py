"""From normalization flags to each stream's statistics, or to the fit that will give them."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from collate_core.disk.statistics_file import Figures, read_statistics
from collate_core.jobs.fitting.by_sequence import adopted, require_training_steps
from collate_core.jobs.fitting.figures import from_figures
from collate_core.jobs.inputs.applicable import check_stream_names
from collate_core.jobs.inputs.meaning import place_of
from collate_core.jobs.inputs.streams import check_per_fits_all_sizes, is_discrete
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import NormalizeOptions, for_stream
from collate_core.spec.parsing import EVERY
from collate_core.spec.sequences import Stream, shown
from collate_core.spec.statistics import Statistics, StreamStatistics, statistic_shape

FITTED = ("zscore", "minmax", "quantile")
_PRESETS = {
    "unit": ([0.0], [1.0]),
    "signed": ([0.5], [0.5]),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "kinetics": ([0.43216, 0.394666, 0.37645], [0.22803, 0.22145, 0.216989]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
}
_NONE = StreamStatistics("none")


class Choice(NamedTuple):
    listing: Listing  # with the statistics that are known; those still to fit have only their method and axes
    to_fit: list[str]


def choose_methods(listing: Listing, options: NormalizeOptions, default: str | None) -> Choice:
    """`default` applies if no flag says anything; None leaves the listing as it is."""
    check_stream_names(options, listing.streams, {} if default else {"method": "normalize"})
    if not (options.method or options.mean or options.stats or default):
        if options.per and not listing.statistics:
            raise UsageError("--per does nothing without a normalization", "add --normalize zscore, or drop it")
        attached = listing.statistics.streams if listing.statistics else {}
        for name, stream in listing.streams.items():
            _check_per(name, stream, options, attached.get(name, _NONE), "the incoming listing")
        if not attached and any(stream.classes for stream in listing.streams.values()):
            unchanged = {name: replace(_NONE, classes=stream.classes) for name, stream in listing.streams.items()}
            listing = replace(listing, statistics=Statistics.by_stream(unchanged))
        return Choice(_checked(listing, "in the listing"), [])
    saved = _saved(listing, options.stats, options) if options.stats else None
    if saved is None:
        _refuse_whole_numbers(listing, options, default)
    chosen = {name: _for_stream(name, listing.streams, options, default, saved) for name in listing.streams}
    listing = replace(listing, streams={name: _with_classes(name, listing, each) for name, each in chosen.items()})
    chosen = {name: _tied(name, listing, each, saved is not None) for name, each in chosen.items()}
    for name, statistics in chosen.items():
        check_per_fits_all_sizes(listing, name, statistics.per)
        for source in listing.files[name] if statistics.method != "none" else ():
            if source.normalized:
                raise UsageError(
                    f"{source.file} was already normalized by this tool",
                    "pack it without normalization flags, or start from the original files",
                )
    if listing.statistics:
        if default or not all(_agrees(chosen[name], listing.statistics.streams.get(name, _NONE)) for name in chosen):
            raise UsageError(
                "the incoming listing is already normalized, and these flags contradict it"
                if default is None
                else "the incoming listing is already normalized",
                "normalize once: give the flags to one command of the pipe",
            )
        return Choice(listing, [])
    to_fit = [name for name, item in chosen.items() if item.method in FITTED and saved is None]
    known = replace(listing, statistics=Statistics.by_stream({n: s for n, s in chosen.items() if n not in to_fit}))
    _checked(known, f"in {shown(options.stats)}" if isinstance(options.stats, str) else "given")
    return Choice(replace(listing, statistics=Statistics.by_stream(chosen)), to_fit)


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
    """With what they are of: the classes, the sequences, or the coordinates."""
    if chosen.method == "none":
        return replace(chosen, classes=listing.streams[name].classes)
    if "S" in chosen.per:
        if saved and not chosen.mismatch(listing.streams[name]):
            return adopted(chosen, listing)
        if not saved and chosen.method not in FITTED:
            raise UsageError(
                f"--per {chosen.per} fits each sequence, and {chosen.method} is not fitted",
                "use zscore, or leave out S",
            )
        if not saved:
            require_training_steps(listing)
        return chosen
    place = place_of(listing.files[name], chosen.per) if chosen.method in FITTED or np.size(chosen.mean) > 1 else ""
    if saved and place and chosen.place not in ("", place):
        raise UsageError(
            f"{listing.files[name][0].file} has other coordinates along {chosen.per} than the files that --stats was "
            "fitted on, or has them in another order",
            "put them in the same order, or fit new statistics",
        )
    return chosen if saved or chosen.method not in FITTED else replace(chosen, place=place)


def _agrees(asked: StreamStatistics, attached: StreamStatistics) -> bool:
    return (asked.method, asked.per) == (attached.method, attached.per) and (not asked.mean or asked == attached)


def _checked(listing: Listing, origin: str) -> Listing:
    for name, statistics in listing.statistics.streams.items() if listing.statistics else ():
        stream = listing.streams.get(name)
        if stream is None or statistics.method == "none":
            continue
        if fault := statistics.mismatch(stream):
            raise UsageError(
                f"for stream {name}, the {statistics.method if statistics.method in _PRESETS else ''} statistics "
                f"{origin} {fault}".replace("  ", " "),
                "give one number, or one for each channel in this stream's order"
                + (", or add --color rgb" if stream.framing else ""),
            )
        if stream.framing and not all(0 <= mean <= 1 for mean in np.ravel(statistics.mean)):
            raise UsageError(
                f"for stream {name}, the mean {origin} is outside 0..1, the range of a picture",
                "divide the mean and the std by 255",
            )
    return listing


def _saved(listing: Listing, given: str | Statistics, options: NormalizeOptions) -> dict[str, StreamStatistics]:
    saved, subject = (read_statistics(given), shown(given)) if isinstance(given, str) else (given, "--stats")
    if isinstance(saved, StreamStatistics):
        found, offered = {name: saved for name, stream in listing.streams.items() if stream.framing}, "pictures"
    elif isinstance(saved, dict):
        found, offered = _chosen_among(saved, listing, options, subject), ", ".join(saved)
    else:
        found, offered = {n: s for n, s in saved.streams.items() if n in listing.streams}, ", ".join(saved.streams)
        if len(saved.streams) == len(listing.streams) == 1:
            found = dict(zip(listing.streams, saved.streams.values(), strict=True))
        elif found.keys() not in (saved.streams.keys(), listing.streams.keys()):
            found = {}  # each side has a stream that the other lacks: most likely one was renamed
    if not found:
        raise UsageError(
            f"{subject} has statistics for {offered}, but the streams here are {', '.join(listing.streams)}",
            "name the streams as they were named then, or fit new statistics",
        )
    return found


def _chosen_among(
    figures: Figures, listing: Listing, options: NormalizeOptions, subject: str
) -> dict[str, StreamStatistics]:
    """Each stream's method picks its figures, and a stream without one takes the mean and std."""
    patterns = listing.options.stream
    keys = {name: patterns.get(name, "").partition("::")[2] or listing.reading(name).key for name in listing.streams}
    features = {name: key if key in figures else name for name, key in keys.items()}
    if not figures.keys() & features.values():
        return {}
    found, methods = {}, replace(options, method={EVERY: "zscore"} | options.method, per={})
    for name, stream in listing.streams.items():
        found[name] = _for_stream(name, listing.streams, methods, None, None)
        if (method := found[name].method) in FITTED:
            found[name] = from_figures(figures.get(features[name], {}), method, name, stream, subject)
    return found


def _for_stream(
    name: str,
    streams: dict[str, Stream],
    options: NormalizeOptions,
    default: str | None,
    saved: dict[str, StreamStatistics] | None,
) -> StreamStatistics:
    stream, method = streams[name], for_stream(options.method, name)
    passed_over = (
        (len(streams) > 1 or bool(stream.classes))
        and is_discrete(stream)
        and name not in (*options.method, *options.mean)
    )
    if saved is not None:
        known = saved.get(name, _NONE)
        if not passed_over and method not in (None, known.method):
            raise UsageError(f"--stats normalizes {name} by {known.method}, not by {method}", "drop one of the two")
        _check_per(name, stream, options, known, "--stats")
        return known
    mean, std = for_stream(options.mean, name), for_stream(options.std, name)
    if name in options.method and name not in options.mean and method != "zscore":
        mean = std = None
    if not (options.method or options.mean):
        method = default
    if passed_over or (mean is None and method in (None, "none")):
        return _NONE
    per = _per(name, stream, options)
    if mean is not None and std is not None:
        if method not in (None, "zscore") and (name in options.method or name not in options.mean):
            raise UsageError(f"--mean and --std contradict the method {method}", "drop one or the other")
        return _fixed("given", per, stream, list(mean), list(std))
    if method == "quantile" and stream.framing:
        raise UsageError(
            f"quantile is for arrays, and stream {name} holds pictures",
            f"name the streams, as in {name}=imagenet and action=quantile",
        )
    if method in FITTED:
        return StreamStatistics(method, per, channels=stream.channels)
    if "S" in per:
        return StreamStatistics(str(method), per)
    if not stream.framing:
        raise UsageError(
            f"{method} is for pictures, and stream {name} is an array of {stream.dtype}",
            f"use zscore, minmax or quantile for it; name streams as in video={method}"
            + f"; if it holds levels from 0 to 255, add --kind {name}=picture" * (set("HW") <= set(stream.axes)),
        )
    return _fixed(str(method), "C", stream, *_PRESETS[str(method)])


def _per(name: str, stream: Stream, options: NormalizeOptions) -> str:
    asked = for_stream(options.per, name)
    if asked is None:
        return "C"
    if unknown := set(asked) - {*stream.axes, "C", "S"}:
        raise UsageError(
            f"--per {asked} names {min(unknown)}, but a step of {name} has the axes {stream.axes or 'none'}",
            "name some of those" + (f", or set one stream, as in --per {name}=C" if EVERY in options.per else ""),
        )
    own = asked.replace("S", "")
    return "S" * (own != asked) + ("C" if own == "C" else "".join(axis for axis in stream.axes if axis in own))


def _check_per(name: str, stream: Stream, options: NormalizeOptions, known: StreamStatistics, origin: str) -> None:
    asked = known.method != "none" and for_stream(options.per, name) is not None
    if asked and set(_per(name, stream, options)) != set(known.per):
        raise UsageError(f"--per contradicts {origin}, which is per {known.per or 'none'}", "drop --per")


def _fixed(method: str, per: str, stream: Stream, mean: list[float], std: list[float]) -> StreamStatistics:
    """One number stands for every channel. A wrong count is kept, for the check to name."""
    wanted = math.prod(statistic_shape(stream, per))
    if len(mean) not in (1, wanted):
        std = std[:1] * len(mean)
    elif len(std) not in (1, wanted):
        mean = mean[:1] * len(std)
    else:
        mean, std = (nested(np.broadcast_to(values, wanted), stream, per) for values in (mean, std))
    return StreamStatistics(method, per, mean, std)


def nested(values: np.ndarray, stream: Stream, per: str) -> list:
    shape = [size for axis, size in zip(stream.axes, stream.shape, strict=True) if axis in per]
    return values.reshape([-1] * ("S" in per) + (shape or [1])).tolist()
