"""What every image format says about a frame, and the steps from its samples to colours."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from collate_core.decoding.pixels import UPRIGHT, Turn

_ORIENTATION_TAG = 0x0112
_TURNS: dict[object, Turn] = {
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


class Header(NamedTuple):
    """One frame, described without decoding it."""

    height: int  # as stored
    width: int
    channels: int  # of its picture, so without alpha
    bands: int  # as stored: with alpha, and 1 for a palette
    dtype: str
    turn: Turn = UPRIGHT
    alpha: bool = False
    doubtful: bool = False  # what is tagged as alpha may be a band of data
    nodata: float | None = None  # the value that GDAL's tag marks as missing


def turn_for(orientation: object) -> Turn:
    """From an EXIF or TIFF orientation. Cameras also write 0, which viewers take as upright."""
    return _TURNS.get(orientation, UPRIGHT)


def exif_turn(exif: bytes | None) -> Turn:
    if not exif:
        return UPRIGHT
    from PIL.Image import Exif

    tags = Exif()
    with suppress(SyntaxError, struct.error):  # editors mangle EXIF, and viewers then show the pixels as stored
        tags.load(exif)
    return turn_for(tags.get(_ORIENTATION_TAG))


def over_black(pixels: np.ndarray) -> np.ndarray:
    """Drop the last channel, which is alpha. Transparent pixels may hold any colour, and none of it may show."""
    colours, alpha = pixels[..., :-1], np.ascontiguousarray(pixels[..., -1])
    top = np.iinfo(pixels.dtype).max
    if alpha.min() == top:
        return colours
    wide = colours.transpose(2, 0, 1).astype(f"u{2 * pixels.itemsize}", order="C")
    return ((wide * alpha + top // 2) // top).astype(pixels.dtype).transpose(1, 2, 0)
