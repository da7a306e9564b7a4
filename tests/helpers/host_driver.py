"""A stand-in for NVIDIA's driver. Its device memory is the host's, and it runs the GPU's kernels a thread at a time."""

import ctypes
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from collate_core.engines.cuda import driver
from collate_core.engines.kernels.compiler import lowered
from collate_core.engines.kernels.host import host_machine

MEMORY = 1 << 32
# With one thread and no queue, these have nothing to do. Any other call that is not defined below is an error.
_NEEDLESS = {
    *(
        "cuDeviceGet",
        "cuDevicePrimaryCtxSetFlags_v2",
        "cuDevicePrimaryCtxRetain",
        "cuCtxSetCurrent",
        "cuGetErrorString",
    ),
    *("cuStreamCreate", "cuStreamSynchronize", "cuStreamWaitEvent", "cuEventCreate", "cuEventRecord"),
}
_EVERY_THREAD = """
declare i64 @body(i64, i64, i64)
define void @launch(i64 %table, i64 %count) {
start:
  br label %again
again:
  %number = phi i64 [0, %start], [%next, %again]
  call i64 @body(i64 %table, i64 %number, i64 0)
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %again, label %end
end:
  ret void
}
"""


@cache
def _linked(variant):
    module = lowered(variant, "body")
    loop = llvm.parse_assembly(_EVERY_THREAD)
    loop.triple, loop.data_layout = module.triple, module.data_layout
    module.link_in(loop)
    linker = llvm.create_mcjit_compiler(module, host_machine())
    linker.finalize_object()
    return linker, linker.get_function_address("launch")


class HostDriver:
    compute_mode = 0

    def __init__(self):
        self.blocks, self.peak, self.started = {}, 0, False

    def __getattr__(self, name):
        def call(*arguments):
            plain = [a.value if isinstance(a, ctypes.c_uint64) else getattr(a, "_obj", a) for a in arguments]
            return 0 if name in _NEEDLESS else getattr(HostDriver, "_" + name.removesuffix("_v2"))(self, *plain) or 0

        return call

    def _cuInit(self, flags):
        self.started = True

    def _cuDeviceGetCount(self, count):
        count.value = 1
        return 0 if self.started else 3

    def _cuDeviceGetAttribute(self, value, attribute, device):
        value.value = {20: self.compute_mode}[attribute]

    def _cuMemAlloc(self, address, size, flags=0):
        if size > MEMORY:
            return 2
        block = np.full(size, 0xA5, np.uint8)
        address.value, self.blocks[block.ctypes.data] = block.ctypes.data, block
        self.peak = max(self.peak, sum(map(len, list(self.blocks.values()))))
        return 0

    def _cuMemFree(self, address):
        self.blocks.pop(address, None)

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def _cuModuleLoadData(self, module, ptx):
        module.value = _linked(tuple(ptx.decode().split()))[1]

    def _cuModuleGetFunction(self, function, module, name):
        function.value = module

    def _cuLaunchKernel(self, function, blocks, _y, _z, threads, *others):
        table, count = (ctypes.c_int64.from_address(place).value for place in others[-2])
        assert 0 < count <= blocks * threads
        ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(function)(table, count)

    _cuMemHostAlloc, _cuMemFreeHost, _cuMemcpyDtoHAsync = _cuMemAlloc, _cuMemFree, _cuMemcpyHtoDAsync


def install(monkeypatch):
    stand_in = HostDriver()
    monkeypatch.setattr(driver, "library", lambda: stand_in)
    monkeypatch.setattr(driver, "compiled", lambda variant: " ".join(variant).encode())
    monkeypatch.setattr(driver, "_gpus", {})
    return stand_in
