"""Compiles a kernel with Numba into object code that needs nothing of Numba to run."""

import llvmlite.binding as llvm
from numba import cfunc, types

from collate_core.engines.cpu import picture_kernels, value_kernels

_BUILDERS = {
    "render": picture_kernels.render_kernel,
    "tone": picture_kernels.tone_kernel,
    "convert": value_kernels.convert_kernel,
    "accumulate": value_kernels.accumulate_kernel,
}


def compile_kernel(variant: tuple[str, ...], machine: llvm.TargetMachine) -> bytes:
    function = _BUILDERS[variant[0]](*variant[1:])  # type: ignore[operator]
    compiled = cfunc(types.int64(types.int64, types.int64, types.int64), error_model="numpy")(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = "_".join(variant)
        elif not value.is_declaration:
            value.linkage = "internal"
    # Kernels never raise. Seeing the whole module, LLVM can tell, and drops the calls that would report an error.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    outside = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if outside:
        raise RuntimeError(f"the kernel {variant} calls {outside}, which only Numba provides")
    return machine.emit_object(module)
