"""Memory that starts on a boundary."""

import mmap

import numpy as np

CACHE_LINE, PAGE = 64, mmap.PAGESIZE


def aligned(count: int, dtype: type | np.dtype = np.uint8, boundary: int = CACHE_LINE) -> np.ndarray:
    """Zeros. On a cache line, no vector straddles two; on a page, the disk can read and write them directly."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + boundary, np.uint8)
    return raw[-raw.ctypes.data % boundary :][:size].view(dtype)
