"""WebP, BMP, and the rarer kinds of PNG and JPEG."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from collate_core.sources.images import files
from collate_core.sources.images.frames import Header, exif_turn, over_black

# Named outright: `Image.open` would try every format, and has a lower pixel limit than ours.
_PLUGINS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"BM": BmpImagePlugin.BmpImageFile,
    b"GI": GifImagePlugin.GifImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
}
_GREYS = ("1", "L", "LA", "I;16")


def samples(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _colours(image: Image.Image, grey: bool) -> np.ndarray:
    """For an image of at most 8 bits a sample."""
    if image.has_transparency_data:
        return over_black(samples(image.convert("RGBA")))[..., : 1 if grey else 3]
    mode = "L" if grey else "RGB"
    return samples(image if image.mode == mode else image.convert(mode))


class PillowImage(files.Image):
    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        plugin = _PLUGINS.get(file.read(2))
        if plugin is None:
            raise ValueError("it starts like none of them")
        file.seek(0)
        self._image = image = plugin(file)
        # An animated PNG may begin with a poster, which is no part of the animation.
        self._first = int(image.info.get("default_image", False))
        self._frames = getattr(image, "n_frames", 1) - self._first
        still = self._frames == 1
        grey = image.mode in _GREYS or (image.mode == "P" and still and self._has_grey_palette())
        # Each frame of an animated GIF may have a palette of its own, and so its indices mean nothing.
        self._as_stored = image.mode != "1" and (still or image.format != "GIF")
        channels = 1 if grey else 3
        self._header = Header(
            image.height,
            image.width,
            channels,
            len(image.getbands()) if self._as_stored else channels,
            "uint16" if image.mode == "I;16" else "uint8",
            exif_turn(image.info.get("exif")),
            image.has_transparency_data,
        )

    def _has_grey_palette(self) -> bool:
        palette = self._image.palette
        if palette is None:
            raise ValueError("it has no palette")
        mode, data = palette.getdata()
        entries = np.frombuffer(bytes(data), np.uint8).reshape(-1, len(mode))[:, :3]
        return bool((entries == entries[:, :1]).all())

    def pixels(self, frame: int, stored: bool) -> np.ndarray:
        image, header = self._image, self._header
        if self._frames + self._first > 1:
            image.seek(self._first + frame)
        if (stored and self._as_stored) or header.dtype == "uint16":
            return samples(image)
        return _colours(image, header.channels == 1)


open_image = PillowImage
