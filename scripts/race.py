"""Times whole commands against each other: runs taken in turn, medians, and peak memory."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

# Peers get their best case: one thread a process, and an allocator that keeps its pages.
PEER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}


@dataclass
class Entrant:
    name: str
    command: str  # for bash
    environment: dict[str, str] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0  # of its largest process
    failure: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def run_once(entrant: Entrant, out: Path, cpu_time: bool = False) -> float:
    """`out` is what the command writes. It is deleted, and the disk is left idle, before the clock starts."""
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", entrant.command],
            env=os.environ | entrant.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            entrant.failure = (log.read().decode(errors="replace").strip().splitlines() or ["no message"])[-1]
    entrant.peak_bytes = max(entrant.peak_bytes, usage.ru_maxrss * 1024)
    return usage.ru_utime + usage.ru_stime if cpu_time else seconds


def warm(inputs: Path) -> None:
    """An idle machine may drop its page cache, and the next to run would pay for that."""
    for path in {path.stat().st_ino: path for path in inputs.rglob("*") if path.is_file()}.values():
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass


def race(entrants: list[Entrant], out: Path, runs: int, inputs: Path | None = None, cpu_time: bool = False) -> None:
    """Fill in each entrant's times. One that fails is reported, not timed."""
    for _ in range(runs):
        for entrant in entrants:
            if entrant.failure is None:
                if inputs:
                    warm(inputs)
                entrant.seconds.append(run_once(entrant, out, cpu_time))
    shutil.rmtree(out, ignore_errors=True)
