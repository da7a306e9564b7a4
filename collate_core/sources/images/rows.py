"""Reads rows that are image files as the frames of a folder are read."""

from bisect import bisect_right
from collections.abc import Callable, Generator
from contextlib import closing
from io import BufferedReader, BytesIO
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from collate_core.sources.damage import blaming
from collate_core.sources.image_rows import ImageRows, rows_from
from collate_core.sources.images.files import KIND, Image, checked, open_image
from collate_core.sources.images.frames import Header
from collate_core.sources.images.probing import described
from collate_core.sources.images.reading import Frames
from collate_core.spec.pictures import Picture
from collate_core.spec.sequences import Location, Reading, Source
from collate_core.system import pulse

T = TypeVar("T")
_PASSED = 16  # it is as quick to read past so many rows as to start again


class _Rows(Frames):
    def __init__(self, location: Location, key: str, cuts: tuple[int, ...] | None) -> None:
        self._location, self._key, self._cuts = location, key, cuts
        self._rows, self._step, self._row = rows_from(location, key, 0), -1, b""

    def name(self, step: int) -> str:
        return f"{self._location.path}::{self._key} row {step}"

    def decode(self, step: int, decode: Callable[[Image, int, Header], T]) -> T:
        cuts, ahead = self._cuts, step - self._step
        if ahead < 0 or (
            ahead > _PASSED and (cuts is None or bisect_right(cuts, step) > bisect_right(cuts, self._step))
        ):
            self.close()
            self._rows, self._step = rows_from(self._location, self._key, step), step - 1
        while self._step < step:
            self._row, self._step = next(self._rows, b""), self._step + 1
        pulse.beat()
        with blaming(name := self.name(step), KIND):
            image = open_image(BufferedReader(BytesIO(self._row)))
            return decode(image, 0, checked(image.header(0), name))

    def close(self) -> None:
        self._rows.close()


def probe(location: Location, reading: Reading, found: ImageRows) -> Source:
    headers: dict[Header, str] = {}
    with closing(_Rows(location, found.key, found.cuts)) as rows:
        for step in range(found.steps):
            header = rows.decode(step, lambda image, frame, header: header)
            headers.setdefault(header._replace(doubtful=False), rows.name(step))
    source = described(location, reading, found.steps, headers)
    return replace(source, cuts=found.cuts, details={"images": found.key})


def open_array(source: Source) -> _Rows:
    return _Rows(source.file, source.details["images"], source.cuts)


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    return open_array(source).pictures(steps)
