"""Compile kernels, and run them on as many threads as PyTorch uses."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Concatenate

import numba
import numpy as np
import torch

from .cache import cache_for
from .pieces import PieceCompiler
from .threads import call_self_in_parallel, compiled_loop, prefer_layer

# Kernels allocate nothing, so they need no reference counts: threads would contend for those.
_OPTIONS: dict = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": PieceCompiler}

# Numba would compile a function once more for a literal 0 or True, or for None in an array's place.
ZERO, ONE, TRUE, FALSE = np.int64(0), np.int64(1), np.bool_(True), np.bool_(False)
NO_VECTOR, NO_MATRIX = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)

# Waking a second thread costs about as much as this many multiply-adds.
_WORK_A_THREAD = 100_000

APART = 32  # cells between the tasks' scratch rows, so that no cache line has two writers

prefer_layer(sys.platform)

_lock = threading.Lock()
_forked = False


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork: waiting for them would hang the child."""
    global _forked
    _forked = True
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def inline(function: Callable) -> Callable:
    """Compile a piece of a kernel that is expanded where it is called."""
    return numba.njit(function, forceinline=True, **_INTERNAL)


def routine(function: Callable) -> Callable:
    """Compile a piece of a kernel that is large enough to stay a function."""
    return numba.njit(function, **_INTERNAL)


class _Pool(threading.local):
    """Numba's threads, whose number each calling thread sets for itself."""

    size = 0

    def resize(self, threads: int) -> None:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        self.size, self.loop = threads, compiled_loop().address
        # The work queue aborts the process if two threads enter it at once.
        self.guard = _lock if numba.threading_layer() == "workqueue" else nullcontext()
        if torch.get_num_threads() != threads:  # Starting Numba's pool resets PyTorch's count.
            torch.set_num_threads(threads)


_pool = _Pool()


def count_tasks(work: int, most: int) -> int:
    """Choose the number of threads for `work` multiply-adds in at most `most` parts."""
    if _forked or work < 2 * _WORK_A_THREAD:
        return 1
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return max(1, min(threads, most, work // _WORK_A_THREAD))


# Numba cannot inline a call with `*arguments`, so each kernel's entry has them written out.
_ENTRY = """
def entry(task, n_tasks, loop, arguments):
    if loop:
        call_self_in_parallel(loop, n_tasks, arguments)
    else:
        worker(task, n_tasks, {})
"""


class Kernel[**P]:
    """`kernel(n_tasks, ...)` runs the compiled `worker(task, n_tasks, ...)` for every task."""

    def __init__(self, worker: Callable[Concatenate[int, int, P], None]) -> None:
        # The worker is bound as a global: Numba's cache never hits for a function argument.
        scope: dict = {"__name__": __name__, "call_self_in_parallel": call_self_in_parallel}
        scope["worker"] = numba.njit(worker, inline="always", **_INTERNAL)
        arguments = ", ".join(f"arguments[{i}]" for i in range(worker.__code__.co_argcount - 2))
        exec(compile(_ENTRY.format(arguments), __file__, "exec"), scope)
        entry = scope["entry"]
        entry.__qualname__ = f"{worker.__module__.rpartition('.')[2]}.{worker.__name__}"
        self._entry = numba.njit(entry, **_OPTIONS)
        self._entry._cache = cache_for(entry)

    def __call__(self, n_tasks: int, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        if keywords:
            raise TypeError("A kernel takes its arguments by position.")
        if n_tasks == 1:
            self._entry(0, 1, 0, arguments)
        elif _forked:  # Work may have been divided before the fork.
            for task in range(n_tasks):
                self._entry(task, n_tasks, 0, arguments)
        else:
            if _pool.size != (threads := torch.get_num_threads()):
                _pool.resize(threads)
            with _pool.guard:
                self._entry(0, n_tasks, _pool.loop, arguments)


@inline
def share(task: int, n_tasks: int, total: int) -> tuple[int, int]:
    """Return the range of `total` items that falls to this task."""
    return task * total // n_tasks, (task + 1) * total // n_tasks
