"""The statistics of `--stats`, matched to the streams of a job."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.disk.statistics_file import Figures, read_statistics
from collate_core.jobs.fitting.asked import FITTED, asked_for
from collate_core.spec.dtypes import is_float
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import NormalizeOptions
from collate_core.spec.parsing import EVERY
from collate_core.spec.sequences import Stream, shown
from collate_core.spec.statistics import Statistics, StreamStatistics


def saved_statistics(
    listing: Listing, given: str | Statistics, options: NormalizeOptions
) -> dict[str, StreamStatistics]:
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
        found[name] = asked_for(name, listing.streams, methods, None, None)
        if (method := found[name].method) in FITTED:
            found[name] = _from_figures(figures.get(features[name], {}), method, name, stream, subject)
    return found


def _from_figures(saved: dict[str, Any], method: str, name: str, stream: Stream, subject: str) -> StreamStatistics:
    """From those that LeRobot saved for a feature."""
    needed, refit = StreamStatistics(method).figures, "drop --stats to fit statistics here"
    if stream.axes == "CHW" and not stream.framing and not is_float(stream.dtype):
        raise UsageError(
            f"{name} is read as its stored codes, which are not the units of {subject}",
            f"give it {name}=none, or {refit}",
        )
    if absent := [field for field in needed if field not in saved]:
        raise UsageError(
            f"{subject} has no {' and no '.join(absent)} for {name}, which {method} needs",
            f"choose another method for it, such as {name}=none, or {refit}",
        )
    fields = [field for field in dict.fromkeys(("mean", "std", "min", "max", *needed)) if field in saved]
    try:
        figures = dict(zip(fields, np.array([saved[field] for field in fields], np.float64), strict=True))
    except (TypeError, ValueError):
        raise UsageError(f"{subject} has figures for {name} that are not lists of as many numbers", refit) from None
    # A step of several axes has a figure for each value, or for each along its last axis; a picture's are (3, 1, 1).
    shape, per = figures[fields[0]].shape, "C"
    if len(stream.axes) > 1 and not stream.framing and shape[1:] != (1, 1):
        per = stream.axes if shape == stream.shape else stream.axes[-1]
    figures = {field: each if len(per) > 1 else each.ravel() for field, each in figures.items()}
    constant = figures.get("std", np.ones(1)) == 0
    if {"min", "max", "mean", "std"} <= figures.keys():
        # Rounding leaves a constant channel a tiny std, which would blow up the rounding of its mean.
        figures["mean"] = np.where(same := figures["min"] == figures["max"], figures["min"], figures["mean"])
        constant = same | constant
    if "std" in figures:
        figures["std"] = np.where(constant, 1, figures["std"])
    lists = {field: each.tolist() for field, each in figures.items()}
    return replace(StreamStatistics(method, per, constant=np.flatnonzero(constant).tolist()), **lists)
