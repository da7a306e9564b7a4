"""What the kernels need and Numba lacks: raw pointers, and values held in vector registers.

Comparing vectors gives an integer with a bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from collate_core.engines.kernels.host import FUSES, LANES

intrinsic: Any = extending.intrinsic  # its annotations count the typing context as an argument of the call
I32, I64, F32, POINTER = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType()
Emit = Callable[[Any, Any], Any]  # (builder, arguments) -> value


class Vector(types.Type):
    def __init__(self, element: ir.Type, lanes: int) -> None:
        self.llvm = ir.VectorType(element, lanes)
        super().__init__(f"Vector{self.llvm}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


FLOATS, DOUBLES = Vector(F32, LANES), Vector(ir.DoubleType(), LANES)


def typed(signature: Any, emit: Emit) -> tuple[Any, Any]:
    return signature, lambda context, builder, _, arguments: emit(builder, arguments)


def call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix_of(kind: ir.Type) -> str:
    """How LLVM names a type in the name of an intrinsic."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def element_of(dtype: str) -> Any:
    """The 16-bit floats are handled as their bits."""
    return getattr(types, {"float16": "uint16", "bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype))


def pointer_to(dtype: str) -> Any:
    """A function from an address to a pointer."""
    pointer = types.CPointer(element_of(dtype))

    @intrinsic
    def cast(_: Any, address: Any) -> Any:
        return pointer(types.int64), lambda context, builder, _, arguments: builder.inttoptr(
            arguments[0], context.get_value_type(pointer)
        )

    return cast


int64s, float32s, float64s = map(pointer_to, ("int64", "float32", "float64"))


@intrinsic
def level(_: Any, value: Any, peak: Any) -> Any:
    """The nearest integer within 0..peak."""

    def emit(builder: Any, arguments: Any) -> Any:
        value, peak = arguments
        value = builder.select(builder.fcmp_ordered(">", value, F32(0)), value, F32(0))
        value = builder.select(builder.fcmp_ordered("<", value, peak), value, peak)
        return builder.fptosi(builder.fadd(value, F32(0.5)), I32)

    return typed(types.int32(types.float32, types.float32), emit)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def emit(builder: Any, arguments: Any) -> Any:
        # Data, to be read, into the second-level cache.
        call(
            builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(arguments[0], POINTER), I32(0), I32(2), I32(1)
        )
        return arguments[0]

    return typed(types.int64(types.int64), emit)


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """From one address to another."""

    def emit(builder: Any, arguments: Any) -> Any:
        pointers = (builder.inttoptr(address, POINTER) for address in arguments[:2])
        call(builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *pointers, arguments[2], ir.IntType(1)(0))
        return arguments[2]

    return typed(types.int64(types.int64, types.int64, types.int64), emit)


@intrinsic
def call_at(_: Any, address: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Call a C function that takes up to four pointers or integers, and returns an int."""

    def emit(builder: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], ir.FunctionType(I32, [I64] * 4).as_pointer())
        return builder.sext(builder.call(function, arguments[1:]), I64)

    return typed(types.int64(*[types.int64] * 5), emit)


def _vector_of(scalar: Any) -> Vector:
    return DOUBLES if scalar == types.float64 else FLOATS


def stored_type(element: Any) -> ir.Type:
    """LLVM's type for one of Numba's."""
    if element in types.integer_domain:
        return ir.IntType(element.bitwidth)
    return F32 if element == types.float32 else ir.DoubleType()


def place_of(builder: Any, pointer: Any, index: Any, element: ir.Type) -> Any:
    """Without a type. llvmlite drops a plain cast from one of Numba's typed pointers, which it takes for the same."""
    return builder.gep(builder.inttoptr(builder.ptrtoint(pointer, I64), POINTER), [index], source_etype=element)


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    """The vector at `pointer[index]`; unsigned integers become float32."""
    vector = _vector_of(pointer.dtype)

    def emit(builder: Any, arguments: Any) -> Any:
        element = stored_type(pointer.dtype)
        values = builder.load(
            place_of(builder, arguments[0], arguments[1], element), typ=ir.VectorType(element, LANES), align=1
        )
        return builder.uitofp(values, vector.llvm) if isinstance(pointer.dtype, types.Integer) else values

    return typed(vector(pointer, types.int64), emit)


@intrinsic
def store(_: Any, pointer: Any, index: Any, values: Any) -> Any:
    def emit(builder: Any, arguments: Any) -> Any:
        builder.store(arguments[2], place_of(builder, arguments[0], arguments[1], values.llvm.element), align=1)
        return arguments[1]

    return typed(types.int64(pointer, types.int64, values), emit)


def _spread(builder: Any, value: Any, vector: ir.VectorType) -> Any:
    first = builder.insert_element(vector(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, vector.count)(None))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    vector = _vector_of(value)
    return typed(vector(value), lambda builder, arguments: _spread(builder, arguments[0], vector.llvm))


@intrinsic
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """`total + a * b`, for vectors or numbers. It is rounded once if the host can, and a GPU then does the same."""

    def emit(builder: Any, arguments: Any) -> Any:
        total, a, b = arguments
        if not FUSES:
            return builder.fadd(total, builder.fmul(a, b))
        return call(builder, f"llvm.fma.{suffix_of(a.type)}", a.type, a, b, total)

    return typed(total(total, a, b), emit)


@intrinsic
def count_at(_: Any, address: Any, more: Any) -> Any:
    """Add to an int64 that other threads add to."""

    def emit(builder: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], POINTER), arguments[1], "monotonic")

    return typed(types.int64(types.int64, types.int64), emit)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """For each lane, `then if a < b else otherwise`. NaN is never less."""
    return typed(a(a, b, then, otherwise), lambda ib, v: ib.select(ib.fcmp_ordered("<", v[0], v[1]), v[2], v[3]))


def _comparison(operation: str, ordered: bool) -> Any:
    def emit(builder: Any, arguments: Any) -> Any:
        flags = (builder.fcmp_ordered if ordered else builder.fcmp_unordered)(operation, *arguments)
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)

    return intrinsic(lambda context, a, b: typed(types.int64(a, b), emit))


less, differs = _comparison("<", ordered=True), _comparison("!=", ordered=False)


def as_flags(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))


@intrinsic
def choose(_: Any, lanes: Any, then: Any, otherwise: Any) -> Any:
    return typed(then(types.int64, then, otherwise), lambda b, a: b.select(as_flags(b, a[0]), a[1], a[2]))


@intrinsic
def count_lanes(_: Any, lanes: Any) -> Any:
    return typed(types.int64(types.int64), lambda builder, arguments: builder.ctpop(arguments[0]))


@intrinsic
def first_lane(_: Any, lanes: Any) -> Any:
    return typed(types.int64(types.int64), lambda builder, arguments: builder.cttz(arguments[0], ir.IntType(1)(0)))


@intrinsic
def equal_bytes(_: Any, address: Any, byte: Any) -> Any:
    """Which of 64 bytes are this one."""

    def emit(builder: Any, arguments: Any) -> Any:
        values = builder.load(builder.inttoptr(arguments[0], POINTER), typ=ir.VectorType(ir.IntType(8), 64), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", values, _spread(builder, arguments[1], values.type)), I64)

    return typed(types.int64(types.int64, types.uint8), emit)


@intrinsic
def magnitude(_: Any, values: Any) -> Any:
    def emit(builder: Any, arguments: Any) -> Any:
        bits = ir.VectorType(I64 if values == DOUBLES else I32, LANES)
        unsigned = bits([(1 << bits.element.width - 1) - 1] * LANES)
        return builder.bitcast(builder.and_(builder.bitcast(arguments[0], bits), unsigned), values.llvm)

    return typed(values(values), emit)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return typed(a(a, b), lambda builder, arguments: getattr(builder, instruction)(*arguments))

    @overload(operation)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda, annotations too
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
