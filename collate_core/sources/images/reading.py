"""Decodes the frames of a sequence: one from each of its files, or all from its only file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

import numpy as np

from collate_core.decoding.pixels import picture_from, upright
from collate_core.sources.damage import blaming
from collate_core.sources.images.files import KIND, Image, checked, open_image
from collate_core.sources.images.formats.jpeg import Jpeg, PlaneDecoder
from collate_core.sources.images.frames import Header
from collate_core.spec.pictures import Picture
from collate_core.spec.sequences import Source
from collate_core.system import pulse

T = TypeVar("T")


class Frames(ABC):
    """Images by step, wherever they are stored."""

    @abstractmethod
    def decode(self, step: int, decode: Callable[[Image, int, Header], T]) -> T:
        """What `decode` makes of the step's image, its frame in that, and its header."""

    @abstractmethod
    def close(self) -> None: ...

    def read(self, start: int, out: np.ndarray) -> None:
        for step, place in enumerate(out, start):
            place[...] = self.decode(step, _stored_frame)

    def pictures(self, steps: np.ndarray) -> Generator[Picture]:
        picture = partial(_picture, PlaneDecoder())
        with closing(self):
            for step in steps.tolist():
                yield self.decode(step, picture)


class _Files(Frames):
    """Keeps the last file open, so that its next frame follows cheaply."""

    def __init__(self, source: Source) -> None:
        self._location, self._details, self._files = source.file, source.details, ExitStack()
        self._open: tuple[int, Image] | None = None
        self._frame = 0

    def decode(self, step: int, decode: Callable[[Image, int, Header], T]) -> T:
        names = self._location.names
        number, frame = (step, 0) if len(names) > 1 else (0, step)
        path = os.path.join(self._location.path, names[number])
        pulse.beat()
        with blaming(path, KIND):
            # Pillow fails to rewind an animated PNG.
            if self._open is None or self._open[0] != number or frame < self._frame:
                self.close()
                file = self._files.enter_context(open(path, "rb"))  # noqa: SIM115
                self._open = number, open_image(file, self._details)
            image, self._frame = self._open[1], frame
            return decode(image, frame, checked(image.header(frame), path))

    def close(self) -> None:
        self._open = None
        self._files.close()


def _picture(planes: PlaneDecoder, image: Image, frame: int, header: Header) -> Picture:
    if isinstance(image, Jpeg) and image.ordinary:
        return planes.decode(image, header.turn)
    return picture_from(image.pixels(frame, stored=False), header.turn)


def _stored_frame(image: Image, frame: int, header: Header) -> np.ndarray:
    values = upright(image.pixels(frame, stored=True), header.turn).transpose(2, 0, 1)
    return values if header.nodata is None else np.where(values == header.nodata, np.nan, values)


def open_array(source: Source) -> Frames:
    return _Files(source)


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    return open_array(source).pictures(steps)
