"""Whether a device is there, and how many workers feed it."""

from collate_core.jobs.pool import Shape
from collate_core.spec.errors import CollateError
from collate_core.spec.options import RunOptions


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
    return Shape(run.cores) if run.device == "cpu" else Shape(1, min(run.cores, 8))
