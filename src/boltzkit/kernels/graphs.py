"""Replay GPU work from CUDA graphs: launching a small kernel takes longer than running it."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_WARM_UP_CALLS = 2  # They compile kernels and fill caches, which a capture may not do.
_one_capture = threading.Lock()
_thread = threading.local()


@dataclass
class _Call:
    """A method with arguments of one shape, which it always takes from the same memory."""

    inputs: list[Any]
    count: int = 0
    graph: Any = None
    outputs: Any = None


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


def _room_for(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.new_empty(value.shape)
    return (
        torch.empty((), dtype=torch.float32, device=device) if isinstance(value, float) else value
    )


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
        self._calls: dict[object, _Call] = {}

    def run(self, method: Callable[..., T], *arguments: Any) -> T:
        if self._is_cpu or getattr(_thread, "is_aside", False):
            return method(*arguments)
        shapes = (float if isinstance(x, float) else getattr(x, "shape", x) for x in arguments)
        if (key := (method.__name__, *shapes)) not in self._calls:
            self._calls[key] = _Call([_room_for(x, self._device) for x in arguments])
        call = self._calls[key]
        pairs = [x for x in zip(arguments, call.inputs, strict=True) if isinstance(x[1], Tensor)]
        for given, own in pairs:
            own.copy_(given) if isinstance(given, Tensor) else own.fill_(given)
        call.count += 1
        if call.count <= _WARM_UP_CALLS:
            with _aside(self._device):
                call.outputs = method(*call.inputs)
        else:
            call.graph = call.graph or self._capture(method, call)
            call.graph.replay()
        for given, own in pairs:
            if own.dtype == torch.int64:  # Random counters move on.
                given.copy_(own)
        return call.outputs

    def _capture(self, method: Callable[..., Any], call: _Call) -> Any:
        graph = torch.cuda.CUDAGraph()
        # A cache filled before would go stale unseen, and one filled here is empty until a replay.
        for forget in self._forget:
            forget()
        with (
            _aside(self._device) as stream,
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            call.outputs = method(*call.inputs)
        for forget in self._forget:
            forget()
        return graph
