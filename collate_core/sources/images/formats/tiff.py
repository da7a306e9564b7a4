"""TIFF: which pages are frames, and what each holds."""

import logging
import math
import os
import struct
from collections.abc import Iterator
from itertools import repeat
from operator import add
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import FILETYPE, PHOTOMETRIC, TiffPage

from collate_core.sources.images.formats.tiff_pages import GREYS, finished, has_alpha, interleaved, samples_of
from collate_core.sources.images.frames import Header, turn_for
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown
from collate_core.system import pulse

# Keeps its remarks off stderr unless the program has set up logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MODELS = (*GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)
_BOOKMARK_FRAMES = 32


def _nodata(page: TiffPage) -> float | None:
    """NaN is missing anyway, and a value that the samples cannot hold marks nothing."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "nan").replace(",", "."))
    except (AttributeError, ValueError):
        return None
    dtype: Any = np.dtype(page.dtype)
    if dtype.kind == "f":
        # The lowest float32 is often written with too few digits, as -3.40282e+38.
        largest = float(np.finfo(dtype).max)
        value = math.copysign(largest, value) if math.isclose(abs(value), largest, rel_tol=1e-5) else value
        return value if abs(value) <= largest else None
    return value if dtype.kind in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None


class Tiff:
    """A page's place is known only from the page before it, so `headers` notes in `details` where reading can begin."""

    def __init__(self, file: BinaryIO, details: dict[str, Any] | None = None) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        file.seek(0)
        self._tiff = tifffile.TiffFile(file, _multifile=False)
        self._first = self._page = self._tiff.pages.first
        # `packed`: the frames' samples follow one another, and the first page describes them all.
        self.details = details or {"packed": False, "bookmarks": [self._first.offset]}
        self._frame, self._ahead = -1, self._frames_from(self._first.offset)

    def headers(self) -> Iterator[Header]:
        """Of the pages that are frames, and not thumbnails or masks."""
        tiff, first = self._tiff, self._first
        pages = len(tiff.pages)
        # tifffile takes a link to a page past the end of the file for the end of the pages.
        self._file.seek(tiff.pages.next_page_offset or 0)
        if self._file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize) or self._is_cut_imagej(pages):
            raise ValueError("it is cut short")
        if count := self._packed_frames(pages):
            self.details = {"packed": True}
            yield from repeat(self._describe(first, (count - 1) * first.nbytes), count)
            return
        bookmarks = []
        for frame, page in enumerate(self._frames_from(first.offset)):
            if not frame % _BOOKMARK_FRAMES:
                bookmarks.append(page.offset)
            yield self._describe(page)
        if not bookmarks:
            raise ValueError("it holds only thumbnails and masks")
        self.details["bookmarks"] = bookmarks

    def _is_cut_imagej(self, pages: int) -> bool:
        """A stack over 4 GB has one page, with all its samples after it. tifffile takes a cut one for one frame."""
        first, promised = self._first, (self._tiff.imagej_metadata or {}).get("images", 1)
        start = first.dataoffsets[0]
        return (
            pages == 1
            and first.is_final
            and first.offset < start
            and 1 < (self._size - start) / first.nbytes < promised
        )

    def _packed_frames(self, pages: int) -> int:
        """Their number, if the file's description says that they are packed."""
        tiff = self._tiff
        # Pages that were written one by one are each a series, and tifffile would hold all of those in memory.
        shaped = tiff.is_shaped and f'"shape": {list(self._first.shape)}' not in self._first.description
        if not (shaped or tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_stk):
            return 0
        series = tiff.series[0]
        count, page = series.size // series.keyframe.size, series.keyframe
        whole = len(tiff.series) == 1 and (series.is_truncated or count == pages)
        packed = whole and page.is_final and page.photometric != PHOTOMETRIC.YCBCR
        packed = packed and series.dataoffset == self._first.dataoffsets[0]
        # Microscopes store channels and slices as pages too, and those are no steps in time.
        axes = sum(size > 1 for size in series.shape) - sum(size > 1 for size in page.shape)
        if axes > 1 or (series.is_truncated and not packed):
            raise DataError(
                f"{shown(self._file.name)} holds a stack of shape {series.shape}, whose pages are not its frames",
                "save it as .npy, as in numpy.save(name, tifffile.imread(path)), and name its axes with --axes",
            )
        return count if packed else 0

    def _frames_from(self, offset: int) -> Iterator[TiffPage]:
        layout, handle = self._tiff.tiff, self._tiff.filehandle
        while offset:
            pulse.beat()
            handle.seek(offset)
            page = self._first if offset == self._first.offset else TiffPage(self._tiff, index=1)
            if not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
                yield page
            handle.seek(offset)
            (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
            handle.seek(tags * layout.tagsize, os.SEEK_CUR)
            (offset,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))

    def _page_of(self, frame: int) -> TiffPage:
        if self.details["packed"]:
            return self._first
        bookmark, past = divmod(frame, _BOOKMARK_FRAMES)
        if not frame - past - 1 <= self._frame <= frame:
            self._frame, self._ahead = frame - past - 1, self._frames_from(self.details["bookmarks"][bookmark])
        while self._frame < frame:
            self._frame, self._page = self._frame + 1, next(self._ahead)
        return self._page

    def _describe(self, page: TiffPage, further: int = 0) -> Header:
        if max(map(add, page.dataoffsets, page.databytecounts)) + further > self._size:
            raise ValueError("it is cut short")
        if page.photometric not in _MODELS or page.dtype is None or page.dtype.kind == "c":
            raise ValueError(f"its {getattr(page.photometric, 'name', '')} samples of {page.dtype} are not read")
        if page.imagedepth > 1:
            raise ValueError("its pages are volumes")
        alpha, bands = has_alpha(page), page.samplesperpixel
        channels = 3 if page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED) else bands - alpha
        dtype = "uint8" if page.bitspersample < 8 else page.dtype.name
        # tifffile and GDAL tag a fourth band as alpha unless they are told otherwise.
        doubtful = alpha and (page.bitspersample > 8 or page.is_geotiff)
        turn = turn_for(page.tags.valueof("Orientation"))
        return Header(page.imagelength, page.imagewidth, channels, bands, dtype, turn, alpha, doubtful, _nodata(page))

    def header(self, frame: int) -> Header:
        return self._describe(self._page_of(frame))

    def pixels(self, frame: int, stored: bool) -> np.ndarray:
        page = self._page_of(frame)
        if not self.details["packed"]:
            return finished(page, samples_of(page), stored)
        self._tiff.filehandle.seek(page.dataoffsets[0] + frame * page.nbytes)
        values = self._tiff.filehandle.read_array(np.dtype(page.dtype).newbyteorder(self._tiff.byteorder), page.size)
        return finished(page, interleaved(values.reshape(page.shaped)), stored)


open_image = Tiff
