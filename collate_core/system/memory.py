"""Memory that starts on a boundary, and memory that is used again."""

import ctypes
import mmap

import numpy as np

CACHE_LINE, PAGE = 64, mmap.PAGESIZE
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def aligned(count: int, dtype: type | np.dtype = np.uint8, boundary: int = CACHE_LINE) -> np.ndarray:
    """Zeros. On a cache line, no vector straddles two; on a page, the disk can read and write them directly."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + boundary, np.uint8)
    return raw[-raw.ctypes.data % boundary :][:size].view(dtype)


def keep_freed_blocks(largest: int, total: int) -> None:
    """Faulting their pages in again, for each file, chunk or layer of a model, can cost more than filling them."""
    if hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_MMAP_THRESHOLD, largest)
        libc.mallopt(_TRIM_THRESHOLD, total)
