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
    "addcmul", "addmm", "cat", "clamp", "dot", "exp", "mean", "minimum", "mm", "mv", "rsqrt",
    "sqrt", "square", "sum",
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
    return number.numpy().reshape(1) if isinstance(number, Tensor) else np.float32([number])  # type: ignore[arg-type,return-value]


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def _refill(results: list[Tensor], compute: Callable[[], Any]) -> None:
    for result, fresh in zip(results, tensors_in(compute()), strict=True):
        result.copy_(fresh)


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
        name, kwargs = func.__name__, kwargs or {}
        result = func(*args, **kwargs)
        is_masked = name == "__getitem__" and any(
            x.dtype == torch.bool for x in tensors_in(args[1])
        )
        if name in _READS or is_masked:
            self.is_sound = False
        if name.rstrip("_") in _ARITHMETIC and result.is_floating_point():
            # PyTorch would make a tensor of a number anew in each replay.
            args = [x if isinstance(x, Tensor) else result.new_tensor(x) for x in args]
        is_in_place = name.endswith("_") and not name.endswith("__")
        if (
            is_in_place
            or name == "__setitem__"
            or any(x is result for x in tensors_in([*kwargs.values()]))
        ):
            self.steps.append(partial(func, *args, **kwargs))
            return result
        given = {x.untyped_storage().data_ptr() for x in tensors_in(args)}
        results = list(tensors_in(result))
        if "empty" in name or all(x.untyped_storage().data_ptr() in given for x in results):
            return result  # Views need no replay.
        if name.removeprefix("new_").removesuffix("_like") in _FILLED and result.numel():
            self.steps.append(partial(result.fill_, result.flatten()[0].item()))
        elif name in _TAKE_OUT:
            self.steps.append(partial(getattr(torch, name), *args, **kwargs | {"out": result}))
        else:
            self.steps.append(partial(_refill, results, partial(func, *args, **kwargs)))
        return result
