"""Replay GPU work from CUDA graphs: launching a small kernel takes longer than running it."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_WARM_UP_CALLS = 2  # They compile kernels and fill caches, which a capture may not do.
_one_capture = threading.Lock()
_thread = threading.local()


class _Captured(NamedTuple):
    graph: Any
    inputs: list[Any]
    outputs: Any


@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[Any]:
    """On the stream that captures, with any inner graphs running as plain launches."""
    with _one_capture, torch.cuda.device(device):
        side, main = _side_stream(device), torch.cuda.current_stream()
        collecting, _thread.is_aside = gc.isenabled(), True
        gc.disable()  # Freeing an old graph would spoil a capture.
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                yield side
        finally:
            main.wait_stream(side)
            _thread.is_aside = False
            if collecting:
                gc.enable()


def _own(value: Any, device: torch.device) -> Any:
    if isinstance(value, float):
        return torch.full((), value, dtype=torch.float32, device=device)
    return value.clone() if isinstance(value, Tensor) else value


class Graphs:
    """The graphs of one object's methods. On the CPU it only calls them.

    A method may read nothing back to the host. Its tensors and floats may differ from call to
    call; all else that it reads must stay at one address, or keep one value until `clear`. What
    it returns is overwritten by its next call. `forget` drops caches that it may fill.
    """

    def __init__(self, device: torch.device, *forget: Callable[[], None]) -> None:
        self._device, self._forget, self._is_cpu = device, forget, device.type == "cpu"
        self.clear()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Graphs, (self._device, *self._forget)

    def clear(self) -> None:
        self._calls: dict[object, int] = {}
        self._captured: dict[object, _Captured] = {}

    def run(self, method: Callable[..., T], *arguments: Any) -> T:
        if self._is_cpu or getattr(_thread, "is_aside", False):
            return method(*arguments)
        device = self._device
        key = (
            method.__name__,
            *(float if isinstance(x, float) else getattr(x, "shape", x) for x in arguments),
        )
        self._calls[key] = self._calls.get(key, 0) + 1
        if self._calls[key] <= _WARM_UP_CALLS:
            with _aside(device):
                return method(*(_own(x, device) if isinstance(x, float) else x for x in arguments))
        if key not in self._captured:
            self._captured[key] = self._capture(method, arguments)
        graph, inputs, outputs = self._captured[key]
        for given, own in zip(arguments, inputs, strict=True):
            if isinstance(own, Tensor):
                own.copy_(given) if isinstance(given, Tensor) else own.fill_(given)
        graph.replay()
        for given, own in zip(arguments, inputs, strict=True):
            if isinstance(given, Tensor) and given.dtype == torch.int64:  # Random counters move on.
                given.copy_(own)
        return outputs

    def _capture(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> _Captured:
        device = self._device
        graph, inputs = torch.cuda.CUDAGraph(), [_own(x, device) for x in arguments]
        # A cache filled before would go stale unseen, and one filled here is empty until a replay.
        for forget in self._forget:
            forget()
        with (
            _aside(device) as stream,
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            outputs = method(*inputs)
        for forget in self._forget:
            forget()
        return _Captured(graph, inputs, outputs)
