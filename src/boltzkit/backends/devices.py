"""Devices: which exist, how much they hold, and how data gets there."""

import functools
import importlib.util
import math
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

CPU = torch.device("cpu")
_ADVICE = "Use fewer hidden units, or a smaller batch_size, n_chains or sample."
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def resolve(name: object) -> torch.device:
    """Return the device that a user's `device` parameter stands for."""
    kind, _, index = str(name).partition(":")
    if str(name) in ("auto", "cpu"):  # "auto" leaves a GPU alone until its tests have run on one.
        return CPU
    if kind != "cuda" or not (index or "0").isdecimal():
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', but got {name!r}.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device={str(name)!r} does not exist: PyTorch {torch.__version__} finds {count} GPUs. "
            "Use device='cpu', or install a CUDA build of PyTorch and its driver."
        )
    return torch.device("cuda", int(index or torch.cuda.current_device()))


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Tell whether the Triton kernels run on this GPU. Where they do not, plain PyTorch does."""
    if importlib.util.find_spec("triton") is None:
        return False
    obstacle = _obstacle_to_triton(device)
    if obstacle is not None:
        message = f"Triton cannot run on {device}, so the slower plain path is used: {obstacle}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return obstacle is None


def _obstacle_to_triton(device: torch.device) -> str | None:
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs compute capability 8.0 or later."
    # The first launch builds C code, which takes a compiler, Python's headers and the driver's
    # library. Each fails with an error of its own, so only a launch tells.
    try:
        from .cuda.random import uniform

        uniform(torch.zeros(1, dtype=torch.int64, device=device), 1)
    except torch.OutOfMemoryError:  # This may pass, so it must not be remembered.
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory, so that the host need not wait for the GPU's queue."""
    return tensor if device == CPU else tensor.pin_memory().to(device, non_blocking=True)


def capacity(device: torch.device) -> float:
    """Return the bytes that the machine, its container and this process allow a job at best."""
    if device != CPU:
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    limits = [math.inf]
    with suppress(ImportError):  # Windows tells none of these.
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        caps = (resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [cap for cap in caps if cap != resource.RLIM_INFINITY]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # It is missing, or says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_room(what: str, n_bytes: float, device: torch.device) -> None:
    if n_bytes > 2**28 and n_bytes > (most := capacity(device)):
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and the "
            f"{'CPU' if device == CPU else 'GPU'} offers {most / 1e9:,.1f} GB. {_ADVICE}"
        )


def explaining_memory[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Turn PyTorch's failures to allocate into a `MemoryError` that says what to do."""

    @functools.wraps(function)
    def explained(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                raise MemoryError(f"Out of memory. {_ADVICE}") from error
            if isinstance(error, torch.OutOfMemoryError):
                raise MemoryError(f"The GPU is out of memory. {_ADVICE}") from error
            raise

    return explained
