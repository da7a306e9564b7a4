"""Links compiled kernels into this process."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm

from collate_core.engines.kernels.cache import compiled
from collate_core.engines.kernels.host import host_machine

Kernel = Callable[..., int]

_lock = threading.Lock()
_linkers: list[llvm.ExecutionEngine] = []  # each owns a kernel's code


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


# A DataLoader may fork while another thread compiles.
os.register_at_fork(after_in_child=_renew_lock)


@cache
def kernel(*name_and_dtypes: str) -> Kernel:
    """A function of three addresses or counts, which runs without the GIL."""
    variant = "cpu", *name_and_dtypes
    with _lock:
        _linkers.append(linker := llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine()))
        linker.add_object_file(llvm.ObjectFileRef.from_data(compiled(variant)))
        linker.finalize_object()
        return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(linker.get_function_address("_".join(variant)))
