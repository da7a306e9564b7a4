"""Decodes a TIFF page. tifffile lacks LZW, JPEG and others without imagecodecs, so Pillow stands in."""

import io
from functools import cached_property
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PREDICTOR, TiffPage

from collate_core.sources.images.frames import over_black, turn_for, upright
from collate_core.sources.pixels import Turn
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLOURS: dict[int, int] = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.LZMA)
_STAND_INS = (
    *(COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.JPEG, COMPRESSION.OJPEG),
    *(COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4),
    *_BUILT_IN,
)


def has_alpha(page: TiffPage) -> bool:
    return page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def turn_of(page: TiffPage) -> Turn:
    return turn_for(page.tags.valueof("Orientation"))


def _needs_no_codec(page: TiffPage) -> bool:
    return (
        page.compression in _BUILT_IN
        and page.predictor != PREDICTOR.FLOATINGPOINT
        and page.bitspersample in (1, 8, 16, 32, 64)
        and page.photometric != PHOTOMETRIC.YCBCR
    )


def _pillow_keeps_all_bits(page: TiffPage) -> bool:
    if page.photometric in GREYS and page.samplesperpixel == 1 and page.bitspersample > 8:
        little = page.parent.byteorder == "<"
        usual = page.dtype == np.uint16 or (little and page.dtype in (np.int16, np.int32, np.float32))
        return usual and page.photometric == PHOTOMETRIC.MINISBLACK and page.bitspersample in (12, 16, 32)
    colours = page.samplesperpixel - has_alpha(page)
    return page.dtype in (np.uint8, np.bool_) and colours == _COLOURS.get(page.photometric, 1)


def _is_plain_strips(page: TiffPage) -> bool:
    integers = np.dtype(page.dtype).kind in "iu"
    return (
        page.compression in (COMPRESSION.LZW, COMPRESSION.PACKBITS)
        and (page.predictor == PREDICTOR.NONE or (page.predictor == PREDICTOR.HORIZONTAL and integers))
        and page.bitspersample in (8, 16, 32, 64)
        and not (page.is_tiled or page.shaped[0] > 1 or page.fillorder > 1)
    )


def _colours(page: TiffPage, samples: np.ndarray, indices: bool) -> np.ndarray:
    """From (height, width, samples) as stored."""
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    if page.photometric == PHOTOMETRIC.PALETTE:
        table: Any = page.colormap
        if samples.itemsize == 1 and table.max() > 255:  # it should have 16 bits, but old programs wrote 8
            table = table >> 8
        return samples if indices else table.T.astype(samples.dtype)[samples[..., 0]]
    if samples.dtype.kind == "u":
        top, stored_top = np.iinfo(samples.dtype).max, (1 << page.bitspersample) - 1
        if stored_top != top and not (indices and page.bitspersample > 8):
            samples = np.rint(samples * (top / stored_top)).astype(samples.dtype)
        if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
            inks = 1 if page.photometric == PHOTOMETRIC.MINISWHITE else 4
            samples = np.concatenate([top - samples[..., :inks], samples[..., inks:]], -1)
    if has_alpha(page):
        samples = samples[..., :-1] if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA else over_black(samples)
    # What black ink leaves of the light dims the other three, just as alpha does.
    return over_black(samples[..., :4]) if page.photometric == PHOTOMETRIC.SEPARATED else samples


class PageDecoder:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def pixels(self, page: TiffPage, indices: bool) -> np.ndarray:
        if not _needs_no_codec(page):
            if page.compression in _STAND_INS and _pillow_keeps_all_bits(page):
                return self._from_pillow(page, indices)
            if _is_plain_strips(page):
                return _colours(page, self._from_strips(page), indices)
            if not find_spec("imagecodecs"):
                compression = getattr(page.compression, "name", page.compression)
                raise CollateError(
                    f"reading {shown(self._file.name)} ({compression}, {page.dtype}) needs imagecodecs",
                    "install it: pip install imagecodecs",
                )
        # Planes, depth, height, width, and samples in a pixel; the first or the last is 1.
        values = page.asarray(squeeze=False, maxworkers=1)
        return _colours(page, values[:, 0, ..., 0].transpose(1, 2, 0) if len(values) > 1 else values[0, 0], indices)

    @cached_property
    def _image(self) -> Any:
        from PIL.TiffImagePlugin import TiffImageFile

        self._file.seek(0)
        return TiffImageFile(self._file)

    def _from_pillow(self, page: TiffPage, indices: bool) -> np.ndarray:
        from collate_core.sources.images.formats import pillow

        self._image.seek(page.index)
        if page.bitspersample > 8 or page.photometric == PHOTOMETRIC.PALETTE:
            pixels = _colours(page, pillow.samples(self._image).astype(page.dtype or np.uint8), indices)
        else:
            pixels = pillow.colours(self._image, page.photometric in GREYS)
        # Pillow has turned it upright, which is the caller's to do.
        rows, columns, transpose = turn_of(page)
        return upright(pixels, (columns, rows, True) if transpose else (rows, columns, False))

    def _from_strips(self, page: TiffPage) -> np.ndarray:
        """Pillow would cut 16-bit colour to 8 bits, so it is shown the same strips as a wider picture of grey bytes."""
        from PIL import TiffImagePlugin as plugin

        stored = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        tags = plugin.ImageFileDirectory_v2()
        tags[plugin.IMAGEWIDTH] = page.imagewidth * page.samplesperpixel * stored.itemsize
        tags[plugin.IMAGELENGTH], tags[plugin.ROWSPERSTRIP] = page.imagelength, page.rowsperstrip
        tags[plugin.BITSPERSAMPLE], tags[plugin.PHOTOMETRIC_INTERPRETATION] = 8, int(PHOTOMETRIC.MINISBLACK)
        tags[plugin.COMPRESSION], tags[plugin.STRIPBYTECOUNTS] = int(page.compression), page.databytecounts
        tags[plugin.STRIPOFFSETS] = tuple(accumulate(page.databytecounts[:-1], initial=0))  # from the end of the tags
        copy = io.BytesIO()
        tags.save(copy)
        for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
            self._file.seek(offset)
            copy.write(self._file.read(count))
        copy.seek(0)
        values = np.asarray(plugin.TiffImageFile(copy)).view(stored).astype(stored.name).reshape(page.shaped[2:])
        return values.cumsum(1, values.dtype) if page.predictor == PREDICTOR.HORIZONTAL else values
