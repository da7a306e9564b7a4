"""The processor that this program runs on, as LLVM sees it."""

import llvmlite.binding as llvm

FEATURES = llvm.get_host_cpu_features()
LANES = 16 if FEATURES.get("avx512f") else 8  # float32 values in a vector
FUSES = FEATURES.get("fma", True)  # whether `a * b + c` can be rounded once: only an old x86 cannot


def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), FEATURES.flatten(), opt=3, jit=True)
