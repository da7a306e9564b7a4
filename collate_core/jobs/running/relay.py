"""Runs a pool from a new interpreter. A program that has started CUDA cannot fork workers that use it."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NoReturn

from collate_core.jobs.running import worker
from collate_core.jobs.running.pool import Shape, become_worker, run_tasks
from collate_core.jobs.running.worker import Failure, Reply, Work
from collate_core.spec.errors import CollateError

# Not multiprocessing's spawn, which would run the user's script again.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def relay_tasks(work: Work, tasks: list[int], shape: Shape, timeout: float) -> Iterator[tuple[int, bytes]]:
    """As `run_tasks`."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _START, str(os.getpid()), *map(str, sys.path)]
        process = subprocess.Popen(command, stdin=theirs.fileno(), close_fds=False)
    try:
        with suppress(ConnectionError):  # its death is noticed when a reply is due
            ours.sendall(pickle.dumps((work, tasks, shape, timeout)))
        for _ in tasks:
            reply = worker.receive(ours, Reply)
            if reply is None:
                raise CollateError("the process that runs the GPU's workers died", "call again to resume")
            if reply.failure:
                raise reply.failure.rebuilt()
            yield reply.task, reply.result or b""
    finally:
        process.terminate()
        process.wait()
        ours.close()


def serve(parent: int) -> NoReturn:
    become_worker(parent)
    channel = socket.socket(fileno=sys.stdin.fileno())
    # Leaving by an exception lets the pool end its workers and wait for them.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
    try:
        # It comes from this library in the parent process, over a socket that no one else holds.
        job = pickle.load(sys.stdin.buffer)
        import collate_core.engines.torch.engine  # noqa: F401  once, for all the workers

        with closing(run_tasks(*job)) as results:
            for task, result in results:
                worker.send(channel, Reply(task, result))
    except Exception as error:
        worker.send(channel, Reply(-1, failure=Failure.of(error)))
    finally:
        os._exit(0)
