"""Small blocks of a matrix that stay in registers: their products, and their transposes."""

import numba
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Signature

from . import simd
from .simd import LANES, Definition, Values, broadcast, emit_load, emit_store, intrinsic, is_floats

_FEATURES = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
HAS_AVX512 = "+avx512f" in _FEATURES
# The sums fill three quarters of the registers, with AVX-512 and with AVX2 or NEON alike.
BLOCK_ROWS, BLOCK_COLUMNS = 6, LANES * (4 if HAS_AVX512 else 1)
WIDE_TILE = 128  # 16-bit columns that are summed in registers
_SHORT_LANES = 32
_INT = types.int64


def _moved(builder: IRBuilder, address: Value, stride: Value | int, times: Value | int) -> Value:
    stride, times = (ir.IntType(64)(x) if isinstance(x, int) else x for x in (stride, times))
    return builder.gep(address, [builder.mul(stride, times)])


def _named(
    context: Context, builder: IRBuilder, signature: Signature, values: Values
) -> list[Value]:
    """Return the arguments, with a pointer in the place of each array and its offset."""
    is_array = [is_floats(argument) for argument in signature.args]
    return [
        simd.address_of(context, builder, signature, values, i) if is_array[i] else value
        for i, value in enumerate(values)
        if i == 0 or not is_array[i - 1]
    ]


@intrinsic
def multiply_block(
    typing: object, left: Type, left_at: Type, left_row: Type, left_step: Type,
    right: Type, right_at: Type, right_row: Type, start: Type, start_at: Type, start_row: Type,
    out: Type, out_at: Type, out_row: Type, n_rows: Type, depth: Type, n_columns: Type,
) -> Definition:  # fmt: skip
    """Set out = start + left @ right, for one block. Each matrix has an offset and its strides.

    The rows of `right` are padded to whole vectors. Each sum is taken in order, as
    `events.add_rows` takes it, so the two give the same bits.
    """

    def emit_for(n_vectors: int, builder: IRBuilder, arguments: Values) -> None:
        left, left_row, left_step, right, right_row, start, start_row, *rest = arguments
        out, out_row, n_rows, depth, n_columns = rest
        last_row = builder.sub(n_rows, n_rows.type(1))
        rows = [  # Rows past the last repeat it.
            builder.select(builder.icmp_signed("<", last_row, i), last_row, i)
            for i in map(n_rows.type, range(BLOCK_ROWS))
        ]
        tail = builder.sub(n_columns, n_rows.type(LANES * (n_vectors - 1)))
        counts = [None] * (n_vectors - 1) + [tail]

        def cells(address: Value, stride: Value) -> list[tuple[Value, Value | None]]:
            return [
                (_moved(builder, _moved(builder, address, stride, row), LANES, j), count)
                for row in rows
                for j, count in enumerate(counts)
            ]

        starts = [emit_load(builder, *cell) for cell in cells(start, start_row)]
        sums = [cgutils.alloca_once_value(builder, vector) for vector in starts]
        left_rows = [_moved(builder, left, left_row, row) for row in rows]
        with cgutils.for_range(builder, depth) as loop:
            row = _moved(builder, right, right_row, loop.index)
            vectors = [emit_load(builder, _moved(builder, row, LANES, j)) for j in range(n_vectors)]
            for i, address in enumerate(left_rows):
                scalar = builder.load(_moved(builder, address, left_step, loop.index))
                amount = broadcast(builder, scalar)
                for total, vector in zip(sums[i * n_vectors :], vectors, strict=False):
                    term = builder.fmul(amount, vector, flags=("contract",))
                    added = builder.fadd(builder.load(total), term, flags=("contract",))
                    builder.store(added, total)
        for total, cell in zip(sums, cells(out, out_row), strict=True):
            emit_store(builder, builder.load(total), *cell)

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        *_, n_columns = arguments = _named(context, builder, signature, values)
        padded = builder.add(n_columns, n_columns.type(LANES - 1))
        needed = builder.sdiv(padded, padded.type(LANES))
        for n_vectors in range(1, BLOCK_COLUMNS // LANES + 1):
            with builder.if_then(builder.icmp_signed("==", needed, needed.type(n_vectors))):
                emit_for(n_vectors, builder, arguments)
        return context.get_dummy_value()

    arguments = left, _INT, _INT, _INT, right, _INT, _INT, start, _INT, _INT, out, *[_INT] * 5
    signature = types.none(*arguments)
    return (signature, emit) if all(map(is_floats, (left, right, start, out))) else None


@intrinsic
def add_short_rows(
    typing: object, tile: Type, rows: Type, amounts: Type, count: Type, sums: Type, n_columns: Type
) -> Definition:
    """Add amounts[i] * tile[rows[i]] to `sums` for each i below `count`, in 16-bit integers.

    Sums may wrap around on the way. `n_columns` is rounded up to whole vectors.
    """

    def emit_for(width: int, builder: IRBuilder, arguments: Values) -> None:
        tile, rows, amounts, count, sums = arguments
        short, starts = ir.IntType(16), range(0, width, _SHORT_LANES)
        kinds = [ir.VectorType(short, min(_SHORT_LANES, width - at)) for at in starts]

        def parts(row: Value) -> list[Value]:
            pairs = zip(starts, kinds, strict=True)
            return [builder.bitcast(_moved(builder, row, at, 1), x.as_pointer()) for at, x in pairs]

        totals = [cgutils.alloca_once_value(builder, builder.load(x, align=2)) for x in parts(sums)]
        with cgutils.for_range(builder, count) as loop:
            row, amount = (builder.load(builder.gep(x, [loop.index])) for x in (rows, amounts))
            terms = parts(_moved(builder, tile, WIDE_TILE, builder.zext(row, count.type)))
            for total, address, kind in zip(totals, terms, kinds, strict=True):
                factor = broadcast(builder, builder.fptosi(amount, short), kind.count)
                term = builder.mul(builder.load(address, align=2), factor)
                builder.store(builder.add(builder.load(total), term), total)
        for total, address in zip(totals, parts(sums), strict=True):
            builder.store(builder.load(total), address, align=2)

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        *arguments, n_columns = (
            context.make_array(kind)(context, builder, x).data if kind != _INT else x
            for kind, x in zip(signature.args, values, strict=True)
        )
        padded = builder.add(n_columns, n_columns.type(LANES - 1))
        is_whole = builder.icmp_signed(">", padded, padded.type(WIDE_TILE))
        needed = builder.select(is_whole, padded.type(WIDE_TILE), padded)
        needed = builder.and_(needed, needed.type(-LANES))
        for width in range(LANES, WIDE_TILE + 1, LANES):
            with builder.if_then(builder.icmp_signed("==", needed, needed.type(width))):
                emit_for(width, builder, arguments)
        return context.get_dummy_value()

    return types.none(tile, rows, amounts, _INT, sums, _INT), emit


@intrinsic
def transpose_block(
    typing: object, source: Type, source_at: Type, source_row: Type, n_rows: Type, n_columns: Type,
    target: Type, target_at: Type, target_row: Type,
) -> Definition:  # fmt: skip
    """Write the transpose of up to 16 x 16 values, as `n_columns` vectors padded with zeros."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        source, source_row, n_rows, n_columns, target, target_row = _named(
            context, builder, signature, values
        )
        vectors, half = [], LANES // 2
        for i in range(LANES):
            exists = builder.icmp_signed("<", n_rows.type(i), n_rows)
            count = builder.select(exists, n_columns, n_rows.type(0))
            vectors.append(emit_load(builder, _moved(builder, source, source_row, i), count))
        indices = ir.VectorType(ir.IntType(32), LANES)
        zips = [indices([at + i // 2 + i % 2 * LANES for i in range(LANES)]) for at in (0, half)]
        for _ in range(4):  # Four perfect shuffles swap the two indices.
            vectors = [
                builder.shuffle_vector(vectors[i], vectors[i + half], order)
                for i in range(half)
                for order in zips
            ]
        for i, vector in enumerate(vectors):
            with builder.if_then(builder.icmp_signed("<", n_columns.type(i), n_columns), True):
                emit_store(builder, vector, _moved(builder, target, target_row, i))
        return context.get_dummy_value()

    signature = types.none(source, _INT, _INT, _INT, _INT, target, _INT, _INT)
    return (signature, emit) if is_floats(source) and is_floats(target) else None
