"""Which values count as missing, and the error that points at one."""

from typing import NamedTuple

import numpy as np

from collate_core.jobs.inputs.streams import is_discrete
from collate_core.spec.dtypes import is_float, numpy_dtype
from collate_core.spec.errors import DataError
from collate_core.spec.listing import Listing
from collate_core.spec.options import for_stream


class Missing(NamedTuple):
    value: float | None  # besides NaN and infinity
    masked: bool

    def find(self, values: np.ndarray) -> np.ndarray:
        absent = ~np.isfinite(values)
        return absent if self.value is None else absent | (values == self.value)

    def first_steps(self, values: np.ndarray, lines: np.ndarray) -> list[int]:
        """For each line that has one, the first of these steps with a missing value."""
        lacking = np.flatnonzero(self.find(values).reshape(len(values), -1).any(1))
        return lacking[np.unique(lines[lacking], return_index=True)[1]].tolist()

    def error(self, listing: Listing, name: str, line: int, step: int, values: np.ndarray) -> DataError:
        """For the first missing value of this step."""
        source, (part,) = listing.source(name, line), listing.recordings.ids.parts(listing.lines.recording[[line]])
        place = tuple(np.argwhere(self.find(np.atleast_1d(values)))[0].tolist())
        value, where = float(np.atleast_1d(values)[place]), f"step {step}"
        for axis, position in zip(source.axes, place, strict=False):
            name = f" ({source.channels[position]})" if axis == "C" and position < len(source.channels) else ""
            where += f", {'channel' if axis == 'C' else axis} {position}{name}"
        where += "" if "C" in source.axes else ", channel 0"
        sequence = "" if part is None else f"sequence {part}, "
        lone_column = source.file.format == "table" and source.shape == (1,)
        return DataError(
            f"{source.file} has a missing value ({'NaN' if np.isnan(value) else f'{value:g}'}) at {sequence}{where}",
            "add --missing mask to leave such values out of the statistics, write 0 and mark them"
            + "; in a table of one column an empty line is one too, so remove any that is not a step" * lone_column,
            step,
        )


def missing_in(listing: Listing, name: str) -> Missing:
    options, stream = listing.options, listing.streams[name]
    value = for_stream(options.missing_value, name)
    value = None if isinstance(value, str) else value  # a table's reader makes NaN of it
    if len(listing.streams) > 1 and name not in options.missing_value and (stream.framing or is_discrete(stream)):
        value = None  # a sensor's 0 for "no reading" says nothing about black pixels or class 0
    if value is not None and is_float(stream.dtype):
        with np.errstate(over="ignore"):
            value = float(np.array(value).astype(numpy_dtype(stream.dtype)))  # -999.9 as float32 stores it
    can_lack = value is not None or is_float(stream.dtype) or len(listing.streams) == 1 or name in options.missing
    return Missing(value, can_lack and for_stream(options.missing, name) == "mask")
