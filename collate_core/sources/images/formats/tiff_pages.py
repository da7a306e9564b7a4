"""From the samples of a TIFF page to its pixels."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from collate_core.sources.images.frames import over_black

GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)


def has_alpha(page: TiffPage) -> bool:
    return page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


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


def samples_of(page: TiffPage) -> np.ndarray:
    """(height, width, samples) as the file holds them, except that YCbCr becomes RGB."""
    samples = interleaved(page.asarray(squeeze=False, maxworkers=1))
    if page.photometric != PHOTOMETRIC.YCBCR or page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        return samples
    from PIL import Image

    return np.asarray(Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()).convert("RGB"))


def interleaved(values: np.ndarray) -> np.ndarray:
    """From planes, depth, height, width, and samples in a pixel; the first or the last is 1."""
    return values[:, 0, ..., 0].transpose(1, 2, 0) if len(values) > 1 else values[0, 0]
