"""Decodes a TIFF page. tifffile lacks LZW, JPEG and others without imagecodecs, so Pillow stands in."""

import io
from functools import cache
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PREDICTOR, TIFF, TiffPage

from collate_core.sources.images.frames import over_black
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown

GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLOURS: dict[int, int] = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.LZMA)
_LOSSLESS = (COMPRESSION.LZW, COMPRESSION.PACKBITS)
_FAXES = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_STAND_INS = (*_BUILT_IN, *_LOSSLESS, *_FAXES, COMPRESSION.JPEG)
_DECODING_TAGS = (
    *("ImageWidth", "ImageLength", "RowsPerStrip", "TileWidth", "TileLength", "PlanarConfiguration"),
    *("BitsPerSample", "SamplesPerPixel", "SampleFormat", "FillOrder", "YCbCrSubSampling"),
    *("Compression", "Predictor", "T4Options", "T6Options", "JPEGTables"),
)


def has_alpha(page: TiffPage) -> bool:
    return page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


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
        page.compression in _LOSSLESS
        and (page.predictor == PREDICTOR.NONE or (page.predictor == PREDICTOR.HORIZONTAL and integers))
        and page.bitspersample in (8, 16, 32, 64)
        and not (page.is_tiled or page.shaped[0] > 1 or page.fillorder > 1)
    )


def finished(page: TiffPage, samples: np.ndarray, stored: bool) -> np.ndarray:
    """From (height, width, samples) as the file holds them. Levels of under 8 bits are always widened."""
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    if stored and (page.bitspersample >= 8 or page.photometric == PHOTOMETRIC.PALETTE):
        return samples
    if page.photometric == PHOTOMETRIC.PALETTE:
        table: Any = page.colormap
        if samples.itemsize == 1 and table.max() > 255:  # it should have 16 bits, but old programs wrote 8
            table = table >> 8
        return table.T.astype(samples.dtype)[samples[..., 0]]
    top, stored_top = (1 << 8 * samples.itemsize) - 1, (1 << page.bitspersample) - 1
    if stored_top != top:
        samples = np.rint(samples * (top / stored_top)).astype(samples.dtype)
    if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
        inks = 1 if page.photometric == PHOTOMETRIC.MINISWHITE else 4
        samples = np.concatenate([top - samples[..., :inks], samples[..., inks:]], -1)
    if stored:
        return samples
    if has_alpha(page):
        samples = samples[..., :-1] if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA else over_black(samples)
    # What black ink leaves of the light dims the other three, just as alpha does.
    return over_black(samples[..., :4]) if page.photometric == PHOTOMETRIC.SEPARATED else samples


def samples_of(page: TiffPage, file: BinaryIO) -> np.ndarray:
    """(height, width, samples) as the file holds them, except that YCbCr becomes RGB."""
    if not _needs_no_codec(page) and not (
        page.compression in _LOSSLESS and page.photometric != PHOTOMETRIC.YCBCR and _has_codecs()
    ):
        if page.compression in _STAND_INS and _pillow_keeps_all_bits(page):
            return _from_pillow(page, file)
        if _is_plain_strips(page):
            return _from_strips(page, file)
        if not _has_codecs():
            compression = getattr(page.compression, "name", page.compression)
            raise CollateError(
                f"reading {shown(file.name)} ({compression}, {page.dtype}) needs imagecodecs",
                "install it: pip install imagecodecs",
            )
    return interleaved(page.asarray(squeeze=False, maxworkers=1))


def interleaved(values: np.ndarray) -> np.ndarray:
    """From planes, depth, height, width, and samples in a pixel; the first or the last is 1."""
    return values[:, 0, ..., 0].transpose(1, 2, 0) if len(values) > 1 else values[0, 0]


@cache
def _has_codecs() -> bool:
    return bool(find_spec("imagecodecs"))


def _shown_to_pillow(page: TiffPage, file: BinaryIO, tags: dict[str, Any]) -> np.ndarray:
    """Pillow and libtiff reach a page by way of all the others, so they are given a copy of this one alone."""
    from PIL import TiffImagePlugin as plugin

    directory = plugin.ImageFileDirectory_v2(prefix=b"II" if page.parent.byteorder == "<" else b"MM")
    tags = tags | {
        # libtiff takes these for tiles too. Pillow counts the offsets from the end of the tags.
        "StripOffsets": tuple(accumulate(page.databytecounts[:-1], initial=0)),
        "StripByteCounts": page.databytecounts,
    }
    directory.update({TIFF.TAGS[name]: value for name, value in tags.items()})
    copy = io.BytesIO()
    directory.save(copy)
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        copy.write(file.read(count))
    copy.seek(0)
    image = plugin.TiffImageFile(copy)
    return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "YCbCr" else image))


def _from_pillow(page: TiffPage, file: BinaryIO) -> np.ndarray:
    tags = {name: page.tags[name].value for name in _DECODING_TAGS if name in page.tags}
    # Told this, Pillow neither inverts the samples nor divides them by alpha.
    plain = page.photometric in (*GREYS, PHOTOMETRIC.PALETTE)
    tags["PhotometricInterpretation"] = PHOTOMETRIC.MINISBLACK if plain else page.photometric
    if has_alpha(page):
        tags["ExtraSamples"] = EXTRASAMPLE.UNASSALPHA
    samples = _shown_to_pillow(page, file, tags).astype(page.dtype or np.uint8)
    return samples >> 8 - page.bitspersample if page.bitspersample in (2, 4) else samples  # it widens those


def _from_strips(page: TiffPage, file: BinaryIO) -> np.ndarray:
    """Pillow would cut 16-bit colour to 8 bits, so it is shown the same strips as a wider picture of grey bytes."""
    stored = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
    tags = {
        "ImageWidth": page.imagewidth * page.samplesperpixel * stored.itemsize,
        "ImageLength": page.imagelength,
        "RowsPerStrip": page.rowsperstrip,
        "BitsPerSample": 8,
        "PhotometricInterpretation": PHOTOMETRIC.MINISBLACK,
        "Compression": page.compression,
    }
    values = _shown_to_pillow(page, file, tags)[..., 0].view(stored).astype(stored.name).reshape(page.shaped[2:])
    return values.cumsum(1, values.dtype) if page.predictor == PREDICTOR.HORIZONTAL else values
