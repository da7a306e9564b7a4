"""Whether a device is there, and how many workers feed it."""

import ctypes
from collections.abc import Iterator

from collate_core.jobs.running.pool import Shape, run_tasks
from collate_core.jobs.running.worker import Work
from collate_core.spec.errors import CollateError
from collate_core.spec.options import RunOptions

# An H100's seven decoders are kept busy by 16 threads. More than four in one process queue for the interpreter's lock,
# and each process costs half a gigabyte of the GPU's memory.
_MOST_THREADS, _MOST_PROCESSES = 4, 8
_CUDA_ERROR_NOT_INITIALIZED = 3


def check_device(device: str) -> None:
    """Never starts CUDA, which would break it for the workers that are forked later."""
    if device == "cpu":
        return
    import torch

    count = torch.cuda.device_count()
    if int(device.partition(":")[2] or 0) >= count:
        found = f"only {count} CUDA device{'s' * (count > 1)}" if count else "no CUDA GPU"
        build = "" if torch.version.cuda else f" (torch {torch.__version__} was built without CUDA)"
        raise CollateError(f"--device {device} was asked for, but there is {found}{build}", "use --device cpu")


def worker_shape(run: RunOptions) -> Shape:
    if run.device == "cpu":
        return Shape(run.cores)
    threads = min(_MOST_THREADS, -(-run.cores // _MOST_THREADS))
    return Shape(min(_MOST_PROCESSES, run.cores // threads), threads)


def run_on_device(work: Work, tasks: list[int], run: RunOptions) -> Iterator[tuple[int, bytes]]:
    """As `run_tasks`, with workers that suit the job's device."""
    if _forks_are_spoiled(run.device):
        from collate_core.jobs.running.relay import relay_tasks

        return relay_tasks(work, tasks, worker_shape(run), run.timeout)
    return run_tasks(work, tasks, worker_shape(run), run.timeout)


def _forks_are_spoiled(device: str) -> bool:
    """Asks the driver: `torch.cuda.is_available()` is enough to start it, and torch keeps no note of that."""
    if device == "cpu":
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED
