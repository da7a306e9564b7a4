"""The versions of the libraries whose release can change a decoded or computed value."""

import contextlib
import os
import sys

from collate_core import __version__

_LIBRARIES = ("av", "llvmlite", "numba", "numpy", "pillow", "pyarrow")


def library_versions() -> dict[str, str]:
    """From the names of the dist-info folders: importing `importlib.metadata` alone costs a tenth of a small job."""
    found: dict[str, str] = {}
    for folder in reversed(sys.path):
        with contextlib.suppress(OSError):
            names = (
                name.removesuffix(".dist-info") for name in os.listdir(folder or ".") if name.endswith(".dist-info")
            )
            found |= {name.lower(): version for name, _, version in (name.partition("-") for name in names)}
    return {"collate-tool": __version__} | {name: found[name] for name in _LIBRARIES if name in found}
