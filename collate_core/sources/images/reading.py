"""Decodes the frames of a sequence: one from each of its files or rows, or all from its only file."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from io import BufferedReader, BytesIO

import numpy as np

from collate_core.decoding.pixels import picture_from, upright
from collate_core.sources.damage import blaming
from collate_core.sources.image_rows import ImageRows, rows_from
from collate_core.sources.images.files import KIND, Image, checked, open_image
from collate_core.sources.images.formats.jpeg import Jpeg
from collate_core.sources.images.frames import Header
from collate_core.spec.pictures import Picture
from collate_core.spec.sequences import Location, Source
from collate_core.system import pulse

_PASSED = 16  # it is as quick to read past so many rows as to start again


class Frames(ABC):
    """Images by step, wherever they are stored."""

    @abstractmethod
    def name(self, step: int) -> str: ...

    @abstractmethod
    def _image(self, step: int) -> tuple[Image, int]:
        """And the step's frame in it."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def at(self, step: int) -> Iterator[tuple[Image, int, Header]]:
        """Whatever goes wrong meanwhile is blamed on this image."""
        pulse.beat()
        with blaming(name := self.name(step), KIND):
            image, frame = self._image(step)
            yield image, frame, checked(image.header(frame), name)

    def read(self, start: int, out: np.ndarray) -> None:
        for step, place in enumerate(out, start):
            with self.at(step) as (image, frame, header):
                values = upright(image.pixels(frame, stored=True), header.turn).transpose(2, 0, 1)
            place[...] = values if header.nodata is None else np.where(values == header.nodata, np.nan, values)


class _Files(Frames):
    """Keeps the last file open, so that its next frame follows cheaply."""

    def __init__(self, source: Source) -> None:
        self._location, self._details, self._files = source.file, source.details, ExitStack()
        self._several, self._frame = len(source.file.names) > 1, 0
        self._open: Image | None = None

    def name(self, step: int) -> str:
        return os.path.join(self._location.path, self._location.names[step if self._several else 0])

    def _image(self, step: int) -> tuple[Image, int]:
        # Pillow fails to rewind an animated PNG.
        if self._open is None or self._several or step < self._frame:
            self.close()
            file = self._files.enter_context(open(self.name(step), "rb"))  # noqa: SIM115
            self._open = open_image(file, self._details)
        self._frame = 0 if self._several else step
        return self._open, self._frame

    def close(self) -> None:
        self._open = None
        self._files.close()


class Rows(Frames):
    def __init__(self, location: Location, found: ImageRows) -> None:
        self._location, self._key, self._cuts = location, found.key, found.cuts
        self._rows, self._step, self._row = rows_from(location, found.key, 0), -1, b""

    def name(self, step: int) -> str:
        return f"{self._location.path}::{self._key} row {step}"

    def _image(self, step: int) -> tuple[Image, int]:
        cuts, ahead = self._cuts, step - self._step
        skips_cheaply = cuts is None or bisect_right(cuts, step) > bisect_right(cuts, self._step)
        if ahead < 0 or (ahead > _PASSED and skips_cheaply):
            self.close()
            self._rows, self._step = rows_from(self._location, self._key, step), step - 1
        while self._step < step:
            self._row, self._step = next(self._rows, b""), self._step + 1
        return open_image(BufferedReader(BytesIO(self._row))), 0

    def close(self) -> None:
        self._rows.close()


def open_array(source: Source) -> Frames:
    if "images" in source.details:
        return Rows(source.file, ImageRows(source.details["images"], source.steps, source.cuts))
    return _Files(source)


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    decoder = None  # one for all JPEG files: FFmpeg keeps its buffers between them
    with closing(open_array(source)) as frames:
        for step in steps.tolist():
            with frames.at(step) as (image, frame, header):
                if isinstance(image, Jpeg) and image.ordinary:
                    if decoder is None:
                        from collate_core.sources.images.formats.ffmpeg import Decoder

                        decoder = Decoder("mjpeg")
                    picture = decoder.picture(image.without_metadata(), header.turn)
                else:
                    picture = picture_from(image.pixels(frame, stored=False), header.turn)
            yield picture
