"""Opens an image with its format's module, chosen by the first bytes: files are often misnamed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from io import BufferedReader
from itertools import repeat
from typing import Any

import numpy as np

from collate_core.sources.images.frames import Header
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

KIND = "a PNG, JPEG, WebP, BMP or TIFF image"
_MODULES = {b"\xff\xd8": "jpeg", b"\x89P": "png", b"II": "tiff", b"MM": "tiff"}


class Image(ABC):
    """What the `open_image(file)` of each format gives. Any exception means that the file is bad."""

    _header: Header  # where all frames have the same one
    _frames = 1

    def headers(self) -> Iterable[Header]:
        """One for each frame."""
        return repeat(self._header, self._frames)

    def header(self, frame: int) -> Header:
        return self._header

    @abstractmethod
    def pixels(self, frame: int, stored: bool) -> np.ndarray:
        """(height, width, channels), not yet turned. If `stored`, its bands as the file holds them."""


@cache
def _opener(module: str) -> Callable[..., Image]:
    return import_module(f"{__package__}.formats.{module}").open_image


def open_image(file: BufferedReader, details: dict[str, Any] | None = None) -> Image:
    """`details` are those that probing took from a TIFF of several frames. No other format has any."""
    if details:
        return _opener("tiff")(file, details)
    return _opener(_MODULES.get(file.peek(2)[:2], "pillow"))(file)


def checked(header: Header, path: str) -> Header:
    if not header.height or not header.width:
        raise ValueError(f"its size is {header.height}x{header.width}")
    if (pixels := header.height * header.width) > limits.FRAME_PIXELS:
        limits.enforce(shown(path), pixels, limits.FRAME_PIXELS, "pixels a frame", "cut it into tiles", DataError)
    return header
