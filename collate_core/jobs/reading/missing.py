"""Which values count as missing, and the error that points at one."""

from typing import NamedTuple

import numpy as np

from collate_core.jobs.inputs.streams import is_discrete
from collate_core.spec.calendars import spelled_times
from collate_core.spec.dtypes import is_float, numpy_dtype
from collate_core.spec.errors import DataError
from collate_core.spec.listing import Listing
from collate_core.spec.options import for_stream
from collate_core.spec.sequences import NO_CLASS


class Missing(NamedTuple):
    value: float | None  # besides NaN and infinity
    masked: bool

    def find(self, values: np.ndarray) -> np.ndarray:
        absent = ~np.isfinite(values)
        return absent if self.value is None else absent | (values == self.value)

    def error(self, listing: Listing, name: str, line: int, step: int, values: np.ndarray) -> DataError:
        """For the first missing value of this step."""
        source, (part,) = listing.source(name, line), listing.recordings.ids.parts(listing.lines.recording[[line]])
        place = tuple(np.argwhere(self.find(np.atleast_1d(values)))[0].tolist())
        value, where = float(np.atleast_1d(values)[place]), f"step {step}"
        if listing.clocks and not listing.clocks.doubtful:
            time = listing.clocks.at(listing.lines.recording[[line]], np.array([step]))
            where += f" ({spelled_times(time, listing.clocks.calendar)[0]})"
        for axis, position in zip(source.axes, place, strict=False):
            name = f" ({source.channels[position]})" if axis == "C" and position < len(source.channels) else ""
            where += f", {'channel' if axis == 'C' else axis} {position}{name}"
        where += "" if "C" in source.axes else ", channel 0"
        sequence = "" if part is None else f"sequence {part}, "
        spelled = "no class" if source.classes else "NaN" if np.isnan(value) else f"{value:g}"
        lone_column = source.file.format == "table" and source.shape == (1,) and not source.clock
        return DataError(
            f"{source.file} has a missing value ({spelled}) at {sequence}{where}",
            "add --missing mask to leave such values out of the statistics, write 0 and mark them"
            + "; in a table of one column an empty line is one too, so remove any that is not a step" * lone_column
            + "; an interval of --every without rows is one too" * bool(listing.options.every),
            step,
        )


def missing_in(listing: Listing, name: str, stored: bool = False) -> Missing:
    """Among a stream's steps or, if `stored`, among the rows that `--every` makes them of."""
    options, stream = listing.options, listing.streams[name]
    if stream.clock or stream.classes:
        return Missing(
            NO_CLASS if stream.classes else None, bool(stream.classes) and for_stream(options.missing, name) == "mask"
        )
    value = None if options.every and not stored else for_stream(options.missing_value, name)
    value = None if isinstance(value, str) else value  # a table's reader makes NaN of it
    if listing.has_several_streams and name not in options.missing_value and (stream.framing or is_discrete(stream)):
        value = None  # a sensor's 0 for "no reading" says nothing about black pixels or class 0
    if value is not None and is_float(stream.dtype):
        with np.errstate(over="ignore"):
            value = float(np.array(value).astype(numpy_dtype(stream.dtype)))  # -999.9 as float32 stores it
    can_lack = value is not None or is_float(stream.dtype) or not listing.has_several_streams or name in options.missing
    return Missing(value, can_lack and for_stream(options.missing, name) == "mask")
