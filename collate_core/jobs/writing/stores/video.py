"""The video store: the frames store, with its pictures kept as H.264 packets."""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import msgspec
import numpy as np

from collate_core.disk.shards import RowShapes, ShardFiles
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing.stores.frames import FramesStore
from collate_core.jobs.writing.unit_writer import WriteJob, Written
from collate_core.plan.rows import Rows
from collate_core.plan.samples import Group, Samples
from collate_core.plan.shards import Span, shard_name
from collate_core.plan.units import Unit, cut_units
from collate_core.spec import limits
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import Tensor
from collate_core.spec.options import PackOptions, for_stream
from collate_core.spec.sequences import Source, Stream
from collate_core.spec.video import OFFSETS, QUALITY, Video
from collate_core.spec.windows import Take, Windows

_FILLED = 0.75  # of a shard, by the estimate: most then need no second file
_LONGEST_SIDE = 16384  # that x264 takes
_BYTES_A_PIXEL_OF_WORK = 20  # encoding a pixel takes about as long as writing so many bytes


class _PlannedFiles(ShardFiles):
    """Their sizes are estimates."""

    def exists(self, shard: int) -> bool:
        return os.path.isfile(self.path(shard))


def lossy_streams(listing: Listing, names: list[str]) -> list[str]:
    """Video, and 8-bit pictures in grey or RGB, unless a level stands for a missing value."""
    return [
        name
        for name in names
        if (framing := listing.streams[name].framing)
        and framing.channels in (1, 3)
        and (framing.bits == 8 or all(map(_may_be_shallow, listing.files[name])))
        and missing_in(listing, name) == (None, False)
    ]


def _may_be_shallow(source: Source) -> bool:
    """Deep images are measurements, and stay exact."""
    return source.file.format == "video" or bool(source.look and source.look.depth <= 8)


@dataclass(frozen=True)
class VideoStore(FramesStore):
    placed: Rows | None = None  # as they were written, if bad data was found meanwhile

    keeps_steps = False  # nor are its shards fitted: statistics are those of the pictures before they are encoded

    @classmethod
    def settled(cls, listing: Listing, options: PackOptions) -> Listing:
        from collate_core.decoding.h264 import require_encoder

        if not (lossy := lossy_streams(listing, options.taken(listing.streams))):
            raise UsageError(
                "--store video is for video and 8-bit pictures, and no stream is one", "use --store frames"
            )
        require_encoder()
        streams = dict(listing.streams)
        for name in lossy:
            if for_stream(listing.options.bits, name) == "16":
                raise UsageError(f"--store video keeps {name} at 8 bits", "drop --bits 16, or use --store frames")
            if OFFSETS.format(name) in streams:
                raise UsageError(f"a stream is named {OFFSETS.format(name)!r}, which the pack needs", "rename it")
            framing = msgspec.structs.replace(streams[name].framing, bits=8)  # type: ignore[type-var]
            streams[name] = msgspec.structs.replace(streams[name], dtype="uint8", framing=framing)
        return msgspec.structs.replace(listing, streams=streams)

    @cached_property
    def video(self) -> Video:
        streams = lossy_streams(self.listing, self.samples.groups[0].windows.streams)
        windows = min((group.windows for group in self.samples.groups), key=lambda each: each.span)
        length = max(take.length for take in windows.takes.values() if take.stream in streams)
        # A window decodes half an interval before its first step, on average: so a quarter more than it shows.
        interval = 4 if windows.segments else min(max(length // 2, 2), 16)
        quality = QUALITY if self.options.quality is None else self.options.quality
        return Video(streams, windows.dilation, interval, quality)

    def stored(self, group: Group) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in super().stored(group).items() if name not in self.video.streams}

    def _row_shapes(self, group: Group) -> RowShapes:
        data = dict(super()._row_shapes(group).data)
        for name in self.video.streams:
            data[OFFSETS.format(name)], data[name] = ("int64", (3,)), ("uint8", (self._packet(group.streams[name]),))
        return RowShapes(data, {})

    def _packet(self, stream: Stream) -> int:
        """The bytes that one is expected to take, by a rough fit to six clips of people and animals."""
        pixels, video = math.prod(stream.shape[1:]), self.video
        share = (0.4 + 0.6 / video.keyframe_interval) * min(video.phases, 8) ** 0.2
        return 20 + int(12_800 * (pixels / 100_000) ** 0.85 * share * 1.1 ** (21 - video.quality))

    def data_rows(self) -> Rows:
        return self.placed or super().data_rows()

    def first_rows(self) -> np.ndarray:
        return self.data.samples.bounds

    def closing_gaps(self, bad: list[int]) -> Self:
        """Rows stay where they are, with no packets. The reader cuts the samples again."""
        (closed := replace(self.leaving_out(bad), placed=self.data)).require_samples()
        return closed

    @cached_property
    def _segments(self) -> tuple[Samples, np.ndarray]:
        """Each segment as a sample, and the rows at which they begin and end."""
        steps, length = self.data.samples, self.video.segment
        windows = Windows({name: Take(name, 0, length) for name in steps.groups[0].windows.streams})
        count = -(-steps.count // length)
        segments = replace(steps.with_windows(windows), count=count, stride=np.full_like(count, length))
        owners, starts = segments.at(np.arange(segments.bounds[-1]))
        return segments, np.append(steps.bounds[owners] + starts - steps.first[owners], steps.bounds[-1])

    @cached_property
    def spans(self) -> list[Span]:
        self.require_samples()
        edges, spans, numbers = self._segments[1], [], Counter[str]()
        for number, (group, shapes) in enumerate(zip(self.data.samples.groups, self.row_shapes, strict=True)):
            for name in self.video.streams:
                side = max(group.streams[name].shape[1:])
                limits.enforce(f"a side of {name}", side, _LONGEST_SIDE, "pixels", "use --store frames", UsageError)
            rows, most = self.data.within(number), max(1, int(_FILLED * self.budget(shapes)) // shapes.data_bytes)
            cuts = edges[edges.searchsorted(np.arange(rows.start, rows.stop, most), "right") - 1]
            for start, stop in pairwise(dict.fromkeys([*cuts.tolist(), rows.stop])):
                spans.append(Span(shard_name(group.split, numbers), number, range(start, stop), range(0)))
        limits.enforce("the pack", len(spans), limits.SHARDS, "shards", "raise --shard-size", UsageError)
        return spans

    def files(self, folder: str) -> ShardFiles:
        return _PlannedFiles(**vars(super().files(folder)))

    def _units(self, bounds: list[int]) -> list[Unit]:
        """Of rows. Each is whole segments of one shard."""
        (segments, rows), video = self._segments, self.video
        pixels = [sum(math.prod(g.streams[name].shape[1:]) for name in video.streams) for g in segments.groups]
        steps = self.data.bounds[-1] / segments.bounds[-1]
        units = cut_units(segments, self.listing, [int(each * steps * _BYTES_A_PIXEL_OF_WORK) for each in pixels])
        edges, spent = rows[[0, *(unit.stop for unit in units)]], np.cumsum([0, *(unit.cost for unit in units)])
        finer = np.union1d(edges, bounds)
        return list(map(Unit, finer.tolist(), finer[1:].tolist(), np.diff(np.interp(finer, edges, spent)).tolist()))

    def fill(self, work: WriteJob, shards: range, runner: Runner, skips: Skips) -> Written:
        from collate_core.jobs.writing.video.filling import encode_shards
        from collate_core.jobs.writing.video.unit_encoder import VideoJob

        work = replace(work, supply=replace(work.supply, kept=None), units=self._units(work.files.row_bounds))
        budgets = list(map(self.budget, self.row_shapes))
        planned = [self.entry(work.files, shard, "", "") for shard in range(len(self.spans))]
        job = VideoJob(work, self.video, planned, [budgets[span.group] for span in self.spans])
        return encode_shards(job, shards, runner, skips)

    def notes(self) -> list[str]:
        return [f"{name} is lossy: H.264 at --quality {self.video.quality}" for name in self.video.streams]
