"""Where every sample of a pack goes, known before any of it is read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from collate_core.jobs.writing.tensors import conversion_of, describe_tensors
from collate_core.plan.rows import Rows, SurvivingRows
from collate_core.plan.samples import Samples, cut_samples
from collate_core.plan.shards import Span, batch_shards, step_shards
from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import Conversion
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import MASK, OBSERVED, Tensor
from collate_core.spec.options import PackOptions
from collate_core.spec.sequences import Skipped
from collate_core.store.shards import ShardFiles
from collate_core.store.tensorfile import Shapes, byte_count, header_allowance

_INDEX_BLOCK = 1 << 20  # values


@dataclass(frozen=True)
class Blueprint:
    listing: Listing
    options: PackOptions
    tensors: dict[str, Tensor]
    index: Rows  # the samples
    data: Rows  # what the data tensors hold: the samples again or, in a frames store, the steps
    short: list[int]  # lines that are left out for being shorter than a window
    bad: list[int]  # lines that are left out for their data

    @property
    def samples(self) -> Samples:
        return self.index.samples

    @cached_property
    def stored(self) -> dict[str, Tensor]:
        """The tensors that workers fill."""
        if self.options.store == "windows":
            return self.tensors
        streams = {take.stream: self.tensors[name].observed for name, take in self.samples.windows.takes.items()}
        steps = {name: self.listing.streams[name] for name in streams}
        return {name: Tensor("T" + s.axes, s.shape, s.dtype, True, streams[name]) for name, s in steps.items()}

    def conversions(self) -> dict[str, Conversion]:
        takes = self.data.samples.windows.takes
        return {name: conversion_of(self.listing, takes[name], tensor) for name, tensor in self.stored.items()}

    def trials(self, unfitted: Collection[str]) -> dict[str, Conversion]:
        """By stream. A frames store leaves casting to the reader, but a cast that loses values has to show now."""
        trials: dict[str, Conversion] = {}
        for name, take in self.samples.windows.takes.items():
            if not self.tensors[name].raw or take.stream in unfitted:
                continue
            cast = conversion_of(self.listing, take, msgspec.structs.replace(self.tensors[name], raw=False))
            if cast.target == "float16" and cast.source != "uint8":
                trials[take.stream] = cast
            elif cast.source == "float64" != cast.target and cast.shift is None:
                trials.setdefault(take.stream, cast)
        return trials

    @cached_property
    def labels(self) -> np.ndarray | None:
        """By line of the listing."""
        labels = [sequence.label for sequence in self.listing.sequences]
        if all(label is None for label in labels):
            return None
        if None in labels:
            raise CollateError(f"{self.listing.sequences[labels.index(None)].id} has no label", "label all or none")
        return np.array(labels, np.int64 if all(isinstance(label, int) for label in labels) else np.float32)

    @cached_property
    def lines(self) -> np.ndarray:
        """The lines of the listing that are in the pack."""
        present = np.ones(len(self.listing), bool)
        present[self.short + self.bad] = False
        return np.flatnonzero(present)

    @cached_property
    def row_shapes(self) -> tuple[Shapes, Shapes]:
        """One row of each data tensor, and of each index tensor."""
        takes, data = self.data.samples.windows.takes, {}
        for name, tensor in self.stored.items():
            data[name] = self.listing.streams[takes[name].stream].dtype if tensor.raw else tensor.dtype, tensor.shape
            if tensor.observed:
                data[OBSERVED.format(name)] = "bool", tensor.shape
        index: Shapes = {"sequence": ("int64", ()), "start": ("int64", ())}
        if self.labels is not None:
            index["label"] = self.labels.dtype.name, ()
        if self.data.samples.windows.masked:
            index |= {MASK.format(name): ("bool", (take.length,)) for name, take in takes.items()}
        return data, index

    @cached_property
    def spans(self) -> list[Span]:
        for split in np.flatnonzero(self.index.counts == 0).tolist():
            raise CollateError(f"split {self.samples.splits[split]} would have no sample", self._way_to_samples(split))
        data, index = self.row_shapes
        row_bytes, entry_bytes = (sum(byte_count(*row) for row in rows.values()) for rows in self.row_shapes)
        budget = self.options.shard_size - header_allowance(data | index, self.options.shard_size)
        if self.options.store == "windows":
            return batch_shards(self.index, row_bytes + entry_bytes, self.options.batch_size, budget)
        return step_shards(self.data, self.index, row_bytes, entry_bytes, budget)

    def _way_to_samples(self, split: int) -> str:
        mine = self.samples.split == split
        if self.samples.without(self.bad).count[mine].any():
            return "lower --batch-size, or drop --drop-last"
        if np.isin(self.samples.line[mine], self.short).any():
            return "shorten the window, or use --short pad"
        return "all of its sequences have bad data: mend them, or give it others"

    def files(self, folder: str) -> ShardFiles:
        spans = self.spans
        bounds = np.cumsum([0, *(len(span.rows) for span in spans)]).tolist()
        return ShardFiles(folder, [s.file for s in spans], bounds, [len(s.samples) for s in spans], *self.row_shapes)

    def index_blocks(self, shard: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """A shard's index tensors, some rows at a time."""
        rows, plan, shapes = self.spans[shard].samples, self.samples, self.row_shapes[1]
        size = max(1, _INDEX_BLOCK // sum(shape[0] if shape else 1 for _, shape in shapes.values()))
        for first in rows[::size]:
            owners, starts = plan.at(self.index.holding(np.arange(first, min(first + size, rows.stop))))
            block = {"sequence": np.searchsorted(self.lines, plan.line[owners]), "start": starts}
            if self.labels is not None:
                block["label"] = self.labels[plan.line[owners]]
            for name, take in plan.windows.takes.items():
                if MASK.format(name) in shapes:
                    limits = plan.low[owners], plan.begin[owners], plan.end[owners]
                    steps, real = sample_steps(plan.windows, take, starts, *limits)
                    block[MASK.format(name)] = np.ones(steps.shape, bool) if real is None else real
            yield first - rows.start, block

    def too_short(self) -> list[Skipped]:
        return [Skipped(self.listing.sequences[line].id, _shortness(self, line)) for line in self.short]

    def leaving_out(self, bad: list[int]) -> "Blueprint":
        """For bad data that is found before any row is written."""
        return _with_rows(replace(self, bad=sorted({*self.bad, *bad})), self.samples.without(bad))

    def closing_gaps(self, bad: list[int]) -> "Blueprint":
        """For bad data that is found while rows are written."""
        index = SurvivingRows(self.index, bad)
        data = index if self.data is self.index else SurvivingRows(self.data, bad)
        return replace(self, index=index, data=data, bad=sorted({*self.bad, *bad}))


def draw_blueprint(listing: Listing, options: PackOptions) -> Blueprint:
    if options.context == "past" and not listing.options.split_time:
        raise UsageError("--context past does nothing without --split-time", "add --split-time, or drop it")
    samples, short = cut_samples(listing, options)
    rows = Rows(samples)
    tensors = describe_tensors(listing, samples.windows, options)
    blueprint = Blueprint(listing, options, tensors, rows, rows, [] if options.short == "pad" else short, [])
    if short and options.short == "error":
        others = f" ({len(short) - 1:,} more sequences are too short as well)" if len(short) > 1 else ""
        raise CollateError(
            _shortness(blueprint, short[0]) + others, "add --short skip or --short pad, or shorten the window"
        )
    return _with_rows(blueprint, samples)


def _with_rows(blueprint: Blueprint, samples: Samples) -> Blueprint:
    options = blueprint.options
    index = Rows(samples, options.batch_size if options.drop_last else 1, options.seed if options.shuffle else None)
    streams = [take.stream for take in samples.windows.takes.values()]
    return replace(blueprint, index=index, data=index if options.store == "windows" else Rows(samples.steps(streams)))


def _shortness(blueprint: Blueprint, line: int) -> str:
    sequence = blueprint.listing.sequences[line]
    part = f" in split {sequence.split}" if blueprint.listing.options.split_time else ""
    steps, span = sequence.stop - sequence.begin, blueprint.samples.windows.span
    return f"{sequence.id} has {steps:,} step{'s' * (steps != 1)}{part}, but a window spans {span:,}"
