"""Sixteen-lane vectors for Numba.

LLVM maps them to whatever the processor has (AVX-512, AVX2, NEON). Unlike loops left to the
auto-vectoriser, they stay in registers across iterations, and a scalar operand takes the
lanes' type, so nothing slips into float64.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.

# An intrinsic takes the types of its arguments. It returns its signature and an `emit` function,
# which writes LLVM code for their values; or None, if it has no code for those types.
Definition = tuple[Signature, Callable] | None
Values = Sequence[Value]

LANES = 16
_INT = ir.IntType(32)
_INDICES, _SHORTS = ir.VectorType(_INT, LANES), ir.VectorType(ir.IntType(16), LANES)


class Vector(Type):
    def __init__(self, lane: Type) -> None:
        self.lane = lane
        super().__init__(name=f"Vector({lane})")


FLOATS, WORDS, FLAGS = Vector(types.float32), Vector(types.uint32), Vector(types.boolean)
_LLVM = {
    FLOATS: ir.VectorType(ir.FloatType(), LANES),
    WORDS: _INDICES,
    FLAGS: ir.VectorType(ir.IntType(1), LANES),
}


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, _LLVM[vector])


def broadcast(builder: IRBuilder, scalar: Value, n_lanes: int = LANES) -> Value:
    empty = ir.Constant(ir.VectorType(scalar.type, n_lanes), None)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, n_lanes)(None))


def _widen(context: Context, builder: IRBuilder, x: Value, given: Type, wanted: Vector) -> Value:
    return (
        x if given == wanted else broadcast(builder, context.cast(builder, x, given, wanted.lane))
    )


def _call(builder: IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _binary(operation: Callable, emit: dict[Vector, Callable], compares: bool = False) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Callable:
        def typer(left: Type, right: Type) -> Type | None:
            vector = left if isinstance(left, Vector) else right
            return (FLAGS if compares else vector) if vector in emit else None

        return typer

    def lower(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        vector = next(given for given in signature.args if isinstance(given, Vector))
        pairs = zip(values, signature.args, strict=True)
        return emit[vector](builder, *(_widen(context, builder, *pair, vector) for pair in pairs))

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(lower)


def _fusable(name: str) -> Callable:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


_binary(operator.add, {FLOATS: _fusable("fadd"), WORDS: IRBuilder.add})
_binary(operator.sub, {FLOATS: _fusable("fsub"), WORDS: IRBuilder.sub})
_binary(operator.mul, {FLOATS: _fusable("fmul"), WORDS: IRBuilder.mul})
_binary(operator.truediv, {FLOATS: IRBuilder.fdiv})
_binary(operator.xor, {WORDS: IRBuilder.xor})
_binary(operator.rshift, {WORDS: IRBuilder.lshr})
_binary(operator.lshift, {WORDS: IRBuilder.shl})
_binary(operator.ne, {FLOATS: lambda b, x, y: b.fcmp_unordered("!=", x, y)}, compares=True)
_binary(operator.lt, {FLOATS: lambda b, x, y: b.fcmp_ordered("<", x, y)}, compares=True)


def _unary(given: Type, result: Type, emit: Callable[[IRBuilder, Value], Value]) -> Callable:
    def define(typing: object, vector: Type) -> Definition:
        return result(given), lambda context, builder, signature, values: emit(builder, values[0])

    return intrinsic(define)


def _running_sum(builder: IRBuilder, vector: Value) -> Value:
    for shift in (1, 2, 4, 8):
        sources = _INDICES([lane - shift if lane >= shift else LANES for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector.type(None), sources))
    return vector


def _reduce(builder: IRBuilder, vector: Value, join: Callable[[Value, Value], Value]) -> Value:
    for shift in (8, 4, 2, 1):
        partners = _INDICES([lane ^ shift for lane in range(LANES)])
        vector = join(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _INT(0))


def _largest(b: IRBuilder, vector: Value) -> Value:
    return _reduce(b, vector, lambda x, y: b.select(b.fcmp_ordered("<", x, y), y, x))


def _wide_total(builder: IRBuilder, vector: Value) -> Value:
    """Sum the lanes in float64."""
    wide = builder.fpext(vector, ir.VectorType(ir.DoubleType(), LANES))
    return _reduce(builder, wide, builder.fadd)


def _leading_lanes(builder: IRBuilder, count: Value) -> Value:
    """Set the flags of the first `count` lanes."""
    count = broadcast(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", _INDICES(list(range(LANES))), count)


as_words = _unary(FLOATS, WORDS, lambda b, x: b.bitcast(x, _LLVM[WORDS]))
as_floats = _unary(WORDS, FLOATS, lambda b, x: b.bitcast(x, _LLVM[FLOATS]))
to_floats = _unary(WORDS, FLOATS, lambda b, x: b.sitofp(x, _LLVM[FLOATS]))
sqrt = _unary(FLOATS, FLOATS, lambda b, x: _call(b, "llvm.sqrt.v16f32", x.type, x))
magnitude = _unary(FLOATS, FLOATS, lambda b, x: _call(b, "llvm.fabs.v16f32", x.type, x))
nearest = _unary(FLOATS, FLOATS, lambda b, x: _call(b, "llvm.rint.v16f32", x.type, x))
running_sum = _unary(FLOATS, FLOATS, _running_sum)
largest = _unary(FLOATS, types.float32, _largest)
total = _unary(FLOATS, types.float32, lambda b, x: _reduce(b, x, b.fadd))
wide_total = _unary(FLOATS, types.float64, _wide_total)
first = _unary(FLOATS, types.float32, lambda b, x: b.extract_element(x, _INT(0)))
last = _unary(FLOATS, types.float32, lambda b, x: b.extract_element(x, _INT(LANES - 1)))
bits = _unary(FLAGS, types.int64, lambda b, x: b.zext(b.bitcast(x, ir.IntType(16)), ir.IntType(64)))
flags = _unary(types.uint16, FLAGS, lambda b, x: b.bitcast(x, _LLVM[FLAGS]))
leading = _unary(types.int64, FLAGS, _leading_lanes)
lowest_bit = _unary(types.int64, types.int64, lambda b, x: b.cttz(x, cgutils.true_bit))
count_bits = _unary(types.int64, types.int64, IRBuilder.ctpop)


@intrinsic
def lane_numbers(typing: object) -> Definition:
    return WORDS(), lambda *_: _INDICES(list(range(LANES)))


@intrinsic
def splat(typing: object, scalar: Type) -> Definition:
    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        return _widen(context, builder, values[0], scalar, FLOATS)

    return FLOATS(scalar), emit


@intrinsic
def where(typing: object, flags: Type, if_set: Type, otherwise: Type) -> Definition:
    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        x, y = (_widen(context, builder, values[i], signature.args[i], FLOATS) for i in (1, 2))
        return builder.select(values[0], x, y)

    return FLOATS(flags, if_set, otherwise), emit


@intrinsic
def multiply_add(typing: object, a: Type, b: Type, c: Type) -> Definition:
    """Return a b + c. In a sum of two products, LLVM would choose which one it leaves unrounded."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        return _call(builder, "llvm.fmuladd.v16f32", _LLVM[FLOATS], *values)

    return FLOATS(FLOATS, FLOATS, FLOATS), emit


def is_floats(array: Type) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def address_of(
    context: Context, builder: IRBuilder, signature: Signature, values: Values, argument: int = 0
) -> Value:
    """Point into an array argument, at the flat offset that the next argument gives."""
    array = context.make_array(signature.args[argument])(context, builder, values[argument])
    return builder.gep(array.data, [values[argument + 1]])


def emit_load(builder: IRBuilder, address: Value, count: Value | None = None) -> Value:
    floats = _LLVM[FLOATS]
    address = builder.bitcast(address, floats.as_pointer())
    if count is None:
        return builder.load(address, align=4)
    operands = address, _INT(4), _leading_lanes(builder, count), floats(None)
    return _call(builder, "llvm.masked.load.v16f32.p0", floats, *operands)


def emit_store(
    builder: IRBuilder, vector: Value, address: Value, count: Value | None = None
) -> None:
    address = builder.bitcast(address, vector.type.as_pointer())
    if count is None:
        builder.store(vector, address, align=4)
    else:
        operands = vector, address, _INT(4), _leading_lanes(builder, count)
        _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *operands)


def _whole_or_part(builder: IRBuilder, count: Value, emit: Callable[[Value | None], None]) -> None:
    is_whole = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            emit(None)
        with part:
            emit(count)


@intrinsic
def load(typing: object, array: Type, offset: Type, count: Type) -> Definition:
    """Read up to `count` values from a flat offset. Lanes past them are zero, and are not read."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        address = address_of(context, builder, signature, values)
        result = cgutils.alloca_once(builder, _LLVM[FLOATS])
        _whole_or_part(
            builder, values[2], lambda n: builder.store(emit_load(builder, address, n), result)
        )
        return builder.load(result)

    return (FLOATS(array, types.int64, types.int64), emit) if is_floats(array) else None


@intrinsic
def store(typing: object, array: Type, offset: Type, count: Type, vector: Type) -> Definition:
    """Write up to `count` lanes at a flat offset."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        address = address_of(context, builder, signature, values)
        _whole_or_part(builder, values[2], lambda n: emit_store(builder, values[3], address, n))
        return context.get_dummy_value()

    signature = types.none(array, types.int64, types.int64, FLOATS)
    return (signature, emit) if is_floats(array) else None


@intrinsic
def load_shorts(typing: object, array: Type, offset: Type) -> Definition:
    """Read a whole vector of 16-bit integers, as floats."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        address = address_of(context, builder, signature, values)
        shorts = builder.load(builder.bitcast(address, _SHORTS.as_pointer()), align=2)
        return builder.sitofp(shorts, _LLVM[FLOATS])

    return FLOATS(array, types.int64), emit


@intrinsic
def store_shorts(typing: object, array: Type, offset: Type, vector: Type) -> Definition:
    """Write a vector of whole numbers as 16-bit integers."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        address = address_of(context, builder, signature, values)
        shorts = builder.fptosi(values[2], _SHORTS)
        builder.store(shorts, builder.bitcast(address, _SHORTS.as_pointer()), align=2)
        return context.get_dummy_value()

    return types.none(array, types.int64, FLOATS), emit
