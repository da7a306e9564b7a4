"""Opening a video file: its one stream, that stream's packets and decoder, and FFmpeg's errors in our words."""

import errno
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from collate_core.decoding.matrices import UnknownMatrix
from collate_core.sources.suffixes import format_of
from collate_core.sources.video.bitstream import MPEG2_CODECS, Bitstream, mpeg2_size
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError, UsageError
from collate_core.spec.sequences import Location
from collate_core.system import pulse

# Containers whose header describes every stream, and which index their packets.
INDEXED = ("mov", "matroska", "avi")
# Bare streams, without timestamps.
RAW = ("h264", "hevc", "vvc", "h263", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe", "obu", "av1")
_OTHERS = ("mpegts", "mpeg", "flv", "asf", "ogg", "mxf", "dv", "nut", "rm", "ivf", "yuv4mpegpipe", "gif", "apng")
_AUDIO = ("mp3", "aac", "flac", "wav")  # opened only to say that they hold no video
# None of these formats is a playlist, so a file can lead to no other file and to no URL.
_GUARDS = {"format_whitelist": ",".join(INDEXED + RAW + _OTHERS + _AUDIO), "protocol_whitelist": "file"}
# FFmpeg would decode a few frames of every stream on opening, at up to 50 times the cost of reading the header.
_NO_ANALYSIS = {"codec_whitelist": "none", "probesize": "32", "analyzeduration": "1"}
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
_AMPLE_BYTES = 256 << 20  # more than a real index or packet takes
_BURST_BYTES = 1 << 18
_MACHINE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT)

Logs = list[tuple[int, str, str]]
_logging = threading.RLock()


def damaged(location: Location, cause: str, frame: int | None = None) -> DataError:
    return DataError(f"{location} is damaged: {cause}", SKIP_HINT, frame)


@contextmanager
def blaming(location: Location, problem: str = "is damaged") -> Iterator[None]:
    """Turn the errors that a file's data causes into DataError, and let those of the machine pass."""
    try:
        yield
    except UnknownMatrix as error:
        raise DataError(
            f"{location} is tagged with colour matrix {error} of ITU-T H.273, which is not supported",
            "convert it to BT.709 or BT.2020, or leave it out with --on-error skip",
        ) from None
    except av.FFmpegError as error:
        if error.errno in _MACHINE_ERRORS:
            raise
        if error.errno == errno.EIO:
            # Demuxers also say this of data that ends early. If it was the disk, this raises OSError.
            with open(location.path, "rb") as file:
                while file.read(1 << 20):
                    pulse.beat()
        raise DataError(f"{location} {problem} (FFmpeg: {error.strerror})", SKIP_HINT) from None


@contextmanager
def complaints() -> Iterator[Logs]:
    """The errors that FFmpeg logs on this thread. The level of its log is the whole program's."""
    with _logging:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)  # a copy of the last file would draw the same complaint
        try:
            with av.logging.Capture() as logs:
                yield logs
        finally:
            av.logging.set_level(level)


@contextmanager
def _doubting_sizes(location: Location) -> Iterator[None]:
    """A demuxer also runs out of memory when a file declares an absurd size."""
    try:
        yield
    except av.error.MemoryError:
        np.empty(_AMPLE_BYTES, np.uint8)  # if it was the machine, this raises
        raise damaged(location, "it declares an impossible size") from None


def open_container(location: Location, format: str | None = None) -> InputContainer:
    """`format` spares the guessing, for a file that was opened before."""
    options = _GUARDS | _NO_ANALYSIS if format in (None, *INDEXED) else _GUARDS
    problem = "is not a video in a supported format, or is damaged"
    if not format_of(location.path):
        problem = "has an unknown suffix, so it was tried as video, but " + problem
    with blaming(location, problem), _doubting_sizes(location):
        container = av.open(location.path, "r", format, container_options=options)
    if format is None and (found := _format_of(container)) not in INDEXED:
        container.close()
        return open_container(location, found)
    return container


def _format_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _choose_track(container: InputContainer, location: Location, key: str | None) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & _NOT_FOOTAGE]
    if not streams:
        raise DataError(f"{location} has no video" + (", only cover art" if container.streams.video else ""), SKIP_HINT)
    if key is not None:
        if not key.isdecimal():
            raise UsageError(f"--key {key} is no track of the video {location}", "give its number, counting from 0")
        if int(key) >= len(streams):
            raise DataError(
                f"{location} has {len(streams)} video track{'s' * (len(streams) > 1)}, so none is number {key}",
                "--key counts video tracks from 0",
            )
        streams = [streams[int(key)]]
    streams = [stream for stream in streams if stream.codec_context]
    if not streams:
        raise DataError(f"{location} holds video in a codec that FFmpeg cannot decode", SKIP_HINT)
    # A track of one frame beside a longer one is a cover that was not marked as such.
    stream = max(streams, key=lambda each: (each.frames != 1, Disposition.default in each.disposition, _pixels(each)))
    limits.enforce(str(location), _pixels(stream), limits.FRAME_PIXELS, "pixels a frame", SKIP_HINT, DataError)
    return stream


def _burst(demuxed: Iterator[av.Packet]) -> list[av.Packet]:
    """The next few packets. Between two frames the demuxer falls out of the cache, and is then three times as slow."""
    packets, size = [], 0
    for packet in demuxed:
        if length := packet.size:
            packets.append(packet)
            size += length + _BURST_BYTES // 32
            if size > _BURST_BYTES:
                break
        else:
            pulse.beat()
    return packets


class Video:
    """One video stream of an open file. The file's other streams are passed over unread."""

    def __init__(
        self, location: Location, format: str | None = None, index: int | None = None, key: str | None = None
    ) -> None:
        """`format` and `index` are those of an earlier opening; `key` is the user's choice of track."""
        self.location, self.container = location, open_container(location, format)
        self.format = _format_of(self.container)
        try:
            known = [stream for stream in self.container.streams.video if stream.index == index]
            self.stream = known[0] if known else _choose_track(self.container, location, key)
        except CollateError:
            self.close()
            raise
        for stream in self.container.streams:
            if stream is not self.stream:
                stream.discard = Discard.all
        self.codec = self.stream.codec_context.codec.canonical_name
        self._declared_size = self.stream.codec_context.height, self.stream.codec_context.width

    def close(self) -> None:
        self.container.close()

    def packets(self) -> Iterator[av.Packet]:
        """From the current position on, without empty ones, which would tell a decoder that the stream has ended."""
        guessed = self.format == "avi"  # it stores only the order of its packets
        with _doubting_sizes(self.location):
            demuxed = self.container.demux(self.stream)
            while burst := _burst(demuxed):
                for packet in burst:
                    pulse.beat()
                    if guessed:
                        packet.pts = packet.dts
                    yield packet

    def open_decoder(
        self, threads: int = 1, cautious: bool = True, extra: dict[str, str] | None = None
    ) -> av.VideoCodecContext:
        decoder = self.stream.codec_context
        # FFV1 tells of damage only in the log of the thread that is given the packet.
        decoder.thread_count, decoder.thread_type = threads, "SLICE" if self.codec == "ffv1" else "AUTO"
        decoder.options = {**self.decoder_options(cautious), **(extra or {})}
        decoder.open()
        return decoder

    def decoder_options(self, cautious: bool = True) -> dict[str, str]:
        """Unless `cautious`, an H.264 decoder guesses how far frames are reordered if the stream does not say."""
        # Without `unaligned`, FFmpeg rounds down the crop at the left of a frame, and keeps what should be cut.
        options = {"max_pixels": str(limits.FRAME_PIXELS), "flags": "+unaligned"}
        if cautious and self.codec == "h264":
            options["strict"] = "strict"  # a guess that is too low loses frames
        return options

    def decode(self, decoder: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame]:
        if self.codec != "ffv1":
            return decoder.decode(packet)
        with complaints() as logs:
            frames = decoder.decode(packet)
        if logs:
            raise damaged(self.location, f"a frame does not decode cleanly (FFmpeg: {logs[0][2].strip()})")
        return frames

    def margins(self, frame: av.VideoFrame) -> tuple[int, int, int, int]:
        """What the container cuts from the top, bottom, left and right. Decoders leave that to their caller."""
        crop = self.stream.codec_context.coded_side_data.get("frame_cropping") or bytes(16)
        top, bottom, left, right = struct.unpack_from("<4I", crop)
        height, width = self._declared_size
        if (height - top - bottom, width - left - right) == (frame.height, frame.width):
            return 0, 0, 0, 0  # it repeats the codec's own crop, as of 1088 rows to 1080
        if top + bottom >= frame.height or left + right >= frame.width:
            raise damaged(self.location, "its container crops away the whole picture")
        return top, bottom, left, right

    def aspect(self) -> tuple[int, int]:
        """Of a stored pixel, once a frame is decoded. The container overrules the codec."""
        return ratio(self.stream.sample_aspect_ratio or self.stream.codec_context.sample_aspect_ratio)


def ratio(aspect: Any) -> tuple[int, int]:
    return (aspect.numerator, aspect.denominator) if aspect and aspect.numerator > 0 else (1, 1)


def all_frames(video: Video, decoder: av.VideoCodecContext, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """Every frame of these packets, in display order."""
    size, bitstream = None, Bitstream(video.codec, video.stream.codec_context)
    for packet in packets:
        if video.codec == "h264":
            # Only while it is skipping frames does this decoder accept a packet without one.
            decoder.skip_frame = "DEFAULT" if bitstream.may_have_slice(packet) else "NONREF"
        if video.codec in MPEG2_CODECS and (new_size := mpeg2_size(packet)):
            if size and new_size != size:
                # This decoder would drop the frame that it holds.
                yield from decoder.decode(None)
                decoder.flush_buffers()
            size = new_size
        yield from video.decode(decoder, packet)
    yield from video.decode(decoder, None)
