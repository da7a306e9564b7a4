"""The folder for what can be made again: compiled kernels, and the journals of unfinished fits."""

import os


def cache_folder(kind: str) -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("COLLATE_CACHE") or os.path.join(base, "collate-tool"), kind)
