"""Compile kernels, cache them on disk, and run them on PyTorch's threads."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch

# Numba checks only a kernel's own file for changes, so the cache's file names carry all of them.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()[:8]

# Kernels allocate nothing, so they need no reference counts: threads would contend for those.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "_nrt": False}
_INTERNAL: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Waking a second thread costs about as much as this many multiply-adds.
_WORK_A_THREAD = 200_000

# Only the OpenMP layer shares PyTorch's threads. Two pools would fight over the cores.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]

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


def _cached(function: Any, name: str, **options: Any) -> Any:
    function.__qualname__ = f"{name}_{_SOURCES}"
    options["no_cfunc_wrapper"] = True
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder is writable: compile in each process.
        return numba.njit(function, **options)


def _each_task(n_tasks: int, arguments: Any) -> None:
    for task in numba.prange(n_tasks):
        worker(numba.int64(task), n_tasks, arguments)  # type: ignore[name-defined]  # noqa: F821


def count_tasks(work: int, most: int) -> int:
    """How many threads a job of `work` multiply-adds, in at most `most` parts, should use."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return 1 if _forked else max(1, min(threads, most, work // _WORK_A_THREAD))


class Kernel:
    """`worker(task, n_tasks, arguments)`, to be called as `kernel(n_tasks, arguments)`."""

    def __init__(self, worker: Callable[[int, int, Any], None]) -> None:
        name = worker.__name__
        self._serial = _cached(worker, name, **_OPTIONS)
        # The worker is bound as a global: Numba's cache never hits for a function argument.
        each_task = FunctionType(_each_task.__code__, {**globals(), "worker": self._serial})
        self._parallel = _cached(each_task, f"{name}_parallel", parallel=True, nogil=True)

    def __call__(self, n_tasks: int, arguments: tuple[Any, ...]) -> None:
        if n_tasks == 1:
            self._serial(0, 1, arguments)
            return
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        with _lock if numba.threading_layer() == "workqueue" else nullcontext():
            self._parallel(n_tasks, arguments)
        if torch.get_num_threads() != threads:  # Starting Numba's pool resets PyTorch's count.
            torch.set_num_threads(threads)


@inline
def share(task: int, n_tasks: int, total: int) -> tuple[int, int]:
    """The range of `total` items that falls to this task."""
    return task * total // n_tasks, (task + 1) * total // n_tasks
