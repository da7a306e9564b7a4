"""Steps that one pass has decoded and the next can read back, so that nothing is decoded twice."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from collate_core import sources
from collate_core.disk.scratch import Scratch
from collate_core.disk.tensorfile import byte_count
from collate_core.plan.needs import Ranges
from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing
from collate_core.spec.runs import bounds_of, consecutive_runs
from collate_core.system.descriptors import as_bytes, read_exactly, write_exactly

ABSENT = np.iinfo(np.int64).min


@dataclass
class Kept:
    origins: dict[str, np.ndarray]  # by stream and line: the row that step 0 has or would have, or ABSENT
    read: Callable[[str, int, np.ndarray], None]  # a stream's steps, from a row on

    def has(self, stream: str, lines: np.ndarray) -> np.ndarray:
        return self.origins[stream][lines] != ABSENT if stream in self.origins else np.zeros(len(lines), bool)


class Spill(Kept):
    """In a scratch file, which counts its rows in the size of the steps that are asked for."""

    def __init__(self, origins: dict[str, np.ndarray], scratch: Scratch) -> None:
        super().__init__(origins, self._read)
        self.scratch = scratch

    def _read(self, stream: str, row: int, out: np.ndarray) -> None:
        read_exactly(self.scratch.descriptor, as_bytes(out), row * out[0].nbytes)

    def write(self, stream: str, ranges: Ranges, first: int, steps: np.ndarray) -> None:
        """`steps` are those of the ranges from a position on."""
        lines, numbers = ranges.at(np.arange(first, first + len(steps)))
        mine = np.flatnonzero(self.has(stream, lines))
        rows = self.origins[stream][lines[mine]] + numbers[mine]
        for start, stop in consecutive_runs(rows + mine - np.arange(len(mine))) if len(mine) else ():
            values = steps[mine[start] : mine[stop - 1] + 1]
            write_exactly(self.scratch.descriptor, as_bytes(values), int(rows[start]) * steps[0].nbytes)


def reserve_spill(
    listing: Listing, steps: Samples, streams: Collection[str], scratch: Scratch, spare: int
) -> Spill | None:
    """Room for those of these steps that are slow to read. None if there are none, or too many."""
    recordings, places, size = listing.recordings, [], 0
    slow = np.array([sources.is_slow_to_read(source) for source in recordings.sources])
    for name in streams if slow.any() else ():
        pieces = recordings.pieces[name]
        for group, entries in zip(steps.groups, steps.entries, strict=True):
            lines, begin, count = steps.line[entries], steps.begin[entries], steps.count[entries]
            # A time split's windows may reach back to steps that the fit never sees.
            mine = slow[pieces.first_sources(listing.lines.recording[lines])] & (count > 0)
            mine &= (begin == 0) | (not listing.options.split_time)
            if mine.any():
                step_bytes = byte_count(group.streams[name].dtype, group.streams[name].shape)
                bounds = bounds_of(count[mine])
                places.append((name, lines[mine], bounds[:-1] - begin[mine], size, step_bytes))
                size += (int(bounds[-1]) + 1) * step_bytes  # one more, to start on a whole row
    if not size or (base := scratch.reserve(size, spare)) is None:
        return None
    origins = {name: np.full(len(listing), ABSENT) for name, *_ in places}
    for name, lines, rows, offset, step_bytes in places:
        origins[name][lines] = rows - (-(base + offset) // step_bytes)
    return Spill(origins, scratch)
