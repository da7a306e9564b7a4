"""Runs numbered tasks in forked workers, and outlives a decoder that crashes or hangs in one of them."""

import contextlib
import gc
import mmap
import os
import select
import signal
import socket
import threading
import time
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import msgspec

from collate_core.jobs.running import worker
from collate_core.jobs.running.worker import NO_TASK, Broken, Reply, Request, Work, become_worker
from collate_core.spec.errors import CollateError
from collate_core.spec.options import RunOptions
from collate_core.system import pulse
from collate_core.system.memory import aligned

Results = Generator[tuple[int, Any]]  # each task's number and encoded result, as they finish

_TICK = 0.25


@dataclass(eq=False)
class Crew:
    """Workers of one kind."""

    work: Work
    processes: int
    threads: int = 1  # in each; every thread runs tasks of its own
    on_gpu: bool = False  # its workers are started whatever the tasks, and get none until they are ready
    # Workers with a room, of so many shared bytes, hand each task over in pieces, which come again if a worker dies.
    # `take` is given a piece's encoded description and copies it from the room. What it returns counts as a result.
    room: int = 0
    take: Callable[[bytes, memoryview], Any] | None = None


@dataclass(eq=False)
class _Lane:
    crew: Crew
    pid: int
    channel: socket.socket
    pulse: memoryview
    room: memoryview | None
    running: int | None = None
    flushing: set[int] = field(default_factory=set)  # tasks that are computed, and still being written
    beats: int = 0
    silence: float = 0.0

    @property
    def busy(self) -> bool:
        return self.running is not None or bool(self.flushing)


def run_tasks(crews: list[Crew], tasks: Iterable[int], run: RunOptions) -> Results:
    """Closing the generator ends every worker."""
    return _Pool(crews, deque(tasks), run.patience).results() if run.forks else _in_this_process(crews[0], tasks)


def _in_this_process(crew: Crew, tasks: Iterable[int]) -> Results:
    run, room = None, aligned(crew.room).data
    for task in tasks:
        result = (run := run or crew.work())(task, {})
        if crew.take:
            yield from ((task, crew.take(msgspec.msgpack.encode(fill(room)), room)) for fill in result)
        else:
            yield task, msgspec.msgpack.encode(result.result() if isinstance(result, Future) else result)


class _Pool:
    def __init__(self, crews: list[Crew], waiting: deque[int], timeout: float) -> None:
        self.crews, self.waiting, self.timeout = crews, waiting, timeout
        self.lanes: list[_Lane] = []
        self.broken: dict[int, Broken] = defaultdict(dict)  # by task: the inputs that it must not open again
        self.deaths: Counter[tuple[int | None, int]] = Counter()
        self.pieces: deque[tuple[_Lane, Reply]] = deque()  # that wait in their workers' rooms

    def results(self) -> Results:
        try:
            for crew in self.crews:
                for _ in range(crew.processes * crew.on_gpu):
                    self._fork(crew)
            self._dispatch()
            while any(lane.busy for lane in self.lanes):
                yield from self._listen()
                # One piece at a time, so that no worker waits for a task while the caller works through the others'.
                if self.pieces:
                    yield self._take(*self.pieces.popleft())
                self._dispatch()
        finally:
            for pid in {lane.pid for lane in self.lanes}:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            while self.lanes:
                self._reap(self.lanes[0].pid)

    def _listen(self) -> Results:
        busy = {lane.channel.fileno(): lane for lane in self.lanes if lane.busy}
        poll, started = select.poll(), time.monotonic()
        for descriptor in busy:
            poll.register(descriptor, select.POLLIN)
        ready = poll.poll(0 if self.pieces else _TICK * 1000)
        # Capped, so that time spent suspended is not taken for a hang.
        self._watch(min(time.monotonic() - started, 2 * _TICK))
        for lane in (busy[descriptor] for descriptor, _ in ready):
            if lane in self.lanes and (done := self._receive(lane)):
                self._dispatch()
                yield done

    def _take(self, lane: _Lane, reply: Reply) -> tuple[int, Any]:
        assert lane.crew.take and lane.room and reply.result
        piece = lane.crew.take(reply.result, lane.room)
        with contextlib.suppress(OSError):  # it has died since
            worker.send(lane.channel, Request(NO_TASK, {}))
        return reply.task, piece

    def _dispatch(self) -> None:
        while self.waiting:
            # A GPU's decoding threads finish the last few tasks sooner than others would, even if those must wait.
            quick = [lane for lane in self.lanes if lane.crew.threads > 1 and lane.running != NO_TASK]
            last_few = len(self.waiting) <= len(quick)
            if idle := next((lane for lane in (quick if last_few else self.lanes) if lane.running is None), None):
                self._give(idle, self.waiting.popleft())
            elif short := next((crew for crew in self.crews if self._processes(crew) < crew.processes), None):
                self._fork(short)
            else:
                return

    def _processes(self, crew: Crew) -> int:
        return len({lane.pid for lane in self.lanes if lane.crew is crew})

    def _give(self, lane: _Lane, task: int) -> None:
        lane.running = task
        with contextlib.suppress(ConnectionError):  # a dead worker is noticed when its reply is due
            worker.send(lane.channel, Request(task, self.broken.get(task, {})))

    def _receive(self, lane: _Lane) -> tuple[int, bytes] | None:
        reply = worker.receive(lane.channel, Reply)
        if reply is None:
            self._after_death(lane.pid)
            return None
        if reply.failure:
            raise reply.failure.rebuilt()
        if reply.piece:
            self.pieces.append((lane, reply))
            return None
        if lane.running == reply.task:
            lane.running = None
        if reply.result is None:
            lane.flushing.add(reply.task)
            return None
        lane.flushing.discard(reply.task)
        return None if reply.task == NO_TASK or lane.crew.take else (reply.task, reply.result)

    def _watch(self, elapsed: float) -> None:
        for lane in self.lanes:
            watched = lane.running == NO_TASK or (lane.running is not None and lane.pulse[pulse.WATCHED])
            stuck = watched and lane.pulse[pulse.BEATS] == lane.beats
            lane.beats, lane.silence = lane.pulse[pulse.BEATS], lane.silence + elapsed if stuck else 0.0
            if lane.silence > self.timeout and lane.running == NO_TASK:
                raise _not_started(f"nothing came for {self.timeout:g} s; see --timeout")
            if lane.silence > self.timeout and lane.running is not None:
                reason = f"made the decoder hang: nothing came for {self.timeout:g} s (see --timeout)"
                self.broken[lane.running][lane.pulse[pulse.HOLDING]] = "hang", reason
                os.kill(lane.pid, signal.SIGKILL)
                self._reap(lane.pid)
                return

    def _after_death(self, pid: int) -> None:
        lanes = [lane for lane in self.lanes if lane.pid == pid]
        code = self._reap(pid)
        cause = str(signal.strsignal(-code)) if code < 0 else f"exit code {code}"
        if any(lane.running == NO_TASK for lane in lanes):
            raise _not_started(cause)
        if len(lanes) > 1:
            # Any thread may have caused it. With one thread a process, a second crash names its input.
            lanes[0].crew.threads = 1
            return
        task, held = lanes[0].running, lanes[0].pulse[pulse.HOLDING]
        self.deaths[task, held] += 1
        if self.deaths[task, held] < 2:
            return  # once may be chance, or someone's `kill`
        if task is None or held == pulse.NOTHING or code in (-signal.SIGKILL, -signal.SIGTERM):
            raise CollateError(
                f"a worker died twice on the same work ({cause})",
                "if memory ran out, lower --jobs; running the command again resumes it",
            )
        self.broken[task][held] = "crash", f"crashed the decoder ({cause})"

    def _reap(self, pid: int) -> int:
        """Wait for a worker that has died, and put its tasks back."""
        for lane in [lane for lane in self.lanes if lane.pid == pid]:
            self.lanes.remove(lane)
            lane.channel.close()
            self.waiting.extendleft(task for task in (lane.running, *lane.flushing) if task not in (None, NO_TASK))
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # the host program reaps its own children
            return 1

    def _fork(self, crew: Crew) -> None:
        pairs = [socket.socketpair() for _ in range(crew.threads)]
        pulses = [memoryview(mmap.mmap(-1, 8 * pulse.FIELDS)).cast("q") for _ in pairs]
        parent, room = os.getpid(), memoryview(mmap.mmap(-1, crew.room)) if crew.room else None
        with contextlib.ExitStack() as after:
            # Ctrl-C between a fork and the note of it would leave a worker unknown to the pool.
            held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            after.callback(signal.pthread_sigmask, signal.SIG_SETMASK, held)
            # A worker that collected the host's garbage, such as a decoder, would wait for threads that it lacks.
            if gc.isenabled():
                after.callback(gc.enable)
                gc.disable()
            # Python warns of threads in the parent. Workers take none of the locks that ours hold.
            after.enter_context(warnings.catch_warnings(action="ignore"))
            if pid := os.fork():
                for (ours, theirs), fields in zip(pairs, pulses, strict=True):
                    theirs.close()
                    self.lanes.append(_Lane(crew, pid, ours, fields, room))
                    if crew.on_gpu:
                        self._give(self.lanes[-1], NO_TASK)
                return
            try:
                for channel in (*(lane.channel for lane in self.lanes), *(ours for ours, _ in pairs)):
                    channel.close()
                become_worker(parent)
                lanes = [(crew.work, theirs, fields, room) for (_, theirs), fields in zip(pairs, pulses, strict=True)]
                for lane in lanes[1:]:
                    threading.Thread(target=worker.serve, args=lane, daemon=True).start()
                worker.serve(*lanes[0])
            finally:
                os._exit(1)


def _not_started(cause: str) -> CollateError:
    return CollateError(f"the GPU's worker did not start ({cause})", "check nvidia-smi, or use --device cpu")
