"""Pictures made from plain arrays of samples."""

from functools import lru_cache
from typing import Literal

import numpy as np

from collate_core.spec.pictures import Form, Picture

Turn = tuple[bool, bool, bool]  # a Form's flip_rows, flip_columns and transpose
UPRIGHT: Turn = (False, False, False)
PICTURE_DEPTHS = {"uint8": 8, "uint16": 16}
_MODELS: dict[int, Literal["gray", "rgb", "bands"]] = {1: "gray", 3: "rgb"}


@lru_cache(maxsize=1024)
def _form(shape: tuple[int, int, int], depth: int, packed: bool, turn: Turn) -> Form:
    height, width, channels = shape
    model, components = _MODELS.get(channels, "bands"), (channels,) if packed else (1,) * channels
    return Form(height, width, model, components, depth, flip_rows=turn[0], flip_columns=turn[1], transpose=turn[2])


def picture_from(pixels: np.ndarray, turn: Turn = UPRIGHT) -> Picture:
    """For native uint8 or uint16 of (height, width, channels). Packed and planar pixels are not copied."""
    height, _, channels = pixels.shape
    size = pixels.itemsize
    packed = channels > 1 and pixels.strides[0] > 0 and pixels.strides[1:] == (channels * size, size)
    planes = (pixels.reshape(height, -1),) if packed else tuple(pixels.transpose(2, 0, 1))
    if planes[0].strides[1] != size or planes[0].strides[0] <= 0:
        planes = tuple(plane.copy() for plane in planes)
    return Picture(_form(pixels.shape, 8 * size, packed, turn), planes)


def upright(pixels: np.ndarray, turn: Turn) -> np.ndarray:
    pixels = pixels[:: -1 if turn[0] else 1, :: -1 if turn[1] else 1]
    return pixels.swapaxes(0, 1) if turn[2] else pixels


def stored_values(picture: Picture) -> np.ndarray:
    """Upright (channels, height, width), of a picture whose planes have one size."""
    form, (rows, columns) = picture.form, picture.form.shown
    pixels = np.dstack([plane.reshape(form.height, form.width, -1) for plane in picture.planes])
    shown = pixels[rows.start : rows.stop, columns.start : columns.stop]
    return upright(shown, (form.flip_rows, form.flip_columns, form.transpose)).transpose(2, 0, 1)
