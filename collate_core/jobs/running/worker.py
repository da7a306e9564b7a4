"""A worker's side of the pool, and the messages that pass between the two."""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from errno import ENOENT
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.sequences import Skipped
from collate_core.system import pulse
from collate_core.system.memory import keep_freed_blocks

T = TypeVar("T")

Broken = dict[int, tuple[Literal["crash", "hang"], str]]  # the inputs that stopped a task before: how, and in words
# Runs one task, given its number. A result that is a Future lets the next task start while this one is being written.
Worker = Callable[[int, Broken], Any]
Work = Callable[[], Worker]  # called once in each worker thread
Fill = Callable[[memoryview], Any]  # a worker with a room gives one of these for each piece of its task
NO_TASK = -1  # in a request, it asks only that the worker be made

_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_SET_PARENT_DEATH_SIGNAL = 1  # from prctl.h
_ERRORS = {kind.__name__: kind for kind in (CollateError, DataError, UsageError, OSError, MemoryError, RuntimeError)}


class Failure(Struct, frozen=True):
    kind: str
    arguments: tuple[Any, ...] = ()
    trace: str = ""
    absent: str | None = None  # the file, or the highest folder, whose absence caused it

    @staticmethod
    def of(error: BaseException) -> "Failure":
        if isinstance(error, CollateError):
            return Failure(type(error).__name__, (error.message, error.hint), error.trace, _absent(error))
        if isinstance(error, OSError) and error.errno:
            file = str(error.filename) if error.filename else None
            return Failure("OSError", (error.errno, error.strerror or "", file), absent=_absent(error))
        if isinstance(error, MemoryError):
            return Failure("MemoryError")
        trace = "".join(traceback.format_exception(error))
        return Failure("RuntimeError", (f"{type(error).__name__}: {error}",), trace)

    def rebuilt(self) -> Exception:
        error = _ERRORS[self.kind](*self.arguments)
        if isinstance(error, CollateError):
            error.showing(self.trace)
        elif self.trace:
            error.add_note(self.trace)
        if self.absent:
            error.__cause__ = FileNotFoundError(ENOENT, os.strerror(ENOENT), self.absent)
        return error


def _absent(error: BaseException | None) -> str | None:
    while error and not (isinstance(error, FileNotFoundError) and isinstance(error.filename, str)):
        error = error.__cause__ or error.__context__
    if not isinstance(error, FileNotFoundError):
        return None
    path = os.path.abspath(error.filename)
    while not os.path.exists(os.path.dirname(path)):
        path = os.path.dirname(path)
    return path


class Outcome(Struct):
    """What the result of any task that reads inputs begins with."""

    bad: dict[int, Skipped] = {}  # by the number that the input was held under


class Request(Struct):
    task: int
    broken: Broken


class Reply(Struct):
    """With neither a result nor a failure, it asks for the next task; the result follows."""

    task: int
    result: bytes | None = None
    failure: Failure | None = None
    piece: bool = False  # the task goes on, and the worker's room holds what `result` describes


def send(channel: socket.socket, message: Struct) -> None:
    body = msgspec.msgpack.encode(message)
    channel.sendall(len(body).to_bytes(8) + body)


def receive(channel: socket.socket, kind: type[T]) -> T | None:
    """The next message, or None if the other side is gone."""
    with contextlib.suppress(ConnectionError, EOFError):
        return msgspec.msgpack.decode(_read(channel, int.from_bytes(_read(channel, 8))), type=kind)
    return None


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def _send_pieces(pieces: Iterable[Fill], task: int, channel: socket.socket, room: memoryview) -> None:
    """The next piece is made ready while the last one waits in the room. Any request says that the room is free."""
    occupied = False
    for fill in pieces:
        if occupied:
            receive(channel, Request)
        send(channel, Reply(task, msgspec.msgpack.encode(fill(room)), piece=(occupied := True)))
    if occupied:
        receive(channel, Request)


def serve(work: Work, channel: socket.socket, fields: memoryview, room: memoryview | None) -> None:
    pulse.attach(fields)
    pulse.hold(pulse.NOTHING)
    sending, run = threading.Lock(), None

    def reply(task: int, get: Callable[[], Any]) -> None:
        try:
            result = get()
            later = isinstance(result, Future)
            message = Reply(task, None if later else msgspec.msgpack.encode(result))
        except Exception as error:
            later, message = False, Reply(task, failure=Failure.of(error))
        with sending:
            send(channel, message)
        if later:
            result.add_done_callback(lambda future: reply(task, future.result))

    def attempt(request: Request) -> Any:
        nonlocal run
        run = run or work()
        try:
            if request.task == NO_TASK:
                return None
            result = run(request.task, request.broken)
            return result if room is None else _send_pieces(result, request.task, channel, room)
        finally:
            pulse.hold(pulse.NOTHING)

    while request := receive(channel, Request):
        reply(request.task, partial(attempt, request))


def become_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and it is for the parent to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The host's handler, such as faulthandler or Ray's, would print a stack, or hang on a lock that the fork copied.
    for number in (signal.SIGTERM, *_CRASHES):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    libc = ctypes.CDLL(None)
    if hasattr(libc, "prctl"):
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    keep_freed_blocks(32 << 20, 128 << 20)
    if os.getppid() != parent:
        os._exit(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # as a DataLoader does: the host's thread pool did not come along
    # What was inherited is never collected. That also spares copying every page of the listing.
    gc.freeze()
    gc.enable()
