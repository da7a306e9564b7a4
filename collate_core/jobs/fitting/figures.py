"""Makes a stream's statistics from the figures that LeRobot saved for a feature."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.spec.errors import UsageError
from collate_core.spec.sequences import Stream
from collate_core.spec.statistics import StreamStatistics


def from_figures(saved: dict[str, Any], method: str, name: str, stream: Stream, subject: str) -> StreamStatistics:
    needed, refit = StreamStatistics(method).figures, "drop --stats to fit statistics here"
    if stream.axes == "CHW" and not stream.framing:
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
    if len(stream.axes) > 1 and not stream.framing:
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
