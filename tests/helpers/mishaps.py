"""Small inputs, and ways to make a job go wrong at a chosen moment."""

import gc
import itertools
import os
import signal
import subprocess
import time
import traceback
from pathlib import Path

import numpy as np

from collate_core import sources
from collate_core.disk.journal import Journal
from command import ENVIRONMENT

SHARDS = {"window": 8, "batch_size": 4, "shard_size": "200KB", "jobs": 1}
FLAGS = "--window 8 --batch-size 4 --shard-size 200KB"


def write_arrays(folder="arrays", count=12, steps=400, channels=32, spoiled=()):
    """A spoiled file holds NaNs, which only reading it can find."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        values = np.random.default_rng(number).normal(number, 2, (steps, channels)).astype(np.float32)
        if number in spoiled:
            values[[20, steps // 2, steps - 50], 1] = np.nan
        np.save(f"{folder}/{number}.npy", values)
    return folder


def forked(work):
    """Run `work` in a child process, and return its exit code."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def killed_at_step(step, work):
    """SIGKILL just before the job's step-th sync, rename or removal. False if it has fewer, and so finishes."""

    def run():
        steps, job = itertools.count(), os.getpid()

        def counting(call):
            def counted(*args, **keywords):
                if os.getpid() == job and next(steps) == step:
                    os.kill(job, signal.SIGKILL)
                return call(*args, **keywords)

            return counted

        for name in ("fsync", "replace", "unlink", "rmdir"):
            setattr(os, name, counting(getattr(os, name)))
        work()

    code = forked(run)
    assert code in (0, -signal.SIGKILL)
    return bool(code)


def at(stage, share, action):
    """A `progress` callback that acts once, when this share of a stage is done."""
    pending = [action]

    def progress(title, done, total, unit):
        if title == stage and done >= share * total and pending:
            pending.pop()()

    return progress


def killed_at(stage, share, work):
    """SIGKILL at this share of a stage, once the journal has caught up. `work` takes `progress`."""

    def die():
        for journal in [item for item in gc.get_objects() if type(item) is Journal]:
            journal.commit()
        os.kill(os.getpid(), signal.SIGKILL)

    def run():
        gc.freeze()  # so that only this job's objects are searched
        work(at(stage, share, die))

    assert forked(run) == -signal.SIGKILL


def note_reads(monkeypatch, log="reads.log"):
    """Workers note each file that they read. The function returned gives the names since its last call."""
    path = Path(log).absolute()

    def noting(read):
        def noted(source, *more):
            with path.open("a") as file:
                print(Path(source.file.path).name, file=file)
            return read(source, *more)

        return noted

    def names():
        found = set(path.read_text().split()) if path.exists() else set()
        path.unlink(missing_ok=True)
        return found

    for name in ("open_array", "read_pictures"):
        monkeypatch.setattr(sources, name, noting(getattr(sources, name)))
    return names


def start(*arguments, **settings):
    """The command, in a session of its own."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | ENVIRONMENT
    return subprocess.Popen(["collate-tool", *arguments], env=environment, start_new_session=True, **pipes | settings)


def living():
    """The id, parent, session and command line of each process that has not ended."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent, _, session = (folder / "stat").read_text().rpartition(")")[2].split()[:4]
            if state != "Z":
                yield int(folder.name), int(parent), int(session), (folder / "cmdline").read_text()
        except (OSError, ValueError):
            continue


def in_session(leader):
    return [pid for pid, _, session, _ in living() if session == leader]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found
