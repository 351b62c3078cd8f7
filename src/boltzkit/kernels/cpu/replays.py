"""Answer a run of small, like requests from tapes, as when a model serves one row at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .tape import Tape

MOST_CELLS = 2**17  # of working memory; larger work has little to gain
_PLAIN_CALLS = 3  # before a request is worth recording. They also fill the model's caches.
_MOST_KEPT = 8

Function = Callable[..., Tensor | np.ndarray]


@dataclass
class _Request:
    count: int = 0
    tape: Tape | None = None
    inputs: tuple[np.ndarray, ...] = ()
    output: np.ndarray | None = None


def _apply(function: Function, arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    result = function(*map(torch.from_numpy, arrays))
    return result.numpy() if isinstance(result, Tensor) else result


class Replays:
    """For one model whose parameters no longer change."""

    def __init__(self) -> None:
        self._requests: dict[object, _Request] = {}
        self._in_use = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replays, ()

    def run(
        self, name: str, function: Function, dtype: type | None, *arrays: np.ndarray
    ) -> np.ndarray:
        """The function of these arrays as tensors, in a new array.

        Its course may depend only on `name`, and on the first array's shape and dtype.
        """
        if not self._in_use.acquire(blocking=False):  # Another thread has the tapes' memory.
            return np.array(_apply(function, arrays), dtype, order="C")
        try:
            return np.array(self._answer(name, function, arrays), dtype, order="C")
        finally:
            self._in_use.release()

    def _answer(
        self, name: str, function: Function, arrays: tuple[np.ndarray, ...]
    ) -> np.ndarray | None:
        request = self._requests.get(key := (name, arrays[0].shape, arrays[0].dtype))
        if request is None:
            if len(self._requests) == _MOST_KEPT:
                del self._requests[next(iter(self._requests))]
            request = self._requests[key] = _Request()
        if request.tape is not None:
            for own, given in zip(request.inputs, arrays, strict=True):
                own[...] = given
            request.tape.replay()
            return request.output
        request.count += 1
        if request.count != _PLAIN_CALLS + 1:
            return _apply(function, arrays)
        tape, inputs = Tape(), tuple(array.copy() for array in arrays)
        with tape.recording():
            output = _apply(function, inputs)
        if tape.is_sound:
            request.tape, request.inputs, request.output = tape, inputs, output
        return output
