"""Memory for the reader's batches. A fresh block's page faults cost more than filling it, so blocks are used again.

A block comes back only when the last tensor, view or array on it is gone: what a user holds is never written to.
"""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch

from collate_core.spec.dtypes import numpy_dtype

CPU = torch.device("cpu")
_SMALL = 1 << 18  # malloc keeps blocks below this size by itself
_IDLE_BYTES = 1 << 30
_IDLE_BLOCKS = 16
_ALIGNMENT = 64
# No lock: a finalizer may run on a thread that is already in here. Each step on the dict is atomic.
_idle: dict[int, np.ndarray] = {}


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)] = block
    kept = 0
    for age, (key, idle) in enumerate(reversed(_idle.copy().items())):
        kept += len(idle)
        if kept > _IDLE_BYTES or age >= _IDLE_BLOCKS:
            _idle.pop(key, None)


def _take(size: int) -> np.ndarray:
    for key, block in reversed(_idle.copy().items()):
        if size <= len(block) <= 2 * size and (taken := _idle.pop(key, None)) is not None:
            return taken
    # The spare eighth lets padded batches of nearly one size share a block. Untouched pages cost nothing.
    block = np.empty(size + size // 8, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :]


def _lend(size: int) -> np.ndarray:
    block = _take(size)
    # NumPy follows a view's bases no further than a memoryview, so every view of `lent` keeps it alive.
    lent = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lent, _give_back, block).atexit = False
    return lent


def new_tensor(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """An uninitialized tensor."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL:
        return torch.empty(shape, dtype=dtype, device=CPU)
    # Detached, since autograd refuses some changes in place to a view.
    return torch.from_numpy(_lend(size)).view(dtype).view(shape).detach()


def pinned_tensor(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Memory that a GPU copies from fastest. Torch uses it again by itself."""
    return torch.empty(shape, dtype=dtype, device=CPU, pin_memory=True)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
    return tensor.numpy(force=True)  # a transform's may have gradients
