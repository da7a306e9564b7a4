"""Reads chosen steps of a sequence into an engine's memory, whatever kind of file holds them."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NoReturn, Protocol

import numpy as np
from msgspec import Struct

from collate_core import sources
from collate_core.engines import Steps, open_engine
from collate_core.sources.discovery import check_unchanged
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.listing import Listing
from collate_core.spec.pictures import Framing, Picture
from collate_core.spec.sequences import TRAIN, Location, Source
from collate_core.system import pulse

DECODED = ("video", "images")
_GAP_BYTES = 1 << 14  # a shorter gap is quicker to read than to pass over
_SCRATCH_BYTES = 1 << 20
_SEQUENCES_JUDGED = 64


class Kept(Protocol):
    """Pictures that an earlier pass has already rendered."""

    def open(self, line: int, stream: str) -> sources.ArrayReader | None: ...


@dataclass
class Supply:
    """What every worker needs in order to read."""

    listing: Listing
    skip: bool
    trust_nvdec: bool
    threads: int = 1  # for each decoder
    kept: Kept | None = None

    def allows_nvdec(self, line: int, stream: str) -> bool:
        """NVDEC patches damage without a word, so unless it is trusted it gets only what a CPU has found sound."""
        return self.trust_nvdec or (
            stream in self.listing.checked and self.listing.sequences[line].split in (None, TRAIN)
        )

    def suits_nvdec(self) -> bool:
        """Whether a GPU can decode for most of the sequences, judging by a few."""
        lines = range(0, len(self.listing), -(-len(self.listing) // _SEQUENCES_JUDGED))
        return 2 * sum(map(self._has_gpu_video, lines)) >= len(lines)

    def _has_gpu_video(self, line: int) -> bool:
        return any(
            self.allows_nvdec(line, name)
            and sources.suits_gpu(source)
            and not (self.kept and self.kept.open(line, name))
            for name, source in self.listing.sequences[line].sources.items()
        )


class Outcome(Struct):
    bad: dict[int, str] = {}  # why, by line of the listing
    decoded: dict[str, int] = {}  # pictures, by "cpu" or "nvdec"


def raise_blaming(file: Location, error: Exception) -> NoReturn:
    """For an error that came while reading a file. A file that has changed explains any other."""
    check_unchanged(file)
    if isinstance(error, OSError) and error.errno:
        error.filename = error.filename or file.path
    elif not isinstance(error, CollateError | MemoryError):
        message = f"{file} could not be read ({type(error).__name__}: {error})"
        raise CollateError(message, "check it, and list it again") from error
    raise error


class Feed:
    """One worker thread's engine, and its account of what went wrong in the current task."""

    def __init__(self, supply: Supply, device: str) -> None:
        self.supply, self.engine = supply, open_engine(device)
        self._rooms: dict[str, Steps] = {}
        self._arrays: dict[str, tuple[Source, sources.ArrayReader]] = {}
        self.begin({})

    def begin(self, broken: dict[int, str]) -> None:
        self.bad: dict[int, str] = {}
        self.decoded: Counter[str] = Counter()
        for line, crash in broken.items():
            files = [source.file for source in self.supply.listing.sequences[line].sources.values()]
            for file in files:
                check_unchanged(file)
            self.reject(line, DataError(f"{' or '.join(map(str, files))} {crash}", SKIP_HINT))

    def reject(self, line: int, error: DataError) -> None:
        if not self.supply.skip:
            raise error
        self.bad.setdefault(line, error.message)

    def room(self, name: str, count: int) -> Steps:
        """Room for steps of a stream, reused from task to task."""
        if name not in self._rooms or len(self._rooms[name]) < count:
            self._rooms.pop(name, None)
            self._rooms[name] = self.engine.steps(count, self.supply.listing.streams[name])
        return self._rooms[name][:count]

    def array(self, name: str, source: Source) -> sources.ArrayReader:
        """A stream's last reader stays open: the next sequence is often another range of what it has decoded."""
        if name not in self._arrays or self._arrays[name][0] != source:
            self.close_array(name)
            self._arrays[name] = source, sources.open_array(source)
        return self._arrays[name][1]

    def close_array(self, name: str) -> None:
        if name in self._arrays:
            self._arrays.pop(name)[1].close()


class Cursor:
    """Hands out the given ascending steps of one stream of one sequence, some at a time."""

    def __init__(self, feed: Feed, line: int, name: str, steps: np.ndarray | range) -> None:
        self._feed, self._line, self._name, self._steps, self._done = feed, line, name, steps, 0
        self._source = feed.supply.listing.sequences[line].sources[name]
        self._array: sources.ArrayReader | None = None
        self._pictures: Generator[Picture] | None = None

    def read(self, out: Steps) -> bool:
        """Fill `out` with the next steps. False if the sequence has bad data, which is then on the feed's account."""
        file, last = self._source.file, self._done + len(out) == len(self._steps)
        try:
            if self._line not in self._feed.bad:
                pulse.hold(self._line, file.format in DECODED)
                self._read(out, last)
        except Exception as error:
            self.close()
            self._feed.close_array(self._name)
            if not isinstance(error, DataError):
                raise_blaming(file, error)
            check_unchanged(file)
            self._feed.reject(self._line, error)
        pulse.hold(pulse.NOTHING)
        if last or self._line in self._feed.bad:
            self.close()
            # Checking a folder means a look at each of its files, so a small piece of one leaves that to the job's end.
            if not is_folder(file) or 4 * len(self._steps) >= self._source.steps:
                check_unchanged(file)
        return self._line not in self._feed.bad

    def close(self) -> None:
        if self._pictures is not None:
            self._pictures.close()
        self._array = self._pictures = None

    def _read(self, out: Steps, last: bool) -> None:
        supply, engine = self._feed.supply, self._feed.engine
        framing = supply.listing.streams[self._name].framing
        if not self._done:
            self._array = supply.kept.open(self._line, self._name) if supply.kept else None
            if self._array is None and framing:
                self._pictures = self._fitting(framing)
            elif self._array is None:
                self._array = self._feed.array(self._name, self._source)
        steps, self._done = self._steps[self._done : self._done + len(out)], self._done + len(out)
        if self._array is not None:
            engine.load(out, partial(read_steps, self._array, steps))
        elif self._pictures is not None and framing:
            engine.render(self._pictures, framing, out)
            if last:
                next(self._pictures, None)  # for the reader's closing checks

    def _fitting(self, framing: Framing) -> Generator[Picture]:
        """The source's pictures, each checked to come out at the stream's size."""
        feed, source, form = self._feed, self._source, None
        size = feed.supply.listing.streams[self._name].shape[1:]
        gpu = feed.engine.gpu if feed.supply.allows_nvdec(self._line, self._name) else None
        pictures = sources.read_pictures(source, np.asarray(self._steps), feed.supply.threads, gpu)
        try:
            for number, picture in enumerate(pictures):
                if picture.form is not form:
                    form, step = picture.form, int(self._steps[number])
                    names = source.file.names
                    subject = f"frame {step} of {source.file}" + (f" ({names[step]})" if step < len(names) else "")
                    if (found := framing.box(*form.upright, subject)[2:]) != size:
                        raise DataError(
                            f"{subject} is {found[0]}x{found[1]}, but the frames before it are {size[0]}x{size[1]}",
                            "give them one size, for example --resize 224 --crop 224",
                        )
                if source.file.format in DECODED:
                    feed.decoded["nvdec" if picture.on_device else "cpu"] += 1
                pulse.beat()
                yield picture
        finally:
            pictures.close()


def is_folder(file: Location) -> bool:
    return len(file.names) > 1 or file.format == "zarr"


def read_steps(reader: sources.ArrayReader, steps: np.ndarray | range, out: np.ndarray) -> None:
    first = int(steps[0])
    if isinstance(steps, range) or steps[-1] - first + 1 == len(steps):
        reader.read(first, out)
        return
    for start, stop in _stretches(steps, out[0].nbytes):
        first, count = int(steps[start]), int(steps[stop - 1] - steps[start]) + 1
        if count == stop - start:
            reader.read(first, out[start:stop])
        else:
            stretch = np.empty((count, *out.shape[1:]), out.dtype)
            reader.read(first, stretch)
            np.take(stretch, steps[start:stop] - first, axis=0, out=out[start:stop], mode="clip")


def _stretches(steps: np.ndarray, step_bytes: int) -> Iterator[tuple[int, int]]:
    far = (np.diff(steps) - 1) * step_bytes > _GAP_BYTES
    full = np.diff(steps // max(1, _SCRATCH_BYTES // step_bytes)) > 0
    return pairwise([0, *(np.flatnonzero(far | full) + 1).tolist(), len(steps)])
