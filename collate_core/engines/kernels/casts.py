"""Casts from and to every stored dtype. Vector loads and stores touch only the lanes whose bits are set."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from collate_core.engines.kernels.host import HALVES, LANES
from collate_core.engines.kernels.vectors import (
    DOUBLES,
    F32,
    FLOATS,
    I32,
    as_flags,
    call,
    element_of,
    intrinsic,
    place_of,
    stored_type,
    suffix_of,
    typed,
)

ALL_LANES = (1 << LANES) - 1
_I16, _F16, _F64 = ir.IntType(16), ir.HalfType(), ir.DoubleType()


def _like(values: Any, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, LANES) if isinstance(values.type, ir.VectorType) else element


def _each(values: Any, number: int) -> Any:
    return values.type([number] * LANES if isinstance(values.type, ir.VectorType) else number)


def _from_half(code: Any, halves: Any) -> Any:
    """Float32, by integer arithmetic. LLVM would call a C library that kernels are not linked to."""
    bits = code.zext(halves, _like(halves, I32))
    each, floats = partial(_each, bits), _like(bits, F32)
    size = code.and_(bits, each(0x7FFF))
    moved = code.shl(size, each(13))
    normal = code.add(moved, code.select(code.icmp_signed(">=", size, each(0x7C00)), each(224 << 23), each(112 << 23)))
    subnormal = code.fmul(code.sitofp(size, floats), code.bitcast(each(103 << 23), floats))  # in units of 2^-24
    result = code.select(code.icmp_signed("<", size, each(0x400)), code.bitcast(subnormal, bits.type), normal)
    return code.bitcast(code.or_(result, code.shl(code.xor(bits, size), each(16))), floats)


def _to_half(code: Any, values: Any) -> Any:
    bits = code.bitcast(values, _like(values, I32))
    each = partial(_each, bits)
    size = code.and_(bits, each(0x7FFFFFFF))
    half = code.add(code.and_(code.lshr(size, each(13)), each(1)), each(0xFFF))
    normal = code.lshr(code.add(code.sub(size, each(112 << 23)), half), each(13))
    normal = code.select(code.icmp_signed("<", normal, each(0x7C00)), normal, each(0x7C00))
    # The last bit of 0.5 is worth 2^-24, so adding that rounds a tiny value to a subnormal's bits.
    summed = code.fadd(code.bitcast(size, values.type), code.bitcast(each(126 << 23), values.type))
    subnormal = code.sub(code.bitcast(summed, bits.type), each(126 << 23))
    result = code.select(code.icmp_signed("<", size, each(113 << 23)), subnormal, normal)
    return code.trunc(code.or_(result, code.lshr(code.xor(bits, size), each(16))), _like(values, _I16))


def _widened(builder: Any, dtype: str, values: Any) -> Any:
    if dtype == "bfloat16":
        bits = builder.zext(values, _like(values, I32))
        values = builder.bitcast(builder.shl(bits, _each(bits, 16)), _like(values, F32))
    elif dtype == "float16" and not HALVES:
        values = _from_half(builder, values)
    elif dtype == "float16":
        values = builder.fpext(builder.bitcast(values, _like(values, _F16)), _like(values, F32))
    elif "float" not in dtype:
        return (builder.sitofp if np.dtype(dtype).kind == "i" else builder.uitofp)(values, _like(values, _F64))
    return values if dtype == "float64" else builder.fpext(values, _like(values, _F64))


def _narrowed(builder: Any, dtype: str, values: Any) -> Any:
    """Rounds finite float32 to the nearest 16-bit float, and halves to even. Wider types pass."""
    if dtype == "float16" and not HALVES:
        return _to_half(builder, values)
    if dtype == "float16":
        return builder.bitcast(builder.fptrunc(values, _like(values, _F16)), _like(values, _I16))
    if dtype == "bfloat16":
        bits = builder.bitcast(values, _like(values, I32))
        half = builder.add(builder.and_(builder.lshr(bits, _each(bits, 16)), _each(bits, 1)), _each(bits, 0x7FFF))
        return builder.trunc(builder.lshr(builder.add(bits, half), _each(bits, 16)), _like(values, _I16))
    return values


def widener_for(dtype: str) -> Any:
    """`widened(value)` gives one stored value as float64."""
    return intrinsic(lambda context, value: typed(types.float64(value), lambda b, a: _widened(b, dtype, a[0])))


def narrower_for(dtype: str) -> Any:
    """`narrowed(rounded)` gives one value as a floating dtype stores it."""
    return intrinsic(lambda context, value: typed(element_of(dtype)(value), lambda b, a: _narrowed(b, dtype, a[0])))


def _masked(builder: Any, operation: str, vector: Any, result: Any, *arguments: Any) -> Any:
    return call(builder, f"llvm.masked.{operation}.{suffix_of(vector)}.p0", result, *arguments)


def loader_for(dtype: str) -> Any:
    """`load(pointer, index, lanes)` gives float64."""

    def emit(builder: Any, arguments: Any) -> Any:
        stored = ir.VectorType(stored_type(element_of(dtype)), LANES)
        place, flags = place_of(builder, arguments[0], arguments[1], stored.element), as_flags(builder, arguments[2])
        return _widened(builder, dtype, _masked(builder, "load", stored, stored, place, I32(1), flags, stored(None)))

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
        values = _narrowed(builder, dtype, arguments[2])
        place = place_of(builder, arguments[0], arguments[1], values.type.element)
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
