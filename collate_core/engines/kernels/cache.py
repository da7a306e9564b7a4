"""Keeps compiled kernels.

Starting Numba takes longer than a small job, even with its own cache. So Numba is imported only to compile a kernel
that this machine has not seen, and later runs hand the code straight to LLVM's linker or the GPU's driver.
"""

import contextlib
import os
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from zlib_ng.zlib_ng import crc32

from collate_core.engines.kernels.host import FEATURES
from collate_core.spec.cache import cache_folder

Variant = tuple[str, ...]  # a kernel's engine, name and dtypes, such as ("cpu", "convert", "uint8", "float16")

_known: dict[Variant, bytes] = {}


@cache
def _folder() -> Path:
    """One folder for each processor and each version of the code, so that machines can share a home folder."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.parent.glob("*/*.py")))
    machine = f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {FEATURES.flatten()} {llvmlite.__version__}"
    return Path(cache_folder("kernels"), f"{crc32(code):08x}{crc32(machine.encode()):08x}")


def is_compiled(variant: Variant) -> bool:
    if variant not in _known:
        with contextlib.suppress(OSError):
            data = (_folder() / "-".join(variant)).read_bytes()
            if data[4:] and data[:4] == crc32(data[4:]).to_bytes(4):
                _known[variant] = data[4:]
    return variant in _known


def compiled(variant: Variant) -> bytes:
    """Object code for the CPU, or PTX for a GPU."""
    if not is_compiled(variant):
        from collate_core.engines.kernels.compiler import compile_kernel

        code = _known[variant] = compile_kernel(variant)
        # Without a writable cache the job still runs; it compiles each time.
        with contextlib.suppress(OSError):
            _folder().mkdir(parents=True, exist_ok=True)
            draft = _folder() / f".{os.urandom(8).hex()}"
            draft.write_bytes(crc32(code).to_bytes(4) + code)
            draft.replace(_folder() / "-".join(variant))
    return _known[variant]
