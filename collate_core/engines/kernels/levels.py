"""Operations on 32 levels of 8 bits at a time, in 16-bit integers. Every processor gives the same bits.

Sixteen 16-bit lanes hold the even levels and sixteen the odd ones, which shifts and masks part with no shuffling.
"""

from typing import Any

from llvmlite import ir
from numba import types

from collate_core.engines.kernels.vectors import I32, POINTER, Vector, call, intrinsic, typed

_I8, _I16 = ir.IntType(8), ir.IntType(16)
_HALF, _BYTES, _SHORTS = ir.VectorType(_I8, 16), ir.VectorType(_I8, 32), ir.VectorType(_I16, 16)
_SUMS = Vector(_I16, 32)  # in 256ths of a level
# From U and V to R, G and B, by BT.601 at full range.
_COLOURS = (0, 1.402), (-0.344136, -0.714136), (1.772, 0)


def _each(number: int) -> Any:
    return _SHORTS([number] * 16)


def _load(code: Any, address: Any, kind: ir.Type) -> Any:
    return code.load(code.inttoptr(address, POINTER), typ=kind, align=1)


def _store(code: Any, address: Any, values: Any) -> None:
    code.store(values, code.inttoptr(address, POINTER), align=1)


def _picked(code: Any, first: Any, second: Any, lanes: Any) -> Any:
    return code.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def _repeated(code: Any, value: Any, count: int) -> Any:
    first = code.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return _picked(code, first, first, [0] * count)


def _upper_product(code: Any, a: Any, b: Any, widen: Any) -> Any:
    wide = ir.VectorType(I32, 16)
    return code.trunc(code.lshr(code.mul(widen(a, wide), widen(b, wide)), wide([16] * 16)), _SHORTS)


@intrinsic
def no_levels(_: Any) -> Any:
    """A sum to start from. It holds what makes the result round to the nearest level."""
    return typed(_SUMS(), lambda code, arguments: _SUMS.llvm([129] * 32))


@intrinsic
def add_levels(_: Any, sums: Any, address: Any, weight: Any) -> Any:
    """Add the levels at an address, times a weight. That is an int32 with 65536ths in each of its halves."""

    def emit(code: Any, arguments: Any) -> Any:
        pairs, weights = _load(code, arguments[1], _SHORTS), code.bitcast(_repeated(code, arguments[2], 8), _SHORTS)
        halves = code.shl(pairs, _each(8)), code.and_(pairs, _each(0xFF00))
        even, odd = (_upper_product(code, half, weights, code.zext) for half in halves)
        return code.add(arguments[0], _picked(code, even, odd, range(32)))

    return typed(_SUMS(_SUMS, types.int64, types.int32), emit)


@intrinsic
def store_levels(_: Any, address: Any, sums: Any) -> Any:
    def emit(code: Any, arguments: Any) -> Any:
        even, odd = (_picked(code, arguments[1], arguments[1], range(first, first + 16)) for first in (0, 16))
        _store(code, arguments[0], code.or_(code.lshr(even, _each(8)), code.and_(odd, _each(0xFF00))))
        return arguments[0]

    return typed(types.int64(types.int64, _SUMS), emit)


@intrinsic
def turn_levels(_: Any, source: Any, pitch: Any, second: Any, target: Any, to_pitch: Any, to_second: Any) -> Any:
    """Transpose two squares of 16 x 16. The second of each pair lies so many bytes after the first."""

    def emit(code: Any, arguments: Any) -> Any:
        def places(origin: Any, pitch: Any, second: Any) -> Any:
            firsts = [code.add(origin, code.mul(pitch, pitch.type(row))) for row in range(16)]
            return [(first, code.add(first, second)) for first in firsts]

        rows = [
            _picked(code, _load(code, a, _HALF), _load(code, b, _HALF), range(32)) for a, b in places(*arguments[:3])
        ]
        # Four rounds of dealing the rows of the upper and the lower half into each other.
        deals = [[square + side + n // 2 + n % 2 * 32 for square in (0, 16) for n in range(16)] for side in (0, 8)]
        for _ in range(4):
            rows = [_picked(code, rows[n], rows[n + 8], deal) for n in range(8) for deal in deals]
        for row, pair in zip(rows, places(*arguments[3:]), strict=True):
            for first, address in zip((0, 16), pair, strict=True):
                _store(code, address, _picked(code, row, row, range(first, first + 16)))
        return arguments[0]

    return typed(types.int64(*[types.int64] * 6), emit)


@intrinsic
def colour_levels(_: Any, luma: Any, u: Any, u_far: Any, v: Any, v_far: Any, last: Any, out: Any, pitch: Any) -> Any:
    """From full-range 4:2:0 to three rows of R, G and B, `pitch` apart.

    Chroma is interpolated between its nearer row and its farther one, and sits on the even columns. Its lane `last`
    is the picture's last column.
    """

    def emit(code: Any, arguments: Any) -> Any:
        luma, u, u_far, v, v_far, last, out, pitch = arguments
        inside = code.icmp_signed("<", _SHORTS(list(range(16))), _repeated(code, code.trunc(last, _I16), 16))

        def chroma(*rows: Any) -> tuple[Any, Any]:
            """At the even and the odd columns, in 256ths of a level from grey."""
            here, after = (
                code.add(code.mul(near, _each(3)), far)
                for column in range(2)
                for near, far in [[code.zext(_load(code, code.add(r, r.type(column)), _HALF), _SHORTS) for r in rows]]
            )
            sums = code.shl(here, _each(6)), code.shl(code.add(here, code.select(inside, after, here)), _each(5))
            return code.xor(sums[0], _each(0x8000)), code.xor(sums[1], _each(0x8000))

        pairs, chromas = _load(code, luma, _SHORTS), (chroma(u, u_far), chroma(v, v_far))
        lumas = code.and_(pairs, _each(0xFF)), code.lshr(pairs, _each(8))
        for channel, factors in enumerate(_COLOURS):
            halves = []
            for parity in range(2):
                total = code.or_(code.shl(lumas[parity], _each(6)), _each(32))  # in 64ths, with a half for rounding
                for factor, both in zip(factors, chromas, strict=True):
                    total = code.add(total, _upper_product(code, both[parity], _each(round(factor * 16384)), code.sext))
                level = call(code, "llvm.smax.v16i16", _SHORTS, code.ashr(total, _each(6)), _each(0))
                halves.append(call(code, "llvm.smin.v16i16", _SHORTS, level, _each(255)))
            place = code.add(out, code.mul(pitch, pitch.type(channel)))
            _store(code, place, code.or_(halves[0], code.shl(halves[1], _each(8))))
        return out

    return typed(types.int64(*[types.int64] * 8), emit)
