"""Replay repeated work from CUDA graphs: launching a small operation takes longer than its run."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

_WARM_UP_CALLS = 3  # They compile kernels and fill caches, which a capture may not do.
_MOST_CALLS = 8  # kept at once, since each holds its working memory
_one_capture = threading.Lock()


class _Thread(threading.local):
    is_inside = False  # a graph, where inner ones run as plain calls


_thread = _Thread()


@dataclass
class _Call:
    """A method always takes arguments of one shape from the same memory."""

    inputs: list[object]
    count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None  # whatever the method returns


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _inside(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """Move the work to the stream that captures."""
    with _one_capture, torch.cuda.device(device):
        side, main = _side_stream(device), torch.cuda.current_stream()
        collecting = gc.isenabled()
        gc.disable()  # Freeing an old graph would spoil a capture.
        side.wait_stream(main)
        _thread.is_inside = True
        try:
            with torch.cuda.stream(side):
                yield side
        finally:
            _thread.is_inside = False
            main.wait_stream(side)
            if collecting:
                gc.enable()


def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> torch.cuda.graph:
    return torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")


def _drop_cublas_workspace(stream: torch.cuda.Stream, device: torch.device) -> None:
    """Make the next capture allocate a workspace in its own pool, where no other graph frees it.

    cuBLAS has one workspace a stream, and PyTorch 2.13 frees it when any graph of that stream is
    destroyed (pytorch/pytorch#193402). Destroying a trivial graph does that now, and to this
    stream alone. A stream for each graph would not do: PyTorch hands out the same 32 in turn.
    """
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph, stream):
        torch.zeros(1, device=device)  # PyTorch warns of an empty graph.
    graph.reset()


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _kind_of(value: object) -> object:
    """Return what a graph depends on. Another graph's output is read where it lies."""
    if isinstance(value, Tensor):
        return ("at", id(value)) if "is_graph_output" in value.__dict__ else value.shape
    return float if isinstance(value, float) else value


def _room_for(value: object, device: torch.device) -> object:
    if isinstance(value, Tensor):
        return value if "is_graph_output" in value.__dict__ else value.new_empty(value.shape)
    if isinstance(value, float):
        return torch.empty((), dtype=torch.float32, device=device)
    return value


class Graphs:
    """It keeps the graphs of one object's methods. On the CPU, a method is simply called.

    A method may read nothing back to the host. Its tensors and floats may differ from call to
    call; all else that it reads must stay at one address, or keep one value until `clear`. What
    it returns is overwritten by its next call. `forget` drops caches that it may fill.
    """

    def __init__(self, device: torch.device, *forget: Callable[[], None]) -> None:
        self._device, self._is_cpu, self._forget = device, device.type == "cpu", forget
        self.clear()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Graphs, (self._device, *self._forget)

    def clear(self) -> None:
        self._calls: dict[object, _Call] = {}

    def run[T](self, method: Callable[..., T], *arguments: Any) -> T:
        if self._is_cpu or _thread.is_inside:
            return method(*arguments)
        call = self._calls.get(key := (method.__name__, *map(_kind_of, arguments)))
        if call is None:
            if len(self._calls) == _MOST_CALLS:
                del self._calls[next(iter(self._calls))]
            call = self._calls[key] = _Call([])
        call.count += 1
        call.inputs = call.inputs or [_room_for(x, self._device) for x in arguments]
        copies = [
            (given, own)
            for given, own in zip(arguments, call.inputs, strict=True)
            if isinstance(own, Tensor) and own is not given
        ]
        for given, own in copies:
            own.fill_(given) if isinstance(given, float) else own.copy_(given)
        if call.graph is not None:
            call.graph.replay()
        elif call.count > _WARM_UP_CALLS:
            self._capture(method, call)
        else:
            with _inside(self._device):
                call.outputs = method(*call.inputs)
        for given, own in copies:
            if own.dtype == torch.int64:  # Random counters move on.
                given.copy_(own)
        return call.outputs

    def _capture(self, method: Callable, call: _Call) -> None:
        """Capture the call, and do its work once."""
        # A cache filled before would go stale unseen, and one filled here belongs to the graph.
        for forget in self._forget:
            forget()
        with _inside(self._device) as stream:
            _drop_cublas_workspace(stream, self._device)
            graph = torch.cuda.CUDAGraph()
            with _capturing(graph, stream):
                call.outputs = method(*call.inputs)
        for forget in self._forget:
            forget()
        graph.replay()
        call.graph = graph
        for tensor in _tensors_in(call.outputs):
            tensor.__dict__["is_graph_output"] = True
