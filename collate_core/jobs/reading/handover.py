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
from pathlib import Path
from typing import BinaryIO

from collate_core.store.scratch import NO_FILE

_PEER = struct.Struct("=4xI4x")  # of struct ucred: the user
_ANSWER_SECONDS = 1.0
_START_SECONDS, _BYTES_A_SECOND = 0.25, 4e9  # `pack` may still be starting, which a large fit can afford to wait for


@contextmanager
def lend_scratch(pipe: BinaryIO, folder: str) -> Iterator[int]:
    """Wait until the pipe's writer asks for a file, or writes. The file is on the disk that `folder` will be on."""
    with ExitStack() as opened:
        descriptor = NO_FILE
        with suppress(OSError), socket.socket(socket.AF_UNIX) as door:
            door.bind(_address(pipe.fileno()))
            door.listen()
            if door.fileno() in select.select([door.fileno(), pipe.fileno()], [], [])[0]:
                with door.accept()[0] as writer:
                    _require_same_user(writer)
                    place = next(path for path in (Path(folder), *Path(folder).parents) if path.is_dir())
                    descriptor = _held(os.open(place, os.O_TMPFILE | os.O_RDWR, 0o600), opened)
                    socket.send_fds(writer, [b"."], [descriptor])
        yield descriptor


@contextmanager
def borrow_scratch(pipe: int, size: int) -> Iterator[int]:
    """The file that the pipe's reader lends for so many bytes, or NO_FILE."""
    deadline = time.monotonic() + min(_START_SECONDS, size / _BYTES_A_SECOND)
    with ExitStack() as opened:
        descriptor = NO_FILE
        with suppress(OSError), socket.socket(socket.AF_UNIX) as reader:
            reader.settimeout(_ANSWER_SECONDS)
            while reader.connect_ex(_address(pipe)):
                if time.monotonic() > deadline:
                    raise ConnectionRefusedError
                time.sleep(0.005)
            _require_same_user(reader)
            for received in socket.recv_fds(reader, 1, 1)[1]:
                descriptor = _held(received, opened)
        yield descriptor


def _address(pipe: int) -> str:
    status = os.fstat(pipe)
    if sys.platform != "linux" or not stat.S_ISFIFO(status.st_mode):
        raise OSError("only a pipe on Linux has a socket")
    return f"\0collate-tool/{status.st_dev}/{status.st_ino}"


def _require_same_user(peer: socket.socket) -> None:
    """Anyone on the machine can use such an address."""
    if _PEER.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)) != (os.geteuid(),):
        raise PermissionError


def _held(descriptor: int, opened: ExitStack) -> int:
    opened.callback(os.close, descriptor)
    os.set_inheritable(descriptor, True)  # workers may be started in a new interpreter
    return descriptor
