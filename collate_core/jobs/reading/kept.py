"""Steps that one pass has decoded or parsed and the next can read back, so that nothing is decoded twice."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from collate_core import sources
from collate_core.jobs.inputs.identity import digest
from collate_core.plan.samples import Samples
from collate_core.spec.listing import Listing
from collate_core.store.scratch import NO_FILE
from collate_core.store.shards import ShardFiles, read_exactly
from collate_core.store.tensorfile import as_bytes, byte_count
from collate_core.system import quotas
from collate_core.system.descriptors import write_exactly
from collate_core.system.libraries import library_versions

_SIGNATURE_BYTES = 64


@dataclass
class _Reader:
    read: Callable[[int, np.ndarray], None]

    def close(self) -> None:
        pass


class Spill:
    """A scratch file, small enough to stay in the page cache."""

    def __init__(self, listing: Listing, streams: Collection[str], lines: list[int]) -> None:
        self.descriptor, self.size = NO_FILE, 0
        self._places: dict[tuple[int, str], tuple[int, int]] = {}  # the offset of step 0, and the bytes of a step
        for name in sorted(streams):
            step_bytes = byte_count(listing.streams[name].dtype, listing.streams[name].shape)
            for line in lines:
                sequence = listing.sequences[line]
                # A time split's windows may reach back to steps that the fit never sees.
                reaches_back = listing.options.split_time and sequence.begin
                # Sequences along an S axis are read in runs, which pass this file by.
                source = sequence.sources[name]
                if source.index is None and sources.is_slow_to_read(source) and not reaches_back:
                    self._places[line, name] = self.size - sequence.begin * step_bytes, step_bytes
                    self.size += (sequence.stop - sequence.begin) * step_bytes

    def fits(self, where: str | int, reserved: int) -> bool:
        """`where` is a folder or a descriptor on its disk, and `reserved` the space that the job itself needs."""
        return 0 < self.size <= min(quotas.memory() / 4, (quotas.free_bytes(where) - reserved) / 2)

    def reserve(self) -> bool:
        """Take the space now, so that no quota or limit can stop the writing."""
        try:
            os.posix_fallocate(self.descriptor, 0, self.size + _SIGNATURE_BYTES)
        except OSError:
            os.ftruncate(self.descriptor, 0)
            return False
        return True

    def sign(self, listing: Listing) -> None:
        """Tell another process that the file is complete, and what it holds."""
        os.pwrite(self.descriptor, self._signature(listing), self.size)

    def is_signed(self, listing: Listing) -> bool:
        return os.pread(self.descriptor, _SIGNATURE_BYTES, self.size) == self._signature(listing)

    def _signature(self, listing: Listing) -> bytes:
        sequences = ((listing.sequences[line], name) for line, name in self._places)
        held = [(listing.streams[name], each.sources[name], each.begin, each.stop) for each, name in sequences]
        return digest(held, library_versions()).encode().ljust(_SIGNATURE_BYTES)

    def write(self, line: int, stream: str, step: int, get: Callable[[], np.ndarray]) -> None:
        if place := self._places.get((line, stream)):
            write_exactly(self.descriptor, as_bytes(get()), place[0] + step * place[1])

    def open(self, line: int, stream: str) -> _Reader | None:
        if (line, stream) not in self._places:
            return None
        offset, step_bytes = self._places[line, stream]
        return _Reader(lambda step, out: read_exactly(self.descriptor, as_bytes(out), offset + step * step_bytes))


class StoredFrames:
    """The shards of a frames store, once they are filled."""

    def __init__(self, files: ShardFiles, steps: Samples, streams: Collection[str]) -> None:
        self._files, self._streams = files, streams
        origins = (steps.bounds[:-1] - steps.first)[steps.count > 0]
        self._origins = dict(zip(steps.line[steps.count > 0].tolist(), origins.tolist(), strict=True))

    def open(self, line: int, stream: str) -> _Reader | None:
        if stream not in self._streams or line not in self._origins:
            return None
        return _Reader(lambda step, out: self._files.read(stream, self._origins[line] + step, out))
