"""Encodes one unit's steps into a file of its own, from which `assembling` makes shards."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import msgspec
import numpy as np

from collate_core.decoding.h264 import Encoder
from collate_core.disk.checksums import crc32
from collate_core.disk.files import drafted
from collate_core.disk.tensorfile import Shapes, byte_count
from collate_core.engines import BLOCK_BYTES
from collate_core.engines.cpu.loader import kernel
from collate_core.jobs.reading.cursor import open_cursor
from collate_core.jobs.reading.feed import Feed
from collate_core.jobs.running.worker import Broken
from collate_core.jobs.writing.unit_writer import Cutter, WriteJob, Written
from collate_core.plan.needs import Ranges
from collate_core.spec.dtypes import bits_dtype
from collate_core.spec.manifest import Shard
from collate_core.spec.runs import starts_of_equal
from collate_core.spec.sequences import Stream
from collate_core.spec.video import OFFSETS, Video, even
from collate_core.spec.windows import Windows
from collate_core.system.descriptors import as_bytes

_RENDERED_BYTES = 1 << 20  # at a time, so that they are still in the cache when their chroma is halved


class UnitEncoded(Written):
    task: int = 0
    places: dict[str, int] = msgspec.field(default_factory=dict)  # where each tensor begins in the unit's file


@dataclass
class VideoJob:
    work: WriteJob  # its units are of rows, and begin where a segment does
    video: Video
    planned: list[Shard]  # with their names, splits and buckets
    budget: list[int]  # by shard: the bytes that its header leaves

    def unit_path(self, task: int) -> str:
        return os.path.join(self.work.files.folder, f"rows-{self.work.units[task].start}")

    def fixed(self, row: int) -> Shapes:
        """One row of each tensor that has a row for each step."""
        shapes = self.work.files.shapes_at(row).data
        return {name: shape for name, shape in shapes.items() if name not in self.video.streams}


class UnitEncoder:
    def __init__(self, job: VideoJob, device: str) -> None:
        self._job, self._feed = job, Feed(job.work.supply, device)
        plan = job.work.rows.samples
        exact = Windows.of_steps([name for name in plan.groups[0].windows.streams if name not in job.video.streams])
        self._exact = plan.with_windows(exact)

    def __call__(self, task: int, broken: Broken) -> UnitEncoded:
        feed, unit = self._feed, self._job.work.units[task]
        feed.begin(broken)
        while True:
            known = len(feed.bad)
            feed.decoded.clear()
            with drafted(self._job.unit_path(task)) as file:
                places, underflowed = self._write(np.arange(unit.start, unit.stop), file)
            # Or again, so that nothing is kept of a bad sequence: how far it got may depend on a decoder's threads.
            if len(feed.bad) == known:
                return UnitEncoded(feed.bad, feed.decoded, underflowed=underflowed, task=task, places=places)

    def _write(self, rows: np.ndarray, file: BinaryIO) -> tuple[dict[str, int], int]:
        fixed, places, end = self._job.fixed(rows[0]), {}, 0
        for name, row in fixed.items():
            places[name], end = end, end + len(rows) * byte_count(*row)
        file.truncate(end)

        def sink(tensor: str, at: np.ndarray, make: Callable[[np.ndarray], Any]) -> Any:
            dtype, shape = fixed[tensor]
            values, block = np.empty((len(at), *shape), bits_dtype(dtype)), range(at[0], at[-1] + 1)
            result, spaced = make(values), values
            if len(block) > len(at):  # the rows of bad sequences stay 0
                spaced = np.zeros((len(block), *shape), values.dtype)
                spaced[at - block.start] = values
            file.seek(places[tensor] + block.start * byte_count(dtype, shape))
            file.write(as_bytes(spaced).data)
            return result

        underflowed = self._write_exact(rows, sink, max(byte_count(*row) for row in fixed.values()))
        for name in self._job.video.streams:
            places[name] = file.seek(0, os.SEEK_END)
            offsets = self._write_packets(name, rows, file)
            file.seek(places[OFFSETS.format(name)])
            file.write(as_bytes(offsets).data)
        return places, underflowed

    def _write_exact(self, rows: np.ndarray, sink: Any, row_bytes: int) -> int:
        block = max(1, BLOCK_BYTES // row_bytes)
        cutter = Cutter(self._feed, self._exact, self._job.work.recipes, rows, block)
        return sum(cutter.cut(sink, rows[first : first + block] - rows[0]) for first in range(0, len(rows), block))

    def _write_packets(self, name: str, rows: np.ndarray, file: BinaryIO) -> np.ndarray:
        plan, video = self._job.work.rows.samples, self._job.video
        owners, steps = plan.at(rows)
        heads = starts_of_equal(owners)
        ranges = Ranges(plan.line[owners[heads]], steps[heads], np.diff(heads, append=len(rows)))
        planes = _Planes(self._feed, name, plan.groups[plan.group[owners[0]]].streams[name], ranges)
        offsets, position = np.zeros((len(rows), 3), np.int64), 0
        for line, head, length in zip(ranges.line.tolist(), heads.tolist(), ranges.length.tolist(), strict=True):
            for first in range(0, length, video.segment):
                count = min(video.segment, length - first)
                offsets[head + first : head + first + count, :2] = position
                for step, packet in self._encoded(planes, line, count):
                    offsets[head + first + step] = position, position + packet.nbytes, crc32(packet)
                    position += file.write(packet)
        return offsets

    def _encoded(self, planes: "_Planes", line: int, count: int) -> Iterator[tuple[int, memoryview]]:
        """The packets of the next segment, each with its step there."""
        video, order = self._job.video, list[int]()
        encoder, packets = Encoder(*planes.shape, video.quality), []
        for first in range(0, count, video.block):
            block = planes.read(min(video.block, count - first))
            for phase in range(min(video.phases, len(block))) if line not in self._feed.bad else ():
                for step in range(phase, len(block), video.phases):
                    order.append(first + step)
                    packets += encoder.encode(block[step], keyframe=step == phase)
        return zip(order, map(memoryview, packets + (encoder.finish() if order else [])), strict=True)  # type: ignore[arg-type]


class _Planes:
    """A stream's steps as the encoder takes them. They are rendered from the source's planes with no RGB between."""

    def __init__(self, feed: Feed, name: str, stream: Stream, ranges: Ranges) -> None:
        assert stream.framing
        channels, height, width = stream.shape
        stream = msgspec.structs.replace(stream, framing=msgspec.structs.replace(stream.framing, yuv=channels == 3))
        self.shape, self._engine = (channels, even(height), even(width)), feed.engine
        self._cursor = open_cursor(feed, name, stream, ranges)
        self._room = feed.room(name, stream, max(1, _RENDERED_BYTES // byte_count(stream.dtype, stream.shape)))
        self._line = np.empty(width + 4, np.int16)
        self._block = np.empty((0, even(height) * (3 if channels == 3 else 2) // 2, even(width)), np.uint8)

    def read(self, count: int) -> np.ndarray:
        """The next steps. They are valid until the next are read."""
        if len(self._block) < count:
            self._block = np.empty((count, *self._block.shape[1:]), np.uint8)
        for first in range(0, count, len(self._room)):
            self._cursor.read(steps := self._room[: count - first])
            pictures = np.ascontiguousarray(self._engine.to_host(steps))
            table = np.array([*pictures.shape, self._line.ctypes.data])
            kernel("halve")(table.ctypes.data, pictures.ctypes.data, self._block[first:].ctypes.data)
        return self._block[:count]
