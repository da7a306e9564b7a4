"""The pictures at some steps of a video, bit for bit those of a full decode, for as little decoding as is safe."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, islice, pairwise, repeat
from typing import Any

import av
import msgspec
import numpy as np

from collate_core.decoding.frames import picture_of
from collate_core.decoding.pixels import stored_values
from collate_core.sources.video import nvdec
from collate_core.sources.video.container import Video, all_frames, blaming, damaged, ratio
from collate_core.sources.video.details import Details
from collate_core.spec.errors import DataError
from collate_core.spec.pictures import Picture
from collate_core.spec.sequences import Source

# Seconds to aim early by, for each format that can seek. A transport stream has no index, and lands anywhere.
_SEEK_MARGINS = {"mov": 0, "matroska": 0, "avi": 0, "mpegts": 2}
_STRICT = {"err_detect": "crccheck+explode"}
_SEEK_FRAMES = 16  # it is as quick to read past fewer than these
_REORDERED_FRAMES = 32  # a frame is never stored further than this from its place


def suits_gpu(source: Source) -> bool:
    return nvdec.suits(msgspec.convert(source.details, Details))


def read_pictures(source: Source, frames: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    if not len(frames):
        return
    details, given = msgspec.convert(source.details, Details), 0
    with blaming(source.file):
        if gpu is not None and nvdec.suits(details):
            # Whatever stops the GPU, the CPU takes over, and it alone judges whether the file is damaged.
            with (
                suppress(nvdec.Unsuited, DataError, av.FFmpegError),
                closing(_GpuReader(source, details, gpu)) as gpu_reader,
            ):
                for picture in gpu_reader.pictures(frames):
                    yield picture
                    given += 1
                return
        start = min(given, len(frames) - 1)  # a fault after the last picture is looked into as well
        with closing(_Reader(source, details, threads)) as reader:
            yield from islice(reader.pictures(frames[start:]), given - start, None)


class CodeReader:
    """The stored codes of grey or RGB video, for `--kind array`."""

    def __init__(self, source: Source) -> None:
        self._source, self._next = source, -1
        self._depths = source.depths.of_codes() if source.depths else None
        self._pictures = read_pictures(source, np.arange(0), 1, None)

    def read(self, start: int, out: np.ndarray) -> None:
        if start != self._next:
            self.close()
            self._pictures = read_pictures(self._source, np.arange(start, self._source.steps), 1, None)
        self._next = start + len(out)
        for step, (place, picture) in enumerate(zip(out, self._pictures, strict=False), start):
            if (values := stored_values(picture)).shape != place.shape:
                raise DataError(f"frame {step} of {self._source.file} changes its shape", "drop --kind array")
            place[...] = values if self._depths is None else self._depths.take(values, mode="clip")

    def close(self) -> None:
        self._pictures.close()


class _Reader:
    def __init__(self, source: Source, details: Details, threads: int) -> None:
        assert source.showing
        self._location, self._track, self._details, self._threads = source.file, source.track, details, threads
        self._times, self._tick = source.showing.times.values(), Fraction(*source.showing.tick)
        self._size, self._display = details.size, details.display
        self._open()

    def _open(self) -> None:
        self._video = Video(self._location, self._details.format, self._track)
        self._decoder = self._open_decoder()
        self._packets = self._video.packets()

    def _open_decoder(self) -> Any:
        return self._video.open_decoder(self._threads, extra=_STRICT if self._details.checksums else None)

    def close(self) -> None:
        self._video.close()

    def pictures(self, numbers: np.ndarray) -> Iterator[Picture]:
        # With --fps, several steps may show one frame.
        wanted, repeats = np.unique(numbers, return_counts=True)
        entries, last = self._details.entries, len(self._times) - 1
        # The end is checked by any read that comes near it. Frames that are counted from the start are right anyway.
        if self._details.check_end and 0 < last - wanted[-1] <= max(_REORDERED_FRAMES, 0 if entries else wanted[-1]):
            tail = np.arange(wanted[-1] + 1, last + 1)
            wanted, repeats = np.append(wanted, tail), np.append(repeats, np.zeros_like(tail))
        frames = self.by_stamp(wanted, entries.values()) if entries else self.by_count(wanted)
        for frame, count in zip(frames, repeats.tolist(), strict=True):
            if count:
                yield from repeat(self.picture(frame), count)

    def picture(self, frame: av.VideoFrame) -> Picture:
        if (size := (frame.height, frame.width)) != self._size:
            # The container's pixel aspect was written for the first size.
            self._size, self._display = size, self._details.display
            if size != self._details.size:
                self._display = self._display._replace(aspect=ratio(self._decoder.sample_aspect_ratio))
        return picture_of(frame, self._display)

    def by_count(self, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
        frames = enumerate(all_frames(self._video, self._decoder, islice(self._packets, self._details.lead, None)))
        for target in wanted.tolist():
            for number, frame in frames:
                if frame.is_corrupt:
                    raise damaged(self._location, f"frame {number:,} does not decode cleanly", number)
                if number == target:
                    yield frame
                    break
            else:
                raise self._lost(target)
        if self._details.check_end and wanted[-1] == len(self._times) - 1 and next(frames, None):
            raise damaged(self._location, f"it has more frames than the {len(self._times):,} that its headers show")

    def by_stamp(self, wanted: np.ndarray, entries: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes in runs. A run ends where the next wanted frame has an entry that lets some frames be left out."""
        starts = entries[np.searchsorted(entries, wanted, "right") - 1]
        # Ending a run empties the decoder's threads, which costs about a frame each.
        least = self._threads if self._details.format in _SEEK_MARGINS else _REORDERED_FRAMES
        breaks = (np.flatnonzero(starts[1:] > wanted[:-1] + least) + 1).tolist()
        for begin, end in pairwise([0, *breaks, len(wanted)]):
            entry = int(starts[begin])
            if begin:
                self._decoder.flush_buffers()
            if entry:
                packets = self._packets_from(entry, near=entry - (wanted[begin - 1] if begin else 0) < _SEEK_FRAMES)
            else:
                packets = islice(self._packets, self._details.lead, None)
            yield from self._run(packets, entry, wanted[begin:end])

    def _packets_from(self, entry: int, near: bool) -> Iterator[av.Packet]:
        """Tries the cheapest way first. Reading on fails in an open GOP, where the last run took in the entry."""
        time, margin = int(self._times[entry]), _SEEK_MARGINS.get(self._details.format)
        packet = self._advance(time) if near or margin is None else None
        if packet is None and margin is not None:
            with suppress(av.FFmpegError):
                self._video.container.seek(time - int(margin / self._tick), stream=self._video.stream)
                self._packets = self._video.packets()
                packet = self._advance(time)
        if packet is None:
            self.close()
            self._open()
            packet = self._advance(time)
        if packet is None:
            raise self._lost(entry)
        return chain([packet], self._packets)

    def _advance(self, time: int) -> av.Packet | None:
        for packet in self._packets:
            if packet.pts is not None and packet.pts >= time:
                return packet if packet.pts == time else None
        return None

    def _run(self, packets: Iterator[av.Packet], entry: int, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
        times = self._times
        stamps, begin, found = times[wanted].tolist(), int(times[entry]), 0
        last = None
        for frame in self._decode(packets, set(stamps)):
            time = frame.pts
            if time is None or time < begin:  # it leads the entry, and needs frames from before it
                continue
            if frame.is_corrupt or time == last:
                fault = "does not decode cleanly" if frame.is_corrupt else "shares its packet with another"
                raise damaged(self._location, f"frame {(number := int(times.searchsorted(time))):,} {fault}", number)
            last = time
            if found < len(stamps) and time >= stamps[found]:
                if time > stamps[found]:
                    break
                found += 1
                yield frame
        if found < len(stamps):
            raise self._lost(int(wanted[found]))

    def _decode(self, packets: Iterator[av.Packet], pending: set[int]) -> Iterator[av.VideoFrame]:
        """Feeds the decoder up to the last packet with one of these stamps, and then drains it."""
        decoder, skippable, skipping = self._decoder, self._details.skippable, False
        for packet in packets:
            time = packet.pts
            if skippable and skipping == (time in pending):
                skipping = not skipping
                decoder.skip_frame = "NONREF" if skipping else "DEFAULT"
            yield from self._video.decode(decoder, packet)
            pending.discard(time)
            if not pending:
                break
        yield from self._video.decode(decoder, None)

    def _lost(self, frame: int) -> DataError:
        return damaged(self._location, f"frame {frame:,} of {len(self._times):,} is missing or out of order", frame)


class _GpuReader(_Reader):
    def __init__(self, source: Source, details: Details, gpu: int) -> None:
        self._gpu = gpu
        super().__init__(source, details, threads=1)

    def _open_decoder(self) -> nvdec.Decoder:
        return nvdec.Decoder(self._video, self._details.size, self._gpu)

    def close(self) -> None:
        self._decoder.close()
        super().close()

    def picture(self, frame: av.VideoFrame) -> Picture:
        return self._decoder.picture(frame, self._details.display)
