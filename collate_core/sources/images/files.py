"""Opens an image with its format's module, chosen by the first bytes: files are often misnamed."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from io import BufferedReader
from typing import BinaryIO, Protocol

import numpy as np

from collate_core.sources.images.frames import Header
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

KIND = "a PNG, JPEG, WebP, BMP or TIFF image"
_MODULES = {b"\xff\xd8": "jpeg", b"\x89P": "png", b"II": "tiff", b"MM": "tiff"}


class Image(Protocol):
    """What the `open_image(file)` of each format gives. Any exception means that the file is bad."""

    def __len__(self) -> int: ...

    def header(self, frame: int) -> Header: ...

    def pixels(self, frame: int, indices: bool) -> np.ndarray:
        """(height, width, channels), not yet turned. With `indices`, a palette is not looked up."""


@cache
def _opener(module: str) -> Callable[[BinaryIO], Image]:
    return import_module(f"{__package__}.formats.{module}").open_image


def open_image(file: BufferedReader) -> Image:
    return _opener(_MODULES.get(file.peek(2)[:2], "pillow"))(file)


def checked_header(image: Image, frame: int, path: str) -> Header:
    header = image.header(frame)
    if not header.height or not header.width:
        raise ValueError(f"its size is {header.height}x{header.width}")
    if (pixels := header.height * header.width) > limits.FRAME_PIXELS:
        limits.enforce(shown(path), pixels, limits.FRAME_PIXELS, "pixels a frame", "cut it into tiles", DataError)
    return header
