"""The frames store: a row is one raw step, and the reader cuts the windows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from collate_core.disk.shards import ShardFiles
from collate_core.jobs.reading.kept import ABSENT, Kept
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.plan.breaks import breaks_by_line
from collate_core.plan.rows import Rows
from collate_core.plan.samples import Group, Samples
from collate_core.plan.shards import Share, evenly
from collate_core.spec.clocks import Breaks
from collate_core.spec.manifest import BREAK_SEQUENCE, BREAK_STEP, FORMAT, Tensor
from collate_core.spec.sequences import DECODED


class FramesStore(Blueprint):
    raw, unit = True, "steps"

    def data_rows(self) -> Rows:
        return Rows(self.samples.by_line().without(self.bad).steps())

    def stored(self, group: Group) -> dict[str, Tensor]:
        streams = {name: group.streams[name] for name in group.windows.streams}
        observed = {name: missing_in(self.listing, name).masked for name in streams}
        return {
            name: Tensor("T" + each.axes, each.shape, each.dtype, True, observed[name])
            for name, each in streams.items()
        }

    def share(self, group: int) -> Share:
        row, steps = self.row_shapes[group], self.data.within(group)
        return evenly(steps, self.index.within(group), row.data_bytes, row.index_bytes, self.budget(row))

    @property
    def format(self) -> int:
        return FORMAT if len(self._breaks.step) and not self.listing.options.allow_gaps else super().format

    @cached_property
    def _breaks(self) -> Breaks:
        steps = replace(self._steps(), low=self._steps().first)
        return breaks_by_line(self.listing, steps.taken(np.flatnonzero(steps.count)))

    def _steps(self) -> Samples:
        return self.data.samples.without(self.bad)

    def first_rows(self) -> np.ndarray:
        """Of each entry of the samples."""
        return self._steps().bounds

    def arrays(self) -> dict[str, np.ndarray]:
        steps, samples = self._steps(), self.samples.by_line()
        splits = np.array([list(self.splits).index(group.split) for group in steps.groups])[steps.group]
        index = {"begin": steps.begin, "end": steps.end, "low": steps.first, "row": self.first_rows(), "split": splits}
        index |= {"first": samples.first, "last": samples.first + samples.room}
        if any(self.bucket_of):
            index["bucket"] = np.array(self.bucket_of)[steps.group]
        owners = np.argsort(steps.line)[self.lines]
        index = {name: values[owners] for name, values in index.items()}
        if self.labels is not None:
            index["label"] = self.labels[self.lines]
        if len(self._breaks.step):
            index |= {BREAK_SEQUENCE: self.lines.searchsorted(self._breaks.owner), BREAK_STEP: self._breaks.step}
        return index

    def fitted_afterwards(self, streams: list[str]) -> bool:
        """The shards hold raw pictures, so those need no second decoding."""
        return self.keeps_steps and all(
            name in self.samples.groups[0].windows.streams
            and self.listing.source(name, 0).file.format in DECODED
            and self.listing.streams[name].framing
            and missing_in(self.listing, name).value is None
            for name in streams
        )

    def kept(self, files: ShardFiles, streams: list[str]) -> Kept:
        steps, origins = self._steps(), np.full(len(self.listing), ABSENT)
        origins[steps.line[steps.count > 0]] = (steps.bounds[:-1] - steps.first)[steps.count > 0]
        return Kept(dict.fromkeys(streams, origins), files.read)
