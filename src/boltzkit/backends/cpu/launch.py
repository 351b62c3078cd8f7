"""Compile kernels, and run them on as many threads as PyTorch uses."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import FunctionType
from typing import Any

import numba
import torch

from .cache import cache_for
from .threads import call_self_in_parallel, compiled_loop, prefer_layer

# Kernels allocate nothing, so they need no reference counts: threads would contend for those.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "nogil": True,
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_INTERNAL: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}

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


def inline(function: Callable[..., Any]) -> Any:
    """A piece of a kernel that is expanded where it is called."""
    return numba.njit(function, forceinline=True, **_INTERNAL)


def routine(function: Callable[..., Any]) -> Any:
    """A piece of a kernel that is large enough to stay a function."""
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


def _entry(task: int, n_tasks: int, loop: int, arguments: Any) -> None:
    if loop:
        call_self_in_parallel(loop, n_tasks, arguments)
    else:
        worker(task, n_tasks, arguments)  # type: ignore[name-defined]  # noqa: F821


def count_tasks(work: int, most: int) -> int:
    """How many threads a job of `work` multiply-adds, in at most `most` parts, should use."""
    if _forked or work < 2 * _WORK_A_THREAD:
        return 1
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return max(1, min(threads, most, work // _WORK_A_THREAD))


class Kernel:
    """`worker(task, n_tasks, arguments)`, to be called as `kernel(n_tasks, arguments)`."""

    def __init__(self, worker: Callable[[int, int, Any], None]) -> None:
        # The worker is bound as a global: Numba's cache never hits for a function argument.
        own = globals() | {"worker": numba.njit(worker, inline="always", **_INTERNAL)}
        entry = FunctionType(_entry.__code__, own)
        entry.__qualname__ = f"{worker.__module__.rpartition('.')[2]}.{worker.__name__}"
        self._entry = numba.njit(entry, **_OPTIONS)
        self._entry._cache = cache_for(entry)  # type: ignore[attr-defined]

    def __call__(self, n_tasks: int, arguments: tuple[Any, ...]) -> None:
        if n_tasks == 1 or _forked:  # Work may have been divided before the fork.
            for task in range(n_tasks):
                self._entry(task, n_tasks, 0, arguments)
            return
        if _pool.size != (threads := torch.get_num_threads()):
            _pool.resize(threads)
        with _pool.guard:
            self._entry(0, n_tasks, _pool.loop, arguments)


@inline
def share(task: int, n_tasks: int, total: int) -> tuple[int, int]:
    """The range of `total` items that falls to this task."""
    return task * total // n_tasks, (task + 1) * total // n_tasks
