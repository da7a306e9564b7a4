"""The processor that this program runs on, as LLVM sees it."""

import llvmlite.binding as llvm

Variant = tuple[str, ...]  # a kernel's engine, name and dtypes, such as ("cpu", "convert", "uint8", "float16")

FEATURES = llvm.get_host_cpu_features()
LANES = 16 if FEATURES.get("avx512f") else 8  # float32 values in a vector
FUSES = FEATURES.get("fma", True)  # whether `a * b + c` can be rounded once: only an old x86 cannot
HALVES = FEATURES.get("f16c", True)  # whether it has instructions for float16: an old or virtual x86 may not


def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), FEATURES.flatten(), opt=3, jit=True)
