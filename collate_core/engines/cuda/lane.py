"""One thread's way to a GPU: memory, copies and launches, in the order of a stream of its own.

So one thread's upload, another's kernels and a third's download overlap.
"""

import contextlib
import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from collate_core.engines.cuda.driver import Gpu, open_gpu
from collate_core.spec.errors import CollateError

_APART_FROM_DEFAULT_STREAM, _UNTIMED, _DEFAULT_STREAM = 1, 2, 0
_THREADS_A_BLOCK = 128


def _free(gpu: Gpu, function: str, address: int) -> None:
    with contextlib.suppress(CollateError):  # a GPU that has failed says so to every call
        gpu.enter()
        gpu.call(function, address)


class Memory:
    """Bytes on the device, for as long as this is held."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.size, self.address = size, gpu.made("cuMemAlloc_v2", max(size, 1))
        weakref.finalize(self, _free, gpu, "cuMemFree_v2", self.address)


class Lane:
    def __init__(self, device: str) -> None:
        self.gpu = open_gpu(device)
        self.gpu.enter()
        self._stream = self.gpu.made("cuStreamCreate", _APART_FROM_DEFAULT_STREAM)
        self._decoded = self.gpu.made("cuEventCreate", _UNTIMED)
        self._scratch: dict[str, Memory] = {}
        self._staging = np.empty(0, np.uint8)

    def pinned(self, size: int) -> np.ndarray:
        """Host bytes that the device reads and writes by itself."""
        address = self.gpu.made("cuMemHostAlloc", max(size, 1), 0)
        block: Any = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(block, _free, self.gpu, "cuMemFreeHost", address)
        return np.frombuffer(block, np.uint8)

    def staging(self, size: int) -> np.ndarray:
        """Pinned bytes, the same ones each time: `wait` for their upload before asking again."""
        if len(self._staging) < size:
            self._staging = self.pinned(_generous(size))
        return self._staging[:size]

    def scratch(self, purpose: str, size: int) -> int:
        """Device bytes, the same ones for each call with this purpose."""
        if purpose not in self._scratch or self._scratch[purpose].size < size:
            self.wait()
            self._scratch.pop(purpose, None)
            self._scratch[purpose] = Memory(self.gpu, _generous(size))
        return self._scratch[purpose].address

    def send(self, purpose: str, array: np.ndarray) -> int:
        """Upload to scratch, and say where that is."""
        address = self.scratch(purpose, array.nbytes)
        self.upload(address, array)
        return address

    def keep(self, array: np.ndarray) -> Memory:
        memory = Memory(self.gpu, array.nbytes)
        self.upload(memory.address, np.ascontiguousarray(array))
        return memory

    def upload(self, address: int, array: np.ndarray) -> None:
        """The driver has copied a plain array by the time this returns, but reads a pinned one later."""
        self.gpu.call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: np.ndarray, address: int) -> None:
        # The driver would hold up other threads while it waited to fill a plain array.
        self.wait()
        self.gpu.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, self._stream)
        self.wait()

    def launch(self, name_and_dtypes: Sequence[str], threads: int, table: int) -> None:
        values = (ctypes.c_uint64 * 2)(table, threads)
        places = (ctypes.c_uint64 * 2)(ctypes.addressof(values), ctypes.addressof(values) + 8)
        function, blocks = self.gpu.function(("cuda", *name_and_dtypes)), -(-threads // _THREADS_A_BLOCK)
        self.gpu.call("cuLaunchKernel", function, blocks, 1, 1, _THREADS_A_BLOCK, 1, 1, 0, self._stream, places, 0)

    def follow_decoder(self) -> None:
        """FFmpeg fills its frames on the default stream. What is queued from now on waits for that."""
        self.gpu.call("cuEventRecord", self._decoded, _DEFAULT_STREAM)
        self.gpu.call("cuStreamWaitEvent", self._stream, self._decoded, 0)

    def wait(self) -> None:
        self.gpu.call("cuStreamSynchronize", self._stream)


def _generous(size: int) -> int:
    """Freeing stalls the whole device, so a buffer that grows should do so seldom."""
    return max(1 << 16, size + size // 4)
