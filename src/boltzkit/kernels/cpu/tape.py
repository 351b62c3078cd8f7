"""Record a piece of CPU work once, and replay it on the same memory without the Python around it.

A tape holds PyTorch's operations and whatever goes through `do`, as kernels do. So NumPy may
touch values that differ between replays only through `do`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_READS = {"__bool__", "__float__", "__int__", "__index__", "item", "tolist", "nonzero"}
_FILLED = {"zeros", "ones", "full"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
# Each is also a function of `torch` that can write to `out`, which saves an allocation and a copy.
_TAKE_OUT = _ARITHMETIC | {
    "addcmul", "addmm", "cat", "clamp", "dot", "exp", "index_select", "log", "lt", "mean",
    "minimum", "mm", "mv", "rsqrt", "sqrt", "square", "sum",
}  # fmt: skip


class _Thread(threading.local):
    tape: "Tape | None" = None


_thread = _Thread()


def do(function: Callable[..., Any], *arguments: Any) -> None:
    """Call a function that writes to its arguments, now and in each replay."""
    tape = _thread.tape
    if tape is None:
        function(*arguments)
        return
    first = len(tape.steps)
    function(*arguments)
    tape.steps[first:] = [partial(function, *arguments)]  # It repeats any steps of its own.


def copy_of(array: np.ndarray) -> np.ndarray:
    copy = np.empty(array.shape, array.dtype)
    do(np.copyto, copy, array)
    return copy


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else copy_of(array)


def zeros(shape: Any, dtype: type) -> np.ndarray:
    """For a kernel to add to."""
    array = np.empty(shape, dtype)
    do(array.fill, 0)
    return array


def as_cell(number: float | Tensor) -> np.ndarray:
    """A float32 array of one value. A tensor's is a view, from which a replay reads anew."""
    return np.asarray(number.numpy() if isinstance(number, Tensor) else number, np.float32).ravel()


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def _refill(results: list[Tensor], compute: Callable[[], Any]) -> None:
    for result, fresh in zip(results, tensors_in(compute()), strict=True):
        result.copy_(fresh)


def _depends_on_values(name: str, args: Any) -> bool:
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    return name in _READS


def _step_for(func: Any, args: Any, kwargs: Any, result: Any) -> Callable[[], Any] | None:
    """What writes this call's result again. A view, or anything but a tensor, needs nothing."""
    name, results = func.__name__, list(tensors_in(result))
    if name.rstrip("_") in _ARITHMETIC and result.is_floating_point():
        # PyTorch would make a tensor of a number anew in each replay.
        args = [x if isinstance(x, Tensor) else result.new_tensor(x) for x in args]
    is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    if is_in_place or any(x is result for x in tensors_in([*kwargs.values()])):
        return partial(func, *args, **kwargs)
    given = {x.untyped_storage().data_ptr() for x in tensors_in(args)}
    if "empty" in name or all(x.untyped_storage().data_ptr() in given for x in results):
        return None
    if name.removeprefix("new_").removesuffix("_like") in _FILLED and result.numel():
        return partial(result.fill_, result.flatten()[0].item())
    if name in _TAKE_OUT:
        return partial(getattr(torch, name), *args, **kwargs | {"out": result})
    return partial(_refill, results, partial(func, *args, **kwargs))


class Tape(TorchFunctionMode):
    def __init__(self) -> None:
        self.steps: list[Callable[[], Any]] = []
        self.is_sound = True  # False if the work's course or shapes depend on its values

    @contextmanager
    def recording(self) -> Iterator[None]:
        _thread.tape = self
        try:
            # Tensors made in inference mode could not be written to outside it.
            with torch.inference_mode(False), self:
                yield
        finally:
            _thread.tape = None

    def replay(self) -> None:
        for step in self.steps:
            step()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if _depends_on_values(func.__name__, args):
            self.is_sound = False
        elif (step := _step_for(func, args, kwargs, result)) is not None:
            self.steps.append(step)
        return result
