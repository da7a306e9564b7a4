"""Turn videos, frames and arrays into normalized, windowed, sharded safetensors."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from collate_core.disk.verify import verify as verify
    from collate_core.jobs.normalize import fit_stats as fit_stats
    from collate_core.jobs.normalize import normalize as normalize
    from collate_core.jobs.pack import pack as pack
    from collate_core.jobs.scan import scan as scan
    from collate_core.plan.windows import windows as windows
    from collate_core.spec.errors import CollateError as CollateError
    from collate_core.spec.errors import DataError as DataError
    from collate_core.spec.errors import UsageError as UsageError
    from collate_core.training.batch import Batch as Batch
    from collate_core.training.crop import Crop as Crop
    from collate_core.training.dataset import open_pack as open_pack
    from collate_core.training.normalize import Normalize as Normalize
    from collate_core.training.stack import stack as stack
    from collate_core.training.unflatten import unflatten as unflatten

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
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
