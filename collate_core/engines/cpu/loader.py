"""Loads kernels as machine code.

Starting Numba takes longer than a small job, even with its own cache. So Numba is imported only to compile a kernel
that this machine has not seen; the object code is kept, and later runs hand it straight to LLVM's linker.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from zlib_ng.zlib_ng import crc32

from collate_core.spec.cache import cache_folder

Kernel = Callable[..., int]
Variant = tuple[str, ...]  # a kernel's name and its dtypes, such as ("convert", "uint8", "float16")

_FEATURES = llvm.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8  # float32 values in a vector
_lock = threading.Lock()
_linked: dict[Variant, tuple[Kernel, llvm.ExecutionEngine]] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


# A DataLoader may fork while another thread compiles.
os.register_at_fork(after_in_child=_renew_lock)


def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _FEATURES.flatten(), opt=3, jit=True)


@cache
def _folder() -> Path:
    """One folder for each processor and each version of the code, so that machines can share a home folder."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    machine = f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {_FEATURES.flatten()} {llvmlite.__version__}"
    return Path(cache_folder("kernels"), f"{crc32(code):08x}{crc32(machine.encode()):08x}")


def _stored(variant: Variant) -> bytes | None:
    try:
        data = (_folder() / "-".join(variant)).read_bytes()
    except OSError:
        return None
    return data[4:] if data[4:] and data[:4] == crc32(data[4:]).to_bytes(4) else None


def _compile(variant: Variant) -> bytes:
    from collate_core.engines.cpu.compiler import compile_kernel

    code = compile_kernel(variant, host_machine())
    # Without a writable cache the job still runs; it compiles each time.
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        draft = _folder() / f".{os.urandom(8).hex()}"
        draft.write_bytes(crc32(code).to_bytes(4) + code)
        draft.replace(_folder() / "-".join(variant))
    return code


def is_compiled(variant: Variant) -> bool:
    return variant in _linked or _stored(variant) is not None


def kernel(*variant: str) -> Kernel:
    """A function of three addresses or counts, which runs without the GIL."""
    with _lock:
        if variant not in _linked:
            linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
            linker.add_object_file(llvm.ObjectFileRef.from_data(_stored(variant) or _compile(variant)))
            linker.finalize_object()
            signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
            _linked[variant] = signature(linker.get_function_address("_".join(variant))), linker
        return _linked[variant][0]
