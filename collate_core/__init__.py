"""Turn videos, frames and arrays into normalized, windowed, sharded safetensors."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from collate_core.disk.verify import verify
    from collate_core.jobs.normalize import fit_stats, normalize
    from collate_core.jobs.pack import pack
    from collate_core.jobs.scan import scan
    from collate_core.plan.windows import windows
    from collate_core.spec.errors import CollateError, DataError, UsageError
    from collate_core.training.batch import Batch
    from collate_core.training.crop import Crop
    from collate_core.training.dataset import open_pack
    from collate_core.training.normalize import Normalize
    from collate_core.training.stack import stack
    from collate_core.training.unflatten import unflatten

__all__ = [
    "Batch",
    "CollateError",
    "Crop",
    "DataError",
    "Normalize",
    "UsageError",
    "fit_stats",
    "normalize",
    "open_pack",
    "pack",
    "scan",
    "stack",
    "unflatten",
    "verify",
    "windows",
]

# Names load on first use: importing torch takes longer than many whole jobs.
_MODULES = {
    "Batch": "training.batch",
    "CollateError": "spec.errors",
    "Crop": "training.crop",
    "DataError": "spec.errors",
    "Normalize": "training.normalize",
    "UsageError": "spec.errors",
    "fit_stats": "jobs.normalize",
    "normalize": "jobs.normalize",
    "open_pack": "training.dataset",
    "pack": "jobs.pack",
    "scan": "jobs.scan",
    "stack": "training.stack",
    "unflatten": "training.unflatten",
    "verify": "disk.verify",
    "windows": "plan.windows",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
