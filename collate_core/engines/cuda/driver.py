"""The few calls of CUDA's driver that the engine needs, and its errors in our words.

Torch could make them, but importing it and starting its kernels takes five seconds, and needs its CUDA build.
"""

import ctypes
import os
import threading
from ctypes import byref, c_char_p, c_int, c_uint64
from functools import cache
from typing import Any

from collate_core.engines.kernels.cache import compiled
from collate_core.engines.kernels.host import Variant
from collate_core.spec.errors import CollateError

_OUT_OF_MEMORY, _NOT_INITIALIZED, _NO_DEVICE = 2, 3, 100
_COMPUTE_MODE = 20
_SLEEP_WHILE_WAITING = 4  # by default a waiting thread spins, and takes a core from a decoder


@cache
def library() -> Any:
    """None where there is no driver. Loading it does not start it."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def is_started() -> bool:
    """If so, no process that is forked from this one can use CUDA. `torch.cuda.is_available()` is enough."""
    return library() is not None and library().cuDeviceGetCount(byref(c_int())) != _NOT_INITIALIZED


def is_exclusive(device: str) -> bool:
    """Whether only one process may use it. This starts CUDA, but makes no context."""
    handle, mode = c_int(), c_int()
    failed = library().cuInit(0) or library().cuDeviceGet(byref(handle), int(device.partition(":")[2] or 0))
    return not (failed or library().cuDeviceGetAttribute(byref(mode), _COMPUTE_MODE, handle.value)) and mode.value != 0


def check_installed(device: str) -> None:
    if library() is None:
        raise CollateError(f"--device {device} was asked for, but there is no NVIDIA driver", "use --device cpu")


class Gpu:
    """A device and its context, for all the threads of a process."""

    def __init__(self, device: str) -> None:
        self.name, self.number = device, int(device.partition(":")[2] or 0)
        check_installed(device)
        self._driver = library()
        self._functions: dict[Variant, int] = {}
        self._loading = threading.Lock()
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")  # a context then starts in half the time
        count = self._count()
        if self.number >= count:
            found = f"only {count} CUDA device{'s' * (count > 1)}" if count else "no CUDA GPU"
            raise CollateError(f"--device {device} was asked for, but there is {found}", "use --device cpu")
        handle = self.made("cuDeviceGet", self.number)
        self.call("cuDevicePrimaryCtxSetFlags_v2", handle, _SLEEP_WHILE_WAITING)
        self._context = self.made("cuDevicePrimaryCtxRetain", handle)

    def _count(self) -> int:
        if self._driver.cuInit(0) == _NO_DEVICE:
            return 0
        self.call("cuInit", 0)
        return self.made("cuDeviceGetCount")

    def enter(self) -> None:
        """A thread calls this before its other calls."""
        self.call("cuCtxSetCurrent", self._context)

    def call(self, function: str, *arguments: Any) -> None:
        """Each integer fills a 64-bit register, which serves for any C type that the driver takes."""
        code = getattr(self._driver, function)(*(c_uint64(a) if isinstance(a, int) else a for a in arguments))
        if code == _OUT_OF_MEMORY:
            raise CollateError(
                f"{self.name} ran out of memory",
                "stop other programs that use the GPU, make the samples smaller, or use --device cpu",
            )
        if code:
            cause = c_char_p(b"unknown error")
            self._driver.cuGetErrorString(code, byref(cause))
            raise CollateError(
                f"{self.name} failed ({function}: {(cause.value or b'').decode()})",
                "check nvidia-smi, or use --device cpu",
            )

    def made(self, function: str, *arguments: Any) -> int:
        """For a call whose first argument receives its result."""
        result = c_uint64()
        self.call(function, byref(result), *arguments)
        return result.value

    def function(self, variant: Variant) -> int:
        with self._loading:
            if variant not in self._functions:
                module = self.made("cuModuleLoadData", compiled(variant))
                self._functions[variant] = self.made("cuModuleGetFunction", module, b"kernel")
            return self._functions[variant]


_opening = threading.Lock()
_gpus: dict[str, Gpu] = {}


def open_gpu(device: str) -> Gpu:
    with _opening:
        if device not in _gpus:
            _gpus[device] = Gpu(device)
        return _gpus[device]
