"""TIFF: which pages are frames, and what each holds."""

import logging
import os
from functools import cached_property
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import FILETYPE, PHOTOMETRIC

from collate_core.sources.images.formats.tiff_pages import GREYS, PageDecoder, has_alpha, turn_of
from collate_core.sources.images.frames import Header
from collate_core.spec import pulse
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

# Keeps its remarks off stderr unless the program has set up logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MODELS = (*GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)


class Tiff:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        self._tiff = tifffile.TiffFile(file, _multifile=False)
        self._decoder = PageDecoder(file)
        self._last: tifffile.TiffPage | None = None

    @cached_property
    def _numbers(self) -> list[int]:
        """Of the pages that are frames, and not thumbnails or masks."""
        tiff, numbers = self._tiff, []
        for number, page in enumerate(tiff.pages):
            pulse.beat()
            if not page.aspage().subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
                numbers.append(number)
        # tifffile takes a link to a page past the end of the file for the end of the pages.
        self._file.seek(tiff.pages.next_page_offset or 0)
        if self._file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize) or not numbers:
            raise ValueError("it is cut short")
        if tiff.is_imagej or tiff.is_ome or tiff.is_shaped or tiff.is_lsm or tiff.is_stk:
            self._require_plain_stack(tiff.series[0])
        return numbers

    def _require_plain_stack(self, series: tifffile.TiffPageSeries) -> None:
        """Microscopes store channels and slices as pages too, and those are no steps in time."""
        shape = [size for size in series.shape if size > 1]
        extra = len(shape) - sum(size > 1 for size in series.keyframe.shape)
        if extra > 1 or series.is_truncated:
            raise DataError(
                f"{shown(self._file.name)} holds a stack of shape {series.shape}, whose pages are not its frames",
                "save it as .npy, as in numpy.save(name, tifffile.imread(path)), and name its axes with --axes",
            )

    def __len__(self) -> int:
        return len(self._numbers)

    def _page(self, frame: int) -> tifffile.TiffPage:
        if self._last is None or self._last.index != self._numbers[frame]:
            self._last = self._tiff.pages[self._numbers[frame]].aspage()
        return self._last

    def header(self, frame: int) -> Header:
        page = self._page(frame)
        if any(start + count > self._size for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)):
            raise ValueError("it is cut short")
        if page.photometric not in _MODELS or page.dtype is None or page.dtype.kind == "c":
            raise ValueError(f"its {getattr(page.photometric, 'name', '')} samples of {page.dtype} are not read")
        if page.imagedepth > 1:
            raise ValueError("its pages are volumes")
        palette, alpha = page.photometric == PHOTOMETRIC.PALETTE, has_alpha(page)
        channels = 3 if palette or page.photometric == PHOTOMETRIC.SEPARATED else page.samplesperpixel - alpha
        dtype = "uint8" if page.bitspersample < 8 else page.dtype.name
        return Header(page.imagelength, page.imagewidth, channels, dtype, turn_of(page), alpha, palette)

    def pixels(self, frame: int, indices: bool) -> np.ndarray:
        return self._decoder.pixels(self._page(frame), indices)


open_image = Tiff
