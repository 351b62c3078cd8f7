"""Small blocks of a matrix that stay in registers: their products, and their transposes."""

from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from .simd import LANES, address_of, broadcast, emit_load, emit_store, intrinsic, is_floats

_FEATURES = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
# The sums fill three quarters of the registers, with AVX-512 and with AVX2 or NEON alike.
BLOCK_ROWS, BLOCK_COLUMNS = 6, LANES * (4 if "+avx512f" in _FEATURES else 1)
_INT = types.int64


def _moved(builder: Any, address: Any, stride: Any, times: Any) -> Any:
    times = stride.type(times) if isinstance(times, int) else times
    return builder.gep(address, [builder.mul(stride, times)])


@intrinsic
def multiply_block(
    typing: Any, left: Any, left_at: Any, left_row: Any, left_step: Any,
    right: Any, right_at: Any, right_row: Any, start: Any, start_at: Any, start_row: Any,
    out: Any, out_at: Any, out_row: Any, n_rows: Any, depth: Any, n_columns: Any,
) -> Any:  # fmt: skip
    """out = start + left @ right, for one block. Each matrix has an offset and its strides.

    The rows of `right` are padded to whole vectors. Each sum is taken in order, as
    `events.add_rows` takes it, so the two give the same bits.
    """

    def emit_for(n_vectors: int, context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, source, target = (
            address_of(context, builder, signature, values, i) for i in (0, 4, 7, 10)
        )
        n_rows, depth, n_columns = values[13:]
        lanes, last_row = n_rows.type(LANES), builder.sub(n_rows, n_rows.type(1))
        # Rows past the last repeat it.
        rows = [
            builder.select(builder.icmp_signed("<", last_row, i), last_row, i)
            for i in map(n_rows.type, range(BLOCK_ROWS))
        ]
        tail = builder.sub(n_columns, n_rows.type(LANES * (n_vectors - 1)))

        def cells(address: Any, stride: Any) -> list[tuple[Any, Any]]:
            return [
                (
                    _moved(builder, _moved(builder, address, stride, row), lanes, j),
                    tail if j + 1 == n_vectors else None,
                )
                for row in rows
                for j in range(n_vectors)
            ]

        sums = [
            cgutils.alloca_once_value(builder, emit_load(builder, *cell))
            for cell in cells(source, values[9])
        ]
        a_rows = [_moved(builder, a, values[2], row) for row in rows]
        with cgutils.for_range(builder, depth) as loop:
            b_row = _moved(builder, b, values[6], loop.index)
            vectors = [
                emit_load(builder, _moved(builder, b_row, lanes, j)) for j in range(n_vectors)
            ]
            for i, a_row in enumerate(a_rows):
                amount = broadcast(
                    builder, builder.load(_moved(builder, a_row, values[3], loop.index))
                )
                for total, vector in zip(sums[i * n_vectors :], vectors, strict=False):
                    term = builder.fmul(amount, vector, flags=("contract",))
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=("contract",)), total
                    )
        for total, cell in zip(sums, cells(target, values[12]), strict=True):
            emit_store(builder, builder.load(total), *cell)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n_columns = values[15]
        needed = builder.sdiv(
            builder.add(n_columns, n_columns.type(LANES - 1)), n_columns.type(LANES)
        )
        for n_vectors in range(1, BLOCK_COLUMNS // LANES + 1):
            with builder.if_then(builder.icmp_signed("==", needed, needed.type(n_vectors))):
                emit_for(n_vectors, context, builder, signature, values)
        return context.get_dummy_value()

    signature = types.none(
        left, _INT, _INT, _INT, right, _INT, _INT, start, _INT, _INT, out, *[_INT] * 5
    )
    return (signature, emit) if all(map(is_floats, (left, right, start, out))) else None


@intrinsic
def transpose_block(
    typing: Any, source: Any, source_at: Any, source_row: Any, n_rows: Any, n_columns: Any,
    target: Any, target_at: Any, target_row: Any,
) -> Any:  # fmt: skip
    """Write the transpose of up to 16 x 16 values, as `n_columns` vectors padded with zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        origin, out = (address_of(context, builder, signature, values, i) for i in (0, 5))
        n_rows, n_columns, half = values[3], values[4], LANES // 2

        def count(row: int, limit: Any, full: Any) -> Any:
            exists = builder.icmp_signed("<", limit.type(row), limit)
            return builder.select(exists, full, limit.type(0))

        vectors = [
            emit_load(builder, _moved(builder, origin, values[2], i), count(i, n_rows, n_columns))
            for i in range(LANES)
        ]
        zips = [
            ir.VectorType(ir.IntType(32), LANES)(
                [first + i // 2 + i % 2 * LANES for i in range(LANES)]
            )
            for first in (0, half)
        ]
        for _ in range(4):  # Four perfect shuffles swap the two indices.
            vectors = [
                builder.shuffle_vector(vectors[i], vectors[i + half], order)
                for i in range(half)
                for order in zips
            ]
        for i, vector in enumerate(vectors):
            with builder.if_then(builder.icmp_signed("<", n_columns.type(i), n_columns), True):
                emit_store(builder, vector, _moved(builder, out, values[7], i))
        return context.get_dummy_value()

    signature = types.none(source, _INT, _INT, _INT, _INT, target, _INT, _INT)
    return (signature, emit) if is_floats(source) and is_floats(target) else None
