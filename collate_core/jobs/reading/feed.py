"""What a worker thread keeps from task to task in order to read: its engine, its room and its open files."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NoReturn

import numpy as np
from msgspec.structs import replace

from collate_core import sources
from collate_core.engines import Steps, open_engine
from collate_core.jobs.reading.computed import ClassReader, Computed
from collate_core.jobs.reading.kept import Kept
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.worker import Broken, Outcome
from collate_core.sources.discovery import check_unchanged
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.listing import Listing
from collate_core.spec.sequences import Location, Skipped, Source, Stream

_SEQUENCES_JUDGED = 64


@dataclass
class Supply:
    """What every worker needs in order to read."""

    listing: Listing
    skip: bool
    trust_nvdec: bool
    threads: int = 1  # for each decoder
    kept: Kept | None = None

    def sharing(self, cores: int, tasks: int) -> "Supply":
        """Decoders get the cores that so few tasks leave idle."""
        return dataclasses.replace(self, threads=max(1, cores // max(1, tasks)))

    def allows_nvdec(self, stream: str, lines: np.ndarray | int) -> bool:
        """NVDEC patches damage without a word, so unless it is trusted it gets only what a CPU has found sound."""
        return self.trust_nvdec or (stream in self.listing.checked and bool(self.listing.training[lines].all()))

    def suits_nvdec(self) -> bool:
        """Whether a GPU can decode for most of the sequences, judging by a few."""
        lines = range(0, len(self.listing), -(-len(self.listing) // _SEQUENCES_JUDGED))
        return 2 * sum(map(self._has_gpu_video, lines)) >= len(lines)

    def _has_gpu_video(self, line: int) -> bool:
        return any(
            self.allows_nvdec(name, line)
            and sources.suits_gpu(self.listing.source(name, line))
            and not (self.kept and self.kept.has(name, np.array([line]))[0])
            for name in self.listing.streams
        )


class Read(Outcome):
    """Its `bad` is by line of the listing."""

    decoded: dict[str, int] = {}  # noqa: RUF012  # pictures, by "cpu" or "nvdec"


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
        self._rooms: dict[str, tuple[Stream, Steps]] = {}
        self._arrays: dict[str, tuple[Source, sources.ArrayReader]] = {}
        self._computed = cache(partial(Computed, supply.listing))
        self.begin({})

    def begin(self, broken: Broken) -> None:
        self.bad: dict[int, Skipped] = {}
        self.decoded: Counter[str] = Counter()
        listing = self.supply.listing
        for line, (kind, words) in broken.items():
            files = [listing.source(name, line).file for name in listing.streams]
            for file in files:
                check_unchanged(file)
            self.reject(line, DataError(reason := f"{' or '.join(map(str, files))} {words}", SKIP_HINT))
            self.bad[line] = Skipped(listing.id(line), reason, kind)

    def reject(self, line: int, error: DataError) -> None:
        if not self.supply.skip:
            raise error
        self.bad.setdefault(line, Skipped(self.supply.listing.id(line), error.message, step=error.step))

    def reject_missing(self, name: str, values: np.ndarray, lines: np.ndarray, steps: np.ndarray) -> None:
        """Reject each line that has a missing value among these steps, for its first."""
        missing = missing_in(listing := self.supply.listing, name)
        lacking = np.flatnonzero(missing.find(values).reshape(len(values), -1).any(1))
        for at in lacking[np.unique(lines[lacking], return_index=True)[1]]:
            self.reject(int(lines[at]), missing.error(listing, name, lines[at], int(steps[at]), values[at]))

    def room(self, name: str, stream: Stream, count: int) -> Steps:
        """Room for steps of a stream, reused from task to task."""
        if name not in self._rooms or self._rooms[name][0] != stream or len(self._rooms[name][1]) < count:
            self._rooms.pop(name, None)
            self._rooms[name] = stream, self.engine.steps(count, stream)
        return self._rooms[name][1][:count]

    def array(self, name: str, source: Source) -> Callable[[int, np.ndarray], None]:
        """Reads a stream's steps from a row of this file on. `plan/pieces.py` says which rows they are."""
        if self.supply.listing.is_computed(name):
            return partial(self._computed(name).read, partial(self._file, name))
        return self._file(name, source).read

    def _file(self, name: str, source: Source) -> sources.ArrayReader:
        """A stream's last reader stays open: the next sequence is often another range of what it has decoded."""
        if name not in self._arrays or self._arrays[name][0] is not source:
            self.close_array(name)
            listing = self.supply.listing
            spooled = listing.spooled.get((name, source.file)) if listing.spooled else None
            reader = sources.open_array(replace(source, spooled=spooled) if spooled else source)
            known = listing.streams[name].classes
            self._arrays[name] = source, ClassReader(reader, source.classes, known) if source.classes else reader
        return self._arrays[name][1]

    def close_array(self, name: str) -> None:
        if name in self._arrays:
            self._arrays.pop(name)[1].close()

    def __del__(self) -> None:
        for name in list(vars(self).get("_arrays", ())):
            self.close_array(name)
