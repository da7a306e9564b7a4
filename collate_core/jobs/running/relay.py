"""Runs a pool from a new interpreter. A program that has started CUDA cannot fork workers that use it."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from typing import NoReturn

from collate_core.engines import import_engines
from collate_core.jobs.running import worker
from collate_core.jobs.running.pool import Crew, Results, run_tasks
from collate_core.jobs.running.worker import NO_TASK, Failure, Reply, become_worker
from collate_core.spec.errors import CollateError
from collate_core.spec.options import RunOptions

# Not multiprocessing's spawn, which would run the user's script again.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def relay_tasks(crews: list[Crew], tasks: list[int], run: RunOptions) -> Results:
    """As `run_tasks`."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _START, str(os.getpid()), *map(str, sys.path)]
        process = subprocess.Popen(command, stdin=theirs.fileno(), close_fds=False)
    try:
        with suppress(ConnectionError):  # its death is noticed when a reply is due
            ours.sendall(pickle.dumps((crews, tasks, run)))
        while True:
            reply = worker.receive(ours, Reply)
            if reply is None:
                raise CollateError("the process that runs the GPU's workers died", "call again to resume")
            if reply.failure:
                raise reply.failure.rebuilt()
            if reply.task == NO_TASK:
                return
            yield reply.task, reply.result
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
        import_engines("cuda")
        with closing(run_tasks(*job)) as results:
            for task, result in results:
                worker.send(channel, Reply(task, result))
        worker.send(channel, Reply(NO_TASK))
    except Exception as error:
        worker.send(channel, Reply(NO_TASK, failure=Failure.of(error)))
    finally:
        os._exit(0)
