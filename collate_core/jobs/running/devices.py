"""Which workers a device gets. Both engines give the same bytes, so a GPU's workers share a job with the CPU's."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from collate_core.engines import open_engine
from collate_core.jobs.running.pool import Crew, Results, run_tasks
from collate_core.jobs.running.worker import Worker
from collate_core.spec.options import RunOptions

# An H100's seven decoders are kept busy by 12 threads. More than four in one process queue for the interpreter's lock.
_DECODERS, _MOST_THREADS, _MOST_PROCESSES, _CORES_A_PROCESS = 12, 4, 6, 3
_BEHIND_THE_GPU = 15  # a niceness: whenever a GPU's thread waits for a core, its decoder stands idle


class DeviceWork(NamedTuple):
    start: Callable[[str], Worker]  # called once in each worker thread, with that thread's device
    suits_nvdec: Callable[[], bool] | None = None


def check_driver(device: str) -> None:
    """Never starts CUDA, which would break it for the workers that are forked later."""
    if device != "cpu":
        from collate_core.engines.cuda.driver import check_installed

        check_installed(device)


def check_device(run: RunOptions) -> None:
    """For a job that had no work for its device. Otherwise the workers find out, without holding up the rest."""
    if run.device != "cpu":
        list(run_on_device(DeviceWork(_start_idle), [], run))


def _start_idle(device: str) -> Worker:
    open_engine(device)
    return lambda task, broken: None


def crews_for(work: DeviceWork, run: RunOptions) -> list[Crew]:
    if run.device == "cpu":
        return [Crew(partial(work.start, "cpu"), run.cores)]
    decodes = bool(work.suits_nvdec and work.suits_nvdec())
    processes = min(_MOST_PROCESSES, -(-run.cores // _CORES_A_PROCESS)) if decodes else 1
    if processes > 1 and _is_exclusive(run):
        processes = 1
    threads = min(_MOST_THREADS, -(-_DECODERS // processes)) if decodes else 1
    on_gpu = Crew(partial(work.start, run.device), processes, threads, on_gpu=True)
    return [on_gpu, Crew(partial(_start_beside_gpu, work, _BEHIND_THE_GPU * decodes), run.cores - processes)]


def _is_exclusive(run: RunOptions) -> bool:
    from collate_core.engines.cuda.driver import is_exclusive, is_started

    if is_started():
        return is_exclusive(run.device)
    # Asked in a worker, since asking starts CUDA.
    ((_, answer),) = run_tasks([Crew(lambda: lambda task, broken: is_exclusive(run.device), 1)], [0], run)
    return msgspec.msgpack.decode(answer, type=bool)


def _start_beside_gpu(work: DeviceWork, niceness: int) -> Worker:
    os.nice(niceness)
    return work.start("cpu")


def run_on_device(work: DeviceWork, tasks: list[int], run: RunOptions) -> Results:
    """As `run_tasks`."""
    if _forks_are_spoiled(run.device):
        from collate_core.jobs.running.relay import relay_tasks

        return relay_tasks(crews_for(work, run), tasks, run)
    return run_tasks(crews_for(work, run), tasks, run)


def _forks_are_spoiled(device: str) -> bool:
    if device == "cpu":
        return False
    from collate_core.engines.cuda.driver import is_started

    return is_started()
