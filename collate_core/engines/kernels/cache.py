"""Keeps compiled kernels.

Starting Numba takes longer than a small job, even with its own cache. So Numba is imported only to compile a kernel
that this machine has not seen, and later runs hand the code straight to LLVM's linker or the GPU's driver.
"""

import contextlib
import os
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
from zlib_ng.zlib_ng import crc32

from collate_core.engines.kernels.host import FEATURES, Variant
from collate_core.system.cache import cache_folder, is_private, open_private
from collate_core.system.libraries import library_versions

_known: dict[Variant, bytes] = {}


@cache
def _folder() -> Path:
    """One for each user, processor and version of the code, so that users and machines can share a cache."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.parent.glob("*/*.py")))
    compilers = [library_versions().get(name) for name in ("llvmlite", "numba")]
    machine = f"{os.geteuid()} {llvm.get_process_triple()} {llvm.get_host_cpu_name()} {FEATURES.flatten()} {compilers}"
    return Path(cache_folder("kernels"), f"{crc32(code):08x}{crc32(machine.encode()):08x}")


def _checksum(variant: Variant, code: bytes) -> bytes:
    return crc32(code, crc32(repr(variant).encode())).to_bytes(4)


def is_compiled(variant: Variant) -> bool:
    if variant not in _known:
        with contextlib.suppress(OSError), open(_folder() / "-".join(variant), "rb", opener=open_private) as file:
            data = file.read()
            if is_private(file.fileno()) and data[4:] and data[:4] == _checksum(variant, data[4:]):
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
            with open(draft := _folder() / f".{os.urandom(8).hex()}", "xb", opener=open_private) as file:
                file.write(_checksum(variant, code) + code)
            draft.replace(_folder() / "-".join(variant))
    return _known[variant]
