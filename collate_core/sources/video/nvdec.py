"""Decoding on an NVIDIA GPU, with frames that stay there.

Only codecs whose standards fix every bit are decoded here, so the pictures are those that the CPU would give.
"""

import ctypes
import threading
from functools import cache
from typing import Any, NamedTuple

import av
from av.codec.hwaccel import HWAccel
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from collate_core.decoding import matrices
from collate_core.decoding.frames import Display, form_of
from collate_core.sources.video.container import Video
from collate_core.sources.video.details import Details
from collate_core.spec.pictures import DevicePlane, Picture

_EIGHT_BITS, _TEN_BITS = ("yuv420p", "yuvj420p"), ("yuv420p10le",)
_CODECS = dict.fromkeys(("h264", "vp8"), _EIGHT_BITS) | dict.fromkeys(("av1", "hevc", "vp9"), _EIGHT_BITS + _TEN_BITS)
_PIXEL_FORMATS = ("nv12", "p010le")
# Handing a frame to the GPU costs a core about as much as decoding one of this size, 640 x 320.
_LEAST_PIXELS = 204_800
_TAGS = ("colorspace", "color_range", "color_trc", "color_primaries")
_MOST_IDLE = 8
_SPARE_SURFACES = 4  # for a later stream with more reference frames than the one that a decoder was made for
_PADDING = bytes(64)  # FFmpeg's parsers read this far past the end


class Unsuited(Exception):
    """The GPU cannot give this stream's pictures; the CPU should."""


class _Kind(NamedTuple):
    """Streams of one kind can take turns in one decoder."""

    gpu: int
    codec: str
    size: tuple[int, int]
    header: Any


# The driver takes some 70 ms to make a decoder, and makes one at a time for the whole machine: as long as all of an
# H100's engines take for 350 frames of 1080p. So decoders outlive their streams.
_idle: list[tuple[_Kind, av.VideoCodecContext]] = []
_idle_lock = threading.Lock()


def suits(details: Details) -> bool:
    height, width = details.size
    # PyAV leaves out the last row and column of chroma from a frame of odd size.
    fits = height * width >= _LEAST_PIXELS and height % 2 == width % 2 == 0
    return fits and details.pixels in _CODECS.get(details.codec, ()) and _is_installed()


@cache
def _is_installed() -> bool:
    """A container gets this part of the driver only if it asks for the `video` capability."""
    try:
        return bool(ctypes.CDLL("libnvcuvid.so.1"))
    except OSError:
        return False


class Decoder:
    """Stands in for the stream's own decoder."""

    def __init__(self, video: Video, size: tuple[int, int], gpu: int) -> None:
        described = video.stream.codec_context
        extradata, tags = described.extradata or b"", {name: getattr(described, name) for name in _TAGS}
        # An H.264 decoder survives a change of header, and reads the colour tags from it again for each frame.
        header = extradata[:1] if video.codec == "h264" else (extradata, tags)
        self._kind, self._sound = _Kind(gpu, video.codec, size, header), True
        idle = _take_idle(self._kind)
        self._context = idle or _new_context(video, gpu)
        self._new_header = extradata if idle and video.codec in ("h264", "hevc") else b""
        if not idle or video.codec == "h264":
            for name, value in (tags | {"reorder_depth": described.reorder_depth}).items():
                setattr(self._context, name, value)
        self.skip_frame = "DEFAULT"

    @property
    def skip_frame(self) -> Any:
        return self._context.skip_frame

    @skip_frame.setter
    def skip_frame(self, frames: Any) -> None:
        self._context.skip_frame = frames

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if self._new_header and packet is not None:
            if not packet.has_sidedata("new_extradata"):
                packet.set_sidedata(_header_change(self._new_header))
            self._new_header = b""
        try:
            return self._context.decode(packet)
        except av.FFmpegError:
            self._sound = False
            raise

    def flush_buffers(self) -> None:
        self._context.flush_buffers()

    def picture(self, frame: av.VideoFrame, display: Display) -> Picture:
        pixels = frame.sw_format.name if frame.sw_format else ""
        # FFmpeg cannot crop the top or the left of a frame on the device, which shows as another size.
        if pixels not in _PIXEL_FORMATS or (frame.height, frame.width) != self._kind.size:
            raise Unsuited
        form = form_of(frame, pixels, display)
        if form.matrix in matrices.NONLINEAR:
            raise Unsuited
        return Picture(form, tuple([DevicePlane(plane.buffer_ptr, plane.line_size, frame) for plane in frame.planes]))

    def close(self) -> None:
        if self._sound:
            self._sound = False
            self._context.flush_buffers()
            with _idle_lock:
                _idle.append((self._kind, self._context))
                oldest = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
            del oldest  # outside the lock, since freeing one is slow too


def _take_idle(kind: _Kind) -> av.VideoCodecContext | None:
    with _idle_lock:
        return next((_idle.pop(place)[1] for place in reversed(range(len(_idle))) if _idle[place][0] == kind), None)


def _new_context(video: Video, gpu: int) -> av.VideoCodecContext:
    try:
        context: Any = av.CodecContext.create(video.codec, "r", _accelerator(gpu))
    except (av.FFmpegError, ValueError):  # no driver, or an FFmpeg that was built without it
        raise Unsuited from None
    context.extradata, context.thread_count = video.stream.codec_context.extradata, 1
    context.options = video.decoder_options() | {"extra_hw_frames": str(_SPARE_SURFACES)}
    return context


def _accelerator(gpu: int) -> HWAccel | None:
    # FFmpeg is to share the thread's context, which is the engine's.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", str(gpu), allow_software_fallback=False, options=options, is_hw_owned=True)


def _header_change(extradata: bytes) -> PacketSideData:
    padded = extradata + _PADDING
    change: Any = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(padded))  # type: ignore[call-arg]
    change.update(padded)
    return change
