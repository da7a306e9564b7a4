"""Vector loads and stores of every stored dtype. They touch only the lanes whose bits are set."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from collate_core.engines.cpu.loader import LANES
from collate_core.engines.cpu.vectors import DOUBLES, FLOATS, I32, as_flags, intrinsic, typed, vector_at

_HALVES, _SHORTS, _WORDS = (ir.VectorType(kind, LANES) for kind in (ir.HalfType(), ir.IntType(16), I32))
ALL_LANES = (1 << LANES) - 1


def _masked(builder: Any, operation: str, vector: Any, result: Any, *arguments: Any) -> Any:
    name = f"llvm.masked.{operation}.v{LANES}{vector.element.intrinsic_name}.p0"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def loader_for(dtype: str) -> Any:
    """`load(pointer, index, lanes)` gives float64."""

    def emit(builder: Any, arguments: Any) -> Any:
        stored = ir.VectorType(arguments[0].type.pointee, LANES)
        place, flags = vector_at(builder, arguments[0], arguments[1], LANES), as_flags(builder, arguments[2])
        values = _masked(builder, "load", stored, stored, place, I32(1), flags, stored(None))
        if dtype == "bfloat16":
            values = builder.bitcast(builder.shl(builder.zext(values, _WORDS), _WORDS([16] * LANES)), FLOATS.llvm)
        elif dtype == "float16":
            values = builder.fpext(builder.bitcast(values, _HALVES), FLOATS.llvm)
        elif "float" not in dtype:
            return (builder.sitofp if np.dtype(dtype).kind == "i" else builder.uitofp)(values, DOUBLES.llvm)
        return values if dtype == "float64" else builder.fpext(values, DOUBLES.llvm)

    return intrinsic(lambda context, pointer, index, lanes: typed(DOUBLES(pointer, types.int64, types.int64), emit))


def rounder_for(dtype: str) -> Any:
    """`rounded(values)` goes from float64 to float32, unless float64 is what is stored."""
    if dtype == "float64":
        return intrinsic(lambda context, values: typed(DOUBLES(DOUBLES), lambda builder, arguments: arguments[0]))
    return intrinsic(lambda context, values: typed(FLOATS(DOUBLES), lambda b, a: b.fptrunc(a[0], FLOATS.llvm)))


def storer_for(dtype: str, past_cache: bool) -> Any:
    """`store(pointer, index, rounded, lanes)` rounds finite values to nearest even.

    With `past_cache` it stores all lanes, to an aligned place, without first reading what is there.
    """

    def emit(builder: Any, arguments: Any) -> Any:
        values, place = arguments[2], vector_at(builder, arguments[0], arguments[1], LANES)
        if dtype == "float16":
            values = builder.bitcast(builder.fptrunc(values, _HALVES), _SHORTS)
        elif dtype == "bfloat16":
            bits, sixteen = builder.bitcast(values, _WORDS), _WORDS([16] * LANES)
            half = builder.add(builder.and_(builder.lshr(bits, sixteen), _WORDS([1] * LANES)), _WORDS([0x7FFF] * LANES))
            values = builder.trunc(builder.lshr(builder.add(bits, half), sixteen), _SHORTS)
        if past_cache:
            instruction = builder.store(values, place, align=2 * LANES if dtype.endswith("16") else 4 * LANES)
            instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        else:
            flags = as_flags(builder, arguments[3])
            _masked(builder, "store", values.type, ir.VoidType(), values, place, I32(1), flags)
        return arguments[1]

    return intrinsic(
        lambda context, pointer, index, values, lanes: typed(
            types.int64(pointer, types.int64, values, types.int64), emit
        )
    )


@intrinsic
def publish(_: Any) -> Any:
    """Make the stores that went past the cache visible to other cores."""
    return typed(types.int64(), lambda builder, arguments: (builder.fence("seq_cst"), ir.IntType(64)(0))[1])
