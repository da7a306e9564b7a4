"""Lets `normalize | pack` decode once: `pack` lends a scratch file, and the fit leaves its steps there.

The two meet at a socket that is named after the pipe between them, so the listing stays as it is. If they miss
each other, `pack` decodes for itself. The file has no name, and goes with the last process that holds it.
"""

import os
import select
import socket
import stat
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import msgspec
import numpy as np

from collate_core.disk.scratch import Scratch
from collate_core.jobs.inputs.identity import digest, steps_digest
from collate_core.jobs.reading.kept import Spill
from collate_core.spec.listing import Listing
from collate_core.system.libraries import library_versions

_PEER = struct.Struct("=4xI4x")  # of struct ucred: the user
_ANSWER_SECONDS = 1.0
_START_SECONDS, _BYTES_A_SECOND = 0.25, 2e7  # `pack` may still be starting, which a large fit can afford to wait for


class _Note(msgspec.Struct):
    """What the file holds. It comes last, followed by its length, and so also says that the file is complete."""

    signature: str
    origins: dict[str, bytes]


def lend_scratch(pipe: BinaryIO, scratch: Scratch) -> None:
    """Wait until the pipe's writer asks for a file, or writes."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as door:
        door.bind(_address(pipe.fileno()))
        door.listen()
        if door.fileno() in select.select([door.fileno(), pipe.fileno()], [], [])[0]:
            with door.accept()[0] as writer:
                _require_same_user(writer)
                socket.send_fds(writer, [b"."], [scratch.descriptor])


@contextmanager
def borrow_scratch(pipe: int, size: int) -> Iterator[Scratch | None]:
    """The file that the pipe's reader lends, for inputs of so many bytes."""
    deadline = time.monotonic() + min(_START_SECONDS, size / _BYTES_A_SECOND)
    with ExitStack() as opened:
        scratch = None
        with suppress(OSError), socket.socket(socket.AF_UNIX) as reader:
            reader.settimeout(_ANSWER_SECONDS)
            while reader.connect_ex(_address(pipe)):
                if time.monotonic() > deadline:
                    raise ConnectionRefusedError
                time.sleep(0.005)
            _require_same_user(reader)
            for descriptor in socket.recv_fds(reader, 1, 1)[1]:
                opened.callback(os.close, descriptor)
                os.set_inheritable(descriptor, True)  # workers may be started in a new interpreter
                scratch = Scratch(descriptor)
        yield scratch


def hand_over(spill: Spill, listing: Listing) -> None:
    note = msgspec.msgpack.encode(
        _Note(_signature(listing), {name: rows.tobytes() for name, rows in spill.origins.items()})
    )
    with suppress(OSError):
        os.pwrite(spill.scratch.descriptor, note + len(note).to_bytes(8), spill.scratch.size)


def handed_over(scratch: Scratch, listing: Listing) -> Spill | None:
    """What the fit left in the file, if it is complete and of this listing."""
    end = scratch.size - 8
    if 0 < (length := int.from_bytes(os.pread(scratch.descriptor, 8, max(end, 0)))) <= end:
        with suppress(msgspec.DecodeError):
            note = msgspec.msgpack.decode(os.pread(scratch.descriptor, length, end - length), type=_Note)
            if note.signature == _signature(listing):
                return Spill({name: np.frombuffer(rows, np.int64) for name, rows in note.origins.items()}, scratch)
    scratch.clear()
    return None


def _signature(listing: Listing) -> str:
    return digest(steps_digest(listing), listing.streams, listing.options.fps, library_versions())


def _address(pipe: int) -> str:
    status = os.fstat(pipe)
    if sys.platform != "linux" or not stat.S_ISFIFO(status.st_mode):
        raise OSError("only a pipe on Linux has a socket")
    return f"\0collate-tool/{status.st_dev}/{status.st_ino}"


def _require_same_user(peer: socket.socket) -> None:
    """Anyone on the machine can use such an address."""
    if _PEER.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)) != (os.geteuid(),):
        raise PermissionError
