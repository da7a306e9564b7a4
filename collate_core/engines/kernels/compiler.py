"""Compiles a kernel with Numba and LLVM into code that needs nothing of either to run."""

from collections.abc import Callable
from importlib import import_module

import llvmlite.binding as llvm
from numba import cfunc, types

from collate_core.engines.kernels.host import Variant, host_machine

_GROUPS = {"render": "picture", "resample": "picture", "mix": "picture", "tone": "picture"}
_GROUPS |= {"play": "playing", "scale": "playing", "halve": "encoding"}
_GROUPS |= {"cut": "text", "number": "text", "gather": "text"}
# Each GPU thread calls the kernel with the table and its own number.
_GPU_ENTRY = """
declare i64 @body(i64, i64, i64)
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()

define ptx_kernel void @kernel(i64 %table, i32 %count) {
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, %threads
  %number = add i32 %first, %thread
  %wanted = icmp ult i32 %number, %count
  br i1 %wanted, label %run, label %end
run:
  %wide = zext i32 %number to i64
  call i64 @body(i64 %table, i64 %wide, i64 0)
  br label %end
end:
  ret void
}
"""


def compile_kernel(variant: Variant) -> bytes:
    if variant[0] == "cpu":
        return host_machine().emit_object(lowered(variant, "_".join(variant)))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Pascal's instructions, which the driver translates for any later GPU.
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_60", "+ptx60", opt=3)
    module, body = llvm.parse_assembly(_GPU_ENTRY), lowered(variant, "body")
    for part in (module, body):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    module.link_in(body)
    return machine.emit_assembly(module).encode()


def _source(engine: str, name: str, *dtypes: str) -> Callable[[int, int, int], int]:
    kernels = import_module(f"collate_core.engines.{engine}.{_GROUPS.get(name, 'value')}_kernels")
    return getattr(kernels, f"{name}_kernel")(*dtypes)


def lowered(variant: Variant, name: str) -> llvm.ModuleRef:
    """A module whose one visible function is the kernel."""
    function = cfunc(types.int64(types.int64, types.int64, types.int64), error_model="numpy")(_source(*variant))
    module = llvm.parse_assembly(function.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == function.native_name:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
    # Kernels never raise. Seeing the whole module, LLVM can tell, and drops the calls that would report an error.
    builder = llvm.create_pass_builder(host_machine(), llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    outside = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if outside:
        raise RuntimeError(f"the kernel {variant} calls {outside}, which only Numba provides")
    return module
