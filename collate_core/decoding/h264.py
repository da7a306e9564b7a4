"""The video store's codec. H.264 decodes to the same bits on every machine."""

import ctypes
import weakref
from fractions import Fraction
from functools import cache

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from collate_core.spec.errors import CollateError

# No B-frames, so that a packet is a frame; no CABAC or deblocking, which would double the time to decode.
_SETTINGS = {"preset": "superfast", "tune": "fastdecode,psnr", "forced-idr": "1"}
# Chroma is kept finer than is usual, since in RGB each of its samples counts for four pixels.
_PARAMETERS = "chroma-qp-offset=-2:partitions=i8x8:keyint=infinite:scenecut=0:bframes=0:cpu-independent=1"
_BT601 = 6  # by ITU-T H.273
_CRC_32_IEEE_LE = 4  # an AVCRCId: zlib's polynomial


def require_encoder() -> None:
    if "libx264" not in av.codecs_available:
        raise CollateError(
            "--store video needs the encoder libx264, and the FFmpeg of this PyAV was built without it",
            "install PyAV's own wheel with `pip install --force-reinstall --only-binary av av`, or use --store frames",
        )


class Encoder:
    """Gives one packet for each frame, in order, though some come only with `finish`."""

    def __init__(self, channels: int, height: int, width: int, quality: int) -> None:
        self._format, self._count = "gray" if channels == 1 else "yuv420p", 0
        context = self._context = av.CodecContext.create("libx264", "w")
        context.height, context.width, context.pix_fmt = height, width, self._format
        context.color_range, context.colorspace = ColorRange.JPEG, _BT601
        # The rate tells x264 how long a frame's flaws are seen. Its bytes depend on the number of threads.
        context.time_base, context.framerate, context.thread_count = Fraction(1, 30), Fraction(30), 1
        context.options = {**_SETTINGS, "crf": str(quality), "x264-params": _PARAMETERS}

    def encode(self, planes: np.ndarray, keyframe: bool) -> list[av.Packet]:
        """`planes` has the rows of luma and then, unless it is grey, both planes of chroma."""
        frame = av.VideoFrame.from_numpy_buffer(planes, self._format)
        frame.pts, frame.pict_type = self._count, PictureType.I if keyframe else PictureType.NONE
        self._count += 1
        return self._context.encode(frame)

    def finish(self) -> list[av.Packet]:
        return self._context.encode(None)


@cache
def _ffmpeg() -> ctypes.CDLL:
    """The FFmpeg that PyAV has loaded: a name is also looked up in the libraries that a module links to."""
    library, pointer = ctypes.CDLL(av.codec.context.__file__), ctypes.c_void_p
    makers = "avcodec_find_decoder_by_name", "avcodec_alloc_context3", "av_packet_alloc", "av_frame_alloc"
    for name in (*makers, "av_crc_get_table"):
        getattr(library, name).restype = pointer
    library.avcodec_alloc_context3.argtypes, library.avcodec_open2.argtypes = [pointer], [pointer] * 3
    return library


class Decoder:
    """One of FFmpeg's decoders, for a kernel to call: PyAV would take Python's lock several times for each frame."""

    def __init__(self) -> None:
        ffmpeg = _ffmpeg()
        if not (codec := ffmpeg.avcodec_find_decoder_by_name(b"h264")):
            raise CollateError("the FFmpeg of this PyAV cannot decode H.264", "install PyAV's own wheel")
        owned = ffmpeg.avcodec_alloc_context3(codec), ffmpeg.av_packet_alloc(), ffmpeg.av_frame_alloc()
        weakref.finalize(self, _free, *owned).atexit = False
        if not all(owned) or ffmpeg.avcodec_open2(owned[0], codec, None):
            raise MemoryError
        calls = ffmpeg.avcodec_send_packet, ffmpeg.avcodec_receive_frame, ffmpeg.av_crc
        functions = [ctypes.cast(call, ctypes.c_void_p).value or 0 for call in calls]
        # In the order of CONTEXT and the names after it, in `engines/kernels/tables`.
        self._table = np.array([*owned, *functions, ffmpeg.av_crc_get_table(_CRC_32_IEEE_LE)], np.int64)
        self.address = self._table.ctypes.data


def _free(*owned: int) -> None:
    for name, address in zip(("avcodec_free_context", "av_packet_free", "av_frame_free"), owned, strict=True):
        getattr(_ffmpeg(), name)(ctypes.byref(ctypes.c_void_p(address)))
