"""Replay repeated work: starting a small operation takes longer than running it.

A GPU replays CUDA graphs, and the CPU replays tapes.
"""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from .cpu.tape import Tape, tensors_in

T = TypeVar("T")

_WARM_UP_CALLS = 3  # They compile kernels and fill caches, which a capture may not do.
_MOST_CALLS = 8  # kept at once, since each holds its working memory
_LONGEST_TAPE = 0.003  # seconds; longer work has little to gain, and more memory to hold
_one_capture = threading.Lock()


class _Thread(threading.local):
    is_inside = False  # a graph, where inner ones run as plain calls


_thread = _Thread()


@dataclass
class _Call:
    """A method with arguments of one shape, which it always takes from the same memory."""

    inputs: list[Any]
    count: int = 0
    suits_a_tape: bool = False
    graph: Any = None
    outputs: Any = None


@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


@contextmanager
def _inside(device: torch.device) -> Iterator[Any]:
    """On a GPU, work moves to the stream that captures."""
    _thread.is_inside = True
    try:
        if device.type == "cpu":
            yield None
            return
        with _one_capture, torch.cuda.device(device):
            side, main = _side_stream(device), torch.cuda.current_stream()
            collecting = gc.isenabled()
            gc.disable()  # Freeing an old graph would spoil a capture.
            side.wait_stream(main)
            try:
                with torch.cuda.stream(side):
                    yield side
            finally:
                main.wait_stream(side)
                if collecting:
                    gc.enable()
    finally:
        _thread.is_inside = False


def _capturing(graph: Any, stream: Any) -> Any:
    return torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")


def _drop_cublas_workspace(stream: Any, device: torch.device) -> None:
    """Make the next capture allocate a workspace in its own pool, where no other graph frees it.

    cuBLAS has one workspace a stream, and PyTorch 2.13 frees it when any graph of that stream is
    destroyed (pytorch/pytorch#193402). Destroying a trivial graph does that now, and to this
    stream alone. A stream for each graph would not do: PyTorch hands out the same 32 in turn.
    """
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph, stream):
        torch.zeros(1, device=device)  # PyTorch warns of an empty graph.
    graph.reset()


def _kind_of(value: Any) -> object:
    """What a graph depends on. Another graph's output is read where it lies."""
    if isinstance(value, Tensor):
        return ("at", id(value)) if "is_graph_output" in value.__dict__ else value.shape
    return float if isinstance(value, float) else value


def _room_for(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value if "is_graph_output" in value.__dict__ else value.new_empty(value.shape)
    return (
        torch.empty((), dtype=torch.float32, device=device) if isinstance(value, float) else value
    )


class Graphs:
    """The graphs of one object's methods.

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
        if _thread.is_inside:
            return method(*arguments)
        call = self._calls.get(key := (method.__name__, *map(_kind_of, arguments)))
        if call is None:
            if len(self._calls) == _MOST_CALLS:
                del self._calls[next(iter(self._calls))]
            call = self._calls[key] = _Call([])
        call.count += 1
        if self._is_cpu and (call.count <= _WARM_UP_CALLS or not call.suits_a_tape):
            return self._time(method, call, arguments)
        call.inputs = call.inputs or [_room_for(x, self._device) for x in arguments]
        pairs = [x for x in zip(arguments, call.inputs, strict=True) if x[0] is not x[1]]
        for given, own in pairs:
            if isinstance(own, Tensor):
                own.fill_(given) if isinstance(given, float) else own.copy_(given)
        if call.graph is not None:
            call.graph.replay()
        elif call.count > _WARM_UP_CALLS:
            self._capture(method, call)
        else:
            with _inside(self._device):
                call.outputs = method(*call.inputs)
        for given, own in pairs:
            if isinstance(own, Tensor) and own.dtype == torch.int64:  # Random counters move on.
                given.copy_(own)
        return call.outputs

    @staticmethod
    def _time(method: Callable[..., T], call: _Call, arguments: tuple[Any, ...]) -> T:
        began = time.perf_counter()
        outputs = method(*arguments)
        if call.count <= _WARM_UP_CALLS and time.perf_counter() - began < _LONGEST_TAPE:
            call.suits_a_tape = True
        return outputs

    def _capture(self, method: Callable[..., Any], call: _Call) -> None:
        """Also does the work once."""
        # A cache filled before would go stale unseen, and one filled here belongs to the graph.
        for forget in self._forget:
            forget()
        with _inside(self._device) as stream:
            if not self._is_cpu:
                _drop_cublas_workspace(stream, self._device)
            graph: Any = Tape() if self._is_cpu else torch.cuda.CUDAGraph()
            with graph.recording() if self._is_cpu else _capturing(graph, stream):
                call.outputs = method(*call.inputs)
        for forget in self._forget:
            forget()
        if not self._is_cpu:
            graph.replay()
        elif not graph.is_sound:
            call.suits_a_tape = False
            return
        call.graph = graph
        for tensor in tensors_in(call.outputs):
            tensor.__dict__["is_graph_output"] = True
