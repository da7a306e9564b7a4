"""What the flags ask for one stream: a method and its axes, or fixed numbers."""

import math

import numpy as np

from collate_core.jobs.inputs.streams import is_discrete
from collate_core.spec.errors import UsageError
from collate_core.spec.options import NormalizeOptions, for_stream
from collate_core.spec.sequences import Stream
from collate_core.spec.statistics import StreamStatistics, nested, statistic_shape

FITTED = ("zscore", "minmax", "quantile")
PRESETS = {
    "unit": ([0.0], [1.0]),
    "signed": ([0.5], [0.5]),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "kinetics": ([0.43216, 0.394666, 0.37645], [0.22803, 0.22145, 0.216989]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
}
UNCHANGED = StreamStatistics("none")


def asked_for(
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
        known = saved.get(name, UNCHANGED)
        if not passed_over and method not in (None, known.method):
            raise UsageError(f"--stats normalizes {name} by {known.method}, not by {method}", "drop one of the two")
        check_per(name, stream, options, known, "--stats")
        return known
    mean, std = for_stream(options.mean, name), for_stream(options.std, name)
    if name in options.method and name not in options.mean and method != "zscore":
        mean = std = None
    if not (options.method or options.mean):
        method = default
    if passed_over or (mean is None and method in (None, "none")):
        return UNCHANGED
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
    return _fixed(str(method), "C", stream, *PRESETS[str(method)])


def _per(name: str, stream: Stream, options: NormalizeOptions) -> str:
    asked = for_stream(options.per, name)
    if asked is None:
        return "C"
    if unknown := set(asked) - {*stream.axes, "C", "S"}:
        known = "".join(axis for axis in asked if axis not in unknown and axis in "S" + stream.axes) or "none"
        raise UsageError(
            f"--per {asked} names {min(unknown)}, but a step of {name} has the axes {stream.axes or 'none'}",
            f"name only those, as in --per {name}={known}",
        )
    own = asked.replace("S", "")
    return "S" * (own != asked) + ("C" if own == "C" else "".join(axis for axis in stream.axes if axis in own))


def check_per(name: str, stream: Stream, options: NormalizeOptions, known: StreamStatistics, origin: str) -> None:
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
