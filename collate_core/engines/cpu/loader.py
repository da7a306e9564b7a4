"""Links compiled kernels into this process."""

import ctypes
import os
import threading
from collections.abc import Callable

import llvmlite.binding as llvm

from collate_core.engines.kernels.cache import compiled
from collate_core.engines.kernels.host import Variant, host_machine

Kernel = Callable[..., int]

_lock = threading.Lock()
_linked: dict[Variant, tuple[Kernel, llvm.ExecutionEngine]] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


# A DataLoader may fork while another thread compiles.
os.register_at_fork(after_in_child=_renew_lock)


def kernel(*name_and_dtypes: str) -> Kernel:
    """A function of three addresses or counts, which runs without the GIL."""
    variant = "cpu", *name_and_dtypes
    with _lock:
        if variant not in _linked:
            linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
            linker.add_object_file(llvm.ObjectFileRef.from_data(compiled(variant)))
            linker.finalize_object()
            signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
            _linked[variant] = signature(linker.get_function_address("_".join(variant))), linker
        return _linked[variant][0]
