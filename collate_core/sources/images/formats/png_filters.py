"""Undoes PNG's row filters.

A pixel depends on the one to its left, so NumPy cannot do it, and decoders spend most of their time here, a byte at a
time. This kernel takes all the bytes of a pixel as one vector. It is so small that LLVM compiles it at every start,
sooner than Numba could be imported.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from collate_core.engines.kernels.host import host_machine

_LANES = 8  # the bytes of the largest pixel; the lanes past a smaller one are overwritten by the next
_BYTE, _SIZE = ir.IntType(8), ir.IntType(64)
_BYTES, _WORDS = ir.VectorType(_BYTE, _LANES), ir.VectorType(ir.IntType(16), _LANES)


def _paeth(code: ir.IRBuilder, left: ir.Value, above: ir.Value, corner: ir.Value) -> ir.Value:
    """Whichever of the three is nearest to `left + above - corner`, the earliest if tied.

    Each pixel waits for `left`, so it only meets bounds that are worked out from the other two.
    """

    def ordered(a: ir.Value, b: ir.Value, flag: ir.Value) -> tuple[ir.Value, ir.Value]:
        return code.select(flag, a, b), code.select(flag, b, a)

    # With corner 100 and above 110, a left of 81..94 gives the corner, 95..109 gives above, and any other itself.
    rising = code.icmp_signed(">", above, corner)
    twice_middle = code.sub(code.mul(corner, _WORDS(3)), above)
    low, high = ordered(code.sub(twice_middle, above), above, rising)
    lower, upper = ordered(corner, above, rising)
    middle = code.ashr(code.sub(twice_middle, code.zext(rising, _WORDS)), _WORDS(1))
    other = code.select(code.icmp_signed(">", left, middle), upper, lower)
    between = code.and_(code.icmp_signed(">", left, low), code.icmp_signed("<", left, high))
    return code.select(between, other, left)


# By filter type: what a byte is predicted to be.
_PREDICTORS: tuple[Callable[..., ir.Value], ...] = (
    lambda code, left, above, corner: _WORDS(0),
    lambda code, left, above, corner: left,
    lambda code, left, above, corner: above,
    lambda code, left, above, corner: code.lshr(code.add(left, above), _WORDS(1)),
    _paeth,
)


def _build(module: ir.Module) -> None:
    """`unfilter(lines, rows, height, length, pitch, pixel_bytes)`, where `rows` starts with a row of zeros."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_SIZE] * 6), "unfilter")
    lines, rows, height, length, pitch, pixel_bytes = function.args
    entry, start_row, end_row, done = (function.append_basic_block() for _ in range(4))
    code = ir.IRBuilder(entry)

    def at(address: ir.Value, offset: ir.Value) -> ir.Value:
        return code.inttoptr(code.add(address, offset), ir.PointerType())

    def counter(first: ir.Value, source: ir.Block) -> ir.PhiInstr:
        value = code.phi(first.type)
        value.add_incoming(first, source)
        return value

    code.branch(start_row)
    code.position_at_end(start_row)
    y = counter(_SIZE(0), entry)
    line = code.add(code.add(lines, code.mul(y, code.add(length, _SIZE(1)))), _SIZE(1))
    previous = code.add(rows, code.mul(y, pitch))
    current = code.add(previous, pitch)
    choice = code.switch(code.load(at(line, _SIZE(-1)), typ=_BYTE), end_row)
    for kind, predict in enumerate(_PREDICTORS):
        loop = function.append_basic_block()
        choice.add_case(_BYTE(kind), loop)
        code.position_at_end(loop)
        x, left, corner = (counter(first, start_row) for first in (_SIZE(0), _WORDS(0), _WORDS(0)))
        stored, above = (code.zext(code.load(at(row, x), align=1, typ=_BYTES), _WORDS) for row in (line, previous))
        pixel = code.and_(code.add(stored, predict(code, left, above, corner)), _WORDS(255))
        code.store(code.trunc(pixel, _BYTES), at(current, x), align=1)
        next_x = code.add(x, pixel_bytes)
        for value, following in ((x, next_x), (left, pixel), (corner, above)):
            value.add_incoming(following, loop)
        code.cbranch(code.icmp_signed("<", next_x, length), loop, end_row)
    code.position_at_end(end_row)
    next_y = code.add(y, _SIZE(1))
    y.add_incoming(next_y, end_row)
    code.cbranch(code.icmp_signed("<", next_y, height), start_row, done)
    code.position_at_end(done)
    code.ret_void()


@cache
def _kernel() -> tuple[Callable[..., None], llvm.ExecutionEngine]:
    """The function, and the engine that must outlive it."""
    module = ir.Module()
    _build(module)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), host_machine())
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(engine.get_function_address("unfilter")), engine


def unfilter(stream: bytes, height: int, length: int, pixel_bytes: int) -> np.ndarray:
    """The (height, length) bytes of a picture, from rows that each start with their filter type."""
    lines = np.frombuffer(stream, np.uint8).reshape(height, 1 + length)
    if lines[:, 0].max() >= len(_PREDICTORS):
        raise ValueError("a row has an unknown filter")
    pitch = length + _LANES
    rows = np.empty((1 + height, pitch), np.uint8)
    rows[0] = 0
    # A vector reads past the end of its row, so the last rows are unfiltered from a copy with room after it.
    most = max(0, height - _LANES)
    tail = np.concatenate([lines[most:].ravel(), np.zeros(_LANES, np.uint8)])
    function, _engine = _kernel()
    for first, count, source in ((0, most, lines), (most, height - most, tail)):
        if count:
            function(source.ctypes.data, rows[first:].ctypes.data, count, length, pitch, pixel_bytes)
    return rows[1:, :length]
