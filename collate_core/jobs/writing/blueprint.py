"""Where every sample of a pack goes, known before any of it is read. Each store in `stores` completes it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import ClassVar, Self

import msgspec
import numpy as np

from collate_core.disk.shards import RowShapes, ShardFiles
from collate_core.disk.tensorfile import Shapes, header_allowance
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.reading.kept import Kept
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing.shard_writer import write_shards
from collate_core.jobs.writing.tensors import conversion_of, describe_tensors
from collate_core.jobs.writing.unit_writer import Recipe, WriteJob, Written
from collate_core.plan.rows import Rows, SurvivingRows, as_packed
from collate_core.plan.samples import Group, Samples
from collate_core.plan.shards import Share, Span, spans_of
from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import Conversion
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import FORMAT, MASK, OBSERVED, Bucket, Shard, Spread, Tensor
from collate_core.spec.options import PackOptions
from collate_core.spec.sequences import Skipped
from collate_core.spec.video import Video
from collate_core.spec.windows import Windows

_INDEX_BLOCK = 1 << 20  # values


@dataclass(frozen=True)
class Blueprint(ABC):
    listing: Listing
    options: PackOptions
    samples: Samples
    short: list[int]  # lines that are left out for being shorter than a window
    bad: list[int] = field(default_factory=list)  # lines that are left out for their data
    written: "Blueprint | None" = None  # if those were found while rows were written, where the rows went then

    raw: ClassVar[bool]  # whether every tensor is left for the reader to finish
    unit: ClassVar[str]  # what a row of the data tensors is
    keeps_steps: ClassVar[bool] = True  # whether it can use the steps that a fit has decoded

    @classmethod
    def settled(cls, listing: Listing, options: PackOptions) -> Listing:
        """With the streams as this store keeps them."""
        if options.quality is not None:
            raise UsageError("--quality does nothing without --store video", "add --store video, or drop it")
        return listing

    @cached_property
    def video(self) -> Video | None:
        """How pictures are compressed, if they are."""
        return None

    @property
    def format(self) -> int:
        """The oldest one whose readers read this pack rightly."""
        statistics = self.listing.statistics
        return FORMAT if len(self.buckets) > 1 or self.video else statistics.format if statistics else 1

    @abstractmethod
    def data_rows(self) -> Rows:
        """What the data tensors hold."""

    @abstractmethod
    def stored(self, group: Group) -> dict[str, Tensor]:
        """The tensors that workers fill, for a group of the data rows."""

    @abstractmethod
    def share(self, group: int) -> Share:
        """For a group of the data rows."""

    def arrays(self) -> dict[str, np.ndarray]:
        """Those of `index.safetensors`, if the store has that file."""
        return {}

    def notes(self) -> list[str]:
        return []

    def fill(self, work: WriteJob, shards: range, runner: Runner, skips: Skips) -> Written:
        """Create these shards, and write their data tensors."""
        return write_shards(work, shards, runner, skips, self.unit, self.index_blocks)

    def spreads(self, files: ShardFiles, written: Written) -> dict[str, Spread]:
        """Of each tensor that a model has made."""
        return {}

    def fitted_afterwards(self, streams: list[str]) -> bool:
        """Whether these are best fitted from the filled shards, which `kept` then reads."""
        return False

    def kept(self, files: ShardFiles, streams: list[str]) -> Kept | None:
        return None

    @cached_property
    def index(self) -> Rows:
        """The samples."""
        if self.written:
            return SurvivingRows(self.written.index, self.bad)
        return as_packed(self.samples.without(self.bad), self.options)

    @cached_property
    def data(self) -> Rows:
        return SurvivingRows(self.written.data, self.bad) if self.written else self.data_rows()

    def tensors(self, group: Group) -> dict[str, Tensor]:
        """Of a sample, as the reader returns it."""
        return describe_tensors(self.listing, group, self.options, self.raw)

    def recipes(self, unfitted: Collection[str]) -> list[Recipe]:
        """For each group of the data rows."""
        recipes = []
        for group in self.data.samples.groups:
            stored = self.stored(group)
            conversions = {name: conversion_of(self.listing, group, name, tensor) for name, tensor in stored.items()}
            recipes.append(Recipe(conversions, self._trials(group, unfitted)))
        return recipes

    def _trials(self, data: Group, unfitted: Collection[str]) -> dict[str, Conversion]:
        """By stream. The reader will cast raw steps, but a cast that loses values has to show now."""
        group, trials = self.samples.groups[0]._replace(streams=data.streams), dict[str, Conversion]()
        for name, tensor in self.tensors(group).items() if self.raw else ():
            if (stream := group.windows.takes[name].stream) not in unfitted:
                cast = conversion_of(self.listing, group, name, msgspec.structs.replace(tensor, raw=False))
                if cast.target == "float16" and cast.source != "uint8":
                    trials[stream] = cast
                elif cast.source == "float64" != cast.target and cast.shift is None and not cast.by_line:
                    trials.setdefault(stream, cast)
        return trials

    @cached_property
    def labels(self) -> np.ndarray | None:
        """By line of the listing."""
        if self.listing.lines.label is None:
            return None
        labels = self.listing.lines.labels()
        if None in labels:
            raise CollateError(f"{self.listing.id(labels.index(None))} has no label", "label all or none")
        return np.array(labels, np.int64 if set(map(type, labels)) == {int} else np.float32)

    @cached_property
    def lines(self) -> np.ndarray:
        """The lines of the listing that are in the pack."""
        return np.delete(np.arange(len(self.listing)), self.short + self.bad)

    @cached_property
    def _sequence_of(self) -> np.ndarray:
        """By line of the listing."""
        return self.lines.searchsorted(np.arange(len(self.listing)))

    @cached_property
    def row_shapes(self) -> list[RowShapes]:
        """For each group of the data rows."""
        return list(map(self._row_shapes, self.data.samples.groups))

    def _row_shapes(self, group: Group) -> RowShapes:
        takes, data = group.windows.takes, {}
        for name, tensor in self.stored(group).items():
            data[name] = group.streams[takes[name].stream].dtype if tensor.raw else tensor.dtype, tensor.shape
            if tensor.observed:
                data[OBSERVED.format(name)] = "bool", tensor.shape
        return RowShapes(data, self.index_shapes(group))

    def index_shapes(self, group: Group) -> Shapes:
        index: Shapes = {"sequence": ("int64", ()), "start": ("int64", ())}
        if self.labels is not None:
            index["label"] = self.labels.dtype.name, ()
        if group.windows.masked:
            index |= {MASK.format(name): ("bool", (take.length,)) for name, take in group.windows.takes.items()}
        return index

    def budget(self, shapes: RowShapes) -> int:
        """The bytes of a shard that its header leaves."""
        return self.options.shard_size - header_allowance(shapes.data | shapes.index, self.options.shard_size)

    @cached_property
    def splits(self) -> dict[str, int]:
        """The samples in each."""
        counts = dict.fromkeys((group.split for group in self.samples.groups), 0)
        for group, count in zip(self.samples.groups, self.index.counts.tolist(), strict=True):
            counts[group.split] += count
        return counts

    @cached_property
    def bucket_of(self) -> list[int]:
        """For each group; 0 for one with nothing to store. Those of one shape in several splits share a bucket."""
        shapes = [group.shape for group in self.samples.groups]
        places = {shape: place for place, shape in enumerate(sorted(set(compress(shapes, self.data.counts))))}
        return [places.get(shape, 0) for shape in shapes]

    @cached_property
    def buckets(self) -> list[Bucket]:
        found: dict[int, Bucket] = {}
        for at in np.flatnonzero(self.data.counts).tolist():
            group, number = self.samples.groups[at], self.bucket_of[at]
            if number not in found:
                found[number] = Bucket(group.streams, self.tensors(group), group.windows, dict.fromkeys(self.splits, 0))
            found[number].splits[group.split] = int(self.index.counts[at])
        return [found[number] for number in sorted(found)]

    @cached_property
    def spans(self) -> list[Span]:
        self.require_samples()
        return spans_of(self.data.samples.groups, list(map(self.share, range(len(self.row_shapes)))))

    def require_samples(self) -> None:
        for split in (split for split, count in self.splits.items() if not count):
            raise CollateError(f"split {split} would have no sample", self._way_to_samples(split))

    def _way_to_samples(self, split: str) -> str:
        mine = np.array([group.split == split for group in self.samples.groups])[self.samples.group]
        if self.samples.without(self.bad).count[mine].any():
            return "lower --batch-size, or drop --drop-last"
        if (self.samples.broken & np.isin(self.samples.line, self.short))[mine].any():
            return "no stretch between its breaks is as long as a window: shorten that, or use --every or --allow-gaps"
        if np.isin(self.samples.line[mine], self.short).any():
            return "shorten the window, or use --short pad"
        return "all of its sequences have bad data: mend them, or give it others"

    def files(self, folder: str) -> ShardFiles:
        spans = self.spans
        bounds, shapes = [0, *(span.rows.stop for span in spans)], [self.row_shapes[span.group] for span in spans]
        return ShardFiles(folder, [span.file for span in spans], bounds, [len(span.samples) for span in spans], shapes)

    def entry(self, files: ShardFiles, shard: int, checksum: str, header_checksum: str) -> Shard:
        span, size = self.spans[shard], files.layout(shard).size
        split, bucket = self.data.samples.groups[span.group].split, self.bucket_of[span.group]
        return Shard(span.file, size, checksum, split, len(span.samples), len(span.rows), header_checksum, bucket)

    def index_blocks(self, shard: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """A shard's index tensors, some rows at a time."""
        span = self.spans[shard]
        rows, shapes = span.samples, self.row_shapes[span.group].index
        size = max(1, _INDEX_BLOCK // sum(shape[0] if shape else 1 for _, shape in shapes.values()))
        for first in rows[::size]:
            block = self.index_of(
                np.arange(first, min(first + size, rows.stop)), self.data.samples.groups[span.group].windows
            )
            yield first - rows.start, {name: block[name] for name in shapes}

    def index_of(self, rows: np.ndarray, windows: Windows) -> dict[str, np.ndarray]:
        """The index tensors of some rows of one group."""
        plan = self.index.samples
        owners, starts = plan.at(self.index.holding(rows))
        block = {"sequence": self._sequence_of[plan.line[owners]], "start": starts}
        if self.labels is not None:
            block["label"] = self.labels[plan.line[owners]]
        for name, take in windows.takes.items() if windows.masked else ():
            steps, real = sample_steps(windows, take, starts, *plan.limits(owners))
            block[MASK.format(name)] = np.ones(steps.shape, bool) if real is None else real
        return block

    def too_short(self) -> list[Skipped]:
        listing, span = self.listing.taken(np.array(self.short, int)), min(g.windows.span for g in self.samples.groups)
        lengths, skipped = (listing.lines.end - listing.lines.begin).tolist(), []
        for id, split, steps in zip(listing.ids(), listing.lines.split_names(), lengths, strict=True):
            part = f" in split {split}" if listing.options.split_time else ""
            reason = f"{id} has {steps:,} step{'s' * (steps != 1)}{part}, but a window spans {span:,}"
            if steps >= span and listing.options.cut_gaps:
                reason = f"{id} has no {span:,} steps{part} without a break, which is what a window spans"
            skipped.append(Skipped(id, reason, "short"))
        return skipped

    def leaving_out(self, bad: list[int]) -> Self:
        """For bad data that is found before any row is written."""
        return replace(self, bad=sorted({*self.bad, *bad})) if bad else self

    def closing_gaps(self, bad: list[int]) -> Self:
        """For bad data that is found while rows are written."""
        return replace(self.leaving_out(bad), written=self)
