"""Colour matrices, by ITU-T H.273 code. The two that are not linear cannot be left to a transform."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from collate_core.spec import tonemap
from collate_core.spec.pictures import Form, Framing, Picture
from collate_core.spec.transform import LUMA_SHARES, YCGCO, transform_for

BT601, _CONSTANT_LUMINANCE, _FROM_PRIMARIES, _ICTCP = 6, 10, 12, 14
NONLINEAR = (_CONSTANT_LUMINANCE, _ICTCP)
_UNTAGGED = (0, 2, 3)  # 0 means RGB, which YUV planes are not
_BY_PRIMARIES = {1: 1, 4: 4, 6: 7, 7: 7, 9: 9}  # the matrix that was derived from each set
# From ITU-R BT.2100.
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_PQ_TO_ICTCP = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_HLG_TO_ICTCP = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096


class UnknownMatrix(Exception):
    pass


def resolved(matrix: int, primaries: int) -> int:
    if matrix in _UNTAGGED:
        return BT601
    if matrix == _FROM_PRIMARIES and primaries in _BY_PRIMARIES:
        return _BY_PRIMARIES[primaries]
    if matrix not in (*LUMA_SHARES, YCGCO, *NONLINEAR):
        raise UnknownMatrix(matrix)
    return matrix


def to_rgb(picture: Picture) -> Picture:
    """Planar RGB of the same depth, for a matrix in NONLINEAR."""
    form = picture.form
    top, unit = (1 << form.depth) - 1, 1 << (form.depth - 8)
    luma, blue, red = _full_size(picture)
    luma = luma / top if form.full_range else (luma / unit - 16) / 219
    blue, red = ((chroma - 128 * unit) / (top if form.full_range else 224 * unit) for chroma in (blue, red))
    if form.matrix == _CONSTANT_LUMINANCE:
        rgb = _from_constant_luminance(luma, blue, red)
    else:
        rgb = _from_ictcp(np.stack([luma, blue, red], -1), form.transfer == "hlg")
    planes = tuple(np.rint(plane.clip(0, 1) * top).astype(picture.planes[0].dtype) for plane in rgb)
    return Picture(_rgb_form(form), planes)


@lru_cache(maxsize=16)
def _rgb_form(form: Form) -> Form:
    return replace(
        form, model="rgb", components=(1, 1, 1), padding_bits=0, subsampling=(1, 1), full_range=True, matrix=BT601
    )


@lru_cache(maxsize=16)
def _as_stored(form: Form) -> Form:
    return replace(form, flip_rows=False, flip_columns=False, transpose=False, transfer="sdr", margins=(0, 0, 0, 0))


def _full_size(picture: Picture) -> list[np.ndarray]:
    """Each component on the luma grid."""
    form, components = picture.form, []
    taps = transform_for(_as_stored(form), Framing(3, 16)).planes
    for plane, count, sides in zip(picture.planes, form.components, taps, strict=True):
        for offset in range(count):
            values = plane[:, offset::count] >> form.padding_bits
            for first, weights in sides:
                values = sum(values[first + tap].T * weights[:, tap] for tap in range(weights.shape[1]))
            components.append(values)
    return components


def _from_constant_luminance(luma: np.ndarray, blue: np.ndarray, red: np.ndarray) -> list[np.ndarray]:
    """ITU-R BT.2020, table 4: green comes from luminance in linear light."""
    blue = luma + blue * np.where(blue <= 0, 1.9404, 1.5816)
    red = luma + red * np.where(red <= 0, 1.7184, 0.9936)
    signal = np.stack([luma, red, blue]).clip(0, 1)
    light = np.where(signal < 0.08145, signal / 4.5, ((signal + 0.0993) / 1.0993) ** (1 / 0.45))
    shares = LUMA_SHARES[9]
    green = ((light[0] - shares[0] * light[1] - shares[1] * light[2]) / (1 - sum(shares))).clip(0, 1)
    return [red, np.where(green < 0.0181, 4.5 * green, 1.0993 * green**0.45 - 0.0993), blue]


def _from_ictcp(ictcp: np.ndarray, hlg: bool) -> list[np.ndarray]:
    to_light, to_signal = (tonemap.hlg_light, tonemap.hlg_signal) if hlg else (tonemap.pq_light, tonemap.pq_signal)
    cones = to_light((ictcp @ np.linalg.inv(_HLG_TO_ICTCP if hlg else _PQ_TO_ICTCP).T).clip(0, 1))
    rgb = to_signal((cones @ np.linalg.inv(_RGB_TO_LMS).T).clip(0))
    return [np.ascontiguousarray(rgb[..., channel]) for channel in range(3)]
