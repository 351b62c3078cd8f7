"""Run a kernel on several threads, through one small parallel loop that all kernels share.

A parallel loop of its own would make Numba compile each kernel four times over.
"""

import os
from functools import cache

import numba
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.ccallback import CFunc
from numba.core.types import Type
from numba.core.typing import Signature

from .cache import cache_for
from .simd import Definition, Values, intrinsic

_WORD = ir.IntType(64)
_THREE_WORDS = ir.FunctionType(ir.VoidType(), [_WORD] * 3)


def prefer_layer(platform: str) -> None:
    """Rank Numba's threading layers for this `sys.platform`, unless the user has ranked them.

    On Linux, the OpenMP layer runs on PyTorch's own threads, so no two pools fight over the
    cores. Elsewhere it brings a second OpenMP runtime, which on macOS can crash the process.
    Numba takes the first layer that loads, and the work queue always does.
    """
    if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        layers = ["omp", "tbb", "workqueue"] if platform == "linux" else ["tbb", "workqueue", "omp"]
        numba.config.THREADING_LAYER_PRIORITY = layers  # type: ignore[attr-defined]


def _call_address(builder: IRBuilder, address: Value, *words: Value) -> None:
    builder.call(builder.inttoptr(address, _THREE_WORDS.as_pointer()), words)


@intrinsic
def _run_task(
    typing: object, function: Type, task: Type, n_tasks: Type, arguments: Type
) -> Definition:
    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        _call_address(builder, *values)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), emit


def _parallel_loop(function: int, n_tasks: int, arguments: int) -> None:
    for task in numba.prange(n_tasks):
        _run_task(function, task, n_tasks, arguments)


@cache
def compiled_loop() -> CFunc:
    """Compile the loop as `numba.cfunc` does, but with the kernels' cache."""
    loop = CFunc(_parallel_loop, ((types.int64,) * 3, types.none), {}, {"parallel": True})
    loop._cache = cache_for(_parallel_loop)  # type: ignore[attr-defined]
    loop.compile()
    return loop


@intrinsic
def call_self_in_parallel(typing: object, loop: Type, n_tasks: Type, arguments: Type) -> Definition:
    """Have the loop at this address call the enclosing `(task, n_tasks, 0, arguments)` function."""

    def emit(context: Context, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        loop_address, task_count, packed = values
        kernel, stored = builder.function, cgutils.alloca_once_value(builder, packed)
        each = ir.Function(builder.module, _THREE_WORDS, f"{kernel.name}.task")
        each.linkage, inner = "internal", ir.IRBuilder(each.append_basic_block())
        given = *each.args[:2], _WORD(0), inner.load(inner.inttoptr(each.args[2], stored.type))
        context.call_conv.call_function(  # type: ignore[attr-defined]
            inner, kernel, types.none, [*[types.int64] * 3, arguments], given
        )
        inner.ret_void()
        function, address = (builder.ptrtoint(x, _WORD) for x in (each, stored))
        _call_address(builder, loop_address, function, task_count, address)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, arguments), emit
