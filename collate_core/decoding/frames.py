"""A decoded frame as a picture: views of its planes, and what they mean."""

import threading
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, Interpolation, VideoReformatter

from collate_core.decoding import matrices
from collate_core.spec.pictures import Form, Picture, sample_dtype

_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_TRANSFERS: dict[int, Literal["pq", "hlg"]] = {ColorTrc.SMPTE2084: "pq", ColorTrc.ARIB_STD_B67: "hlg"}
_SUBSAMPLINGS = {(1, 1): "444", (1, 2): "422", (2, 2): "420", (2, 1): "440", (1, 4): "411", (4, 4): "410"}
_COSITED = {1: (False, True), 3: (True, True), 4: (True, False), 5: (False, True)}  # by FFmpeg's chroma location
_INTERLEAVED = {"rgb24": (3,), "rgb48le": (3,), "nv12": (1, 2), "p010le": (1, 2), "p016le": (1, 2)}


class _Converters(threading.local):
    def __init__(self) -> None:
        self.own = VideoReformatter()


_converters = _Converters()


class Display(NamedTuple):
    """The fields of a Form that are slow to find, and so are taken from a stream's first frame."""

    turn: tuple[bool, bool, bool] = (False, False, False)  # flip_rows, flip_columns, transpose
    aspect: tuple[int, int] = (1, 1)
    cosited: tuple[bool, bool] = (False, False)
    margins: tuple[int, int, int, int] = (0, 0, 0, 0)


class _Planes(NamedTuple):
    form: Form
    convert: str | None  # the pixel format to convert to, if the planes cannot be used as they are
    planes: tuple[tuple[int, tuple[int, int]], ...]  # each one's number in the frame, and its shape
    dtype: np.dtype


def packet_of(data: bytes) -> av.Packet:
    """A copy with the padding that decoders read into."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet


def display_of(frame: av.VideoFrame, aspect: tuple[int, int], margins: tuple[int, int, int, int]) -> Display:
    cosited = _subsampling(frame.format) != (1, 1) and _COSITED.get(frame.chroma_location)
    return Display(_turn(frame), aspect, cosited or (False, False), margins)


def picture_of(frame: av.VideoFrame, display: Display) -> Picture:
    """Common pixel formats are not copied. Equal frames share one Form. Raises matrices.UnknownMatrix."""
    form, convert, shapes, dtype = _planes_of(frame, frame.format.name, display)
    planes = (_converted(frame, convert) if convert else frame).planes
    picture = Picture(form, tuple([_view(planes[number], shape, dtype) for number, shape in shapes]))
    return matrices.to_rgb(picture) if form.matrix in matrices.NONLINEAR else picture


def form_of(frame: av.VideoFrame, pixel_format: str, display: Display) -> Form:
    """For a frame on a GPU, whose own format says only that."""
    return _planes_of(frame, pixel_format, display).form


def _planes_of(frame: av.VideoFrame, pixel_format: str, display: Display) -> _Planes:
    tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    return _planes(pixel_format, frame.height, frame.width, *tags, display)


def _view(plane: av.video.plane.VideoPlane, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    pitch = plane.line_size
    view = np.ndarray(shape, dtype, plane, 0, (abs(pitch), dtype.itemsize))  # type: ignore[arg-type]
    return view if pitch > 0 else view[::-1].copy()  # uncompressed AVI is stored bottom row first


def _converted(frame: av.VideoFrame, format: str) -> av.VideoFrame:
    # Only the arrangement changes, so the matrix is beside the point; but swscale refuses one that it does not know.
    # Never `frame.reformat`: it shares a converter with the host program, whose threads a forked worker lacks.
    return _converters.own.reformat(
        frame, None, None, format, Colorspace.DEFAULT, Colorspace.DEFAULT, _ACCURATE, threads=1
    )


def _subsampling(format: av.VideoFormat) -> tuple[int, int]:
    return 64 // format.chroma_height(64), 64 // format.chroma_width(64)


@lru_cache(maxsize=256)
def _planes(
    name: str, height: int, width: int, matrix: int, levels: int, transfer: int, primaries: int, display: Display
) -> _Planes:
    format = av.VideoFormat(name)
    depth = min(16, max(8, *(component.bits for component in format.components)))
    suffix = f"{depth}le" if depth > 8 else ""
    down, across = _subsampling(format)
    model: Literal["rgb", "gray", "yuv"]
    if format.is_rgb or format.has_palette or name.startswith("xyz"):
        model, numbers, target, full_range = "rgb", [2, 0, 1], f"gbrp{suffix}", True
        as_is = name in (target, f"gbrap{suffix}")
        if depth == 8 and not as_is:
            target = "rgb24"  # on the way to planes, swscale would widen 5 bits of white to 248
    elif len(format.components) < 3:
        model, numbers, target, full_range = "gray", [0], f"gray{suffix}", levels != ColorRange.MPEG
        as_is = name == target
    else:
        ending = f"{_SUBSAMPLINGS[down, across]}p{suffix}"
        model, numbers, target = "yuv", [0, 1, 2], f"yuv{ending}"
        full_range = levels == ColorRange.JPEG or name.startswith("yuvj")
        as_is = name in (target, f"yuvj{ending}", f"yuva{ending}")
    if as_is or name in _INTERLEAVED:
        target = name
    components = _INTERLEAVED.get(target, (1,) * len(numbers))
    if target in _INTERLEAVED:
        numbers = list(range(len(components)))
    form = Form(
        height,
        width,
        model,
        components,
        depth,
        padding_bits=6 if name == "p010le" else 0,
        subsampling=(down, across),
        cosited=display.cosited,
        full_range=full_range,
        matrix=matrices.resolved(matrix, primaries) if model == "yuv" else matrices.BT601,
        transfer=_TRANSFERS.get(transfer, "sdr"),
        primaries=primaries,
        flip_rows=display.turn[0],
        flip_columns=display.turn[1],
        transpose=display.turn[2],
        aspect=Fraction(*display.aspect),
        margins=display.margins,
    )
    shapes = [(height, width * components[0])]
    shapes += [(-(-height // down), -(-width // across) * count) for count in components[1:]]
    dtype = np.dtype(sample_dtype(depth))
    return _Planes(form, None if target == name else target, tuple(zip(numbers, shapes, strict=True)), dtype)


def _turn(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return False, False, False
    # The stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    return (c < 0, b < 0, True) if abs(b) > abs(a) else (d < 0, a < 0, False)
