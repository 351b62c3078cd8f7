"""Run a kernel on several threads, through one small parallel loop that all kernels share.

A parallel loop of its own would make Numba compile each kernel four times over.
"""

import os
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc

from .cache import cache_for
from .simd import intrinsic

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


def _call_address(builder: Any, address: Any, *words: Any) -> None:
    builder.call(builder.inttoptr(address, _THREE_WORDS.as_pointer()), words)


@intrinsic
def _run_task(typing: Any, function: Any, task: Any, n_tasks: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _call_address(builder, *values)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), emit


def _parallel_loop(function: int, n_tasks: int, arguments: int) -> None:
    for task in numba.prange(n_tasks):
        _run_task(function, task, n_tasks, arguments)


@cache
def compiled_loop() -> Any:
    """As `numba.cfunc` makes it, but with the kernels' cache."""
    loop: Any = CFunc(_parallel_loop, ((types.int64,) * 3, types.none), {}, {"parallel": True})
    loop._cache = cache_for(_parallel_loop)
    loop.compile()
    return loop


@intrinsic
def call_self_in_parallel(typing: Any, loop: Any, n_tasks: Any, arguments: Any) -> Any:
    """Have the loop at this address call the enclosing `(task, n_tasks, 0, arguments)` function."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kernel, stored = builder.function, cgutils.alloca_once_value(builder, values[2])
        each = ir.Function(builder.module, _THREE_WORDS, f"{kernel.name}.task")
        each.linkage, inner = "internal", ir.IRBuilder(each.append_basic_block())
        given = *each.args[:2], _WORD(0), inner.load(inner.inttoptr(each.args[2], stored.type))
        context.call_conv.call_function(
            inner, kernel, types.none, [*[types.int64] * 3, arguments], given
        )
        inner.ret_void()
        function, address = (builder.ptrtoint(x, _WORD) for x in (each, stored))
        _call_address(builder, values[0], function, values[1], address)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, arguments), emit
