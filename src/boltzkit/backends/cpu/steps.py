"""The optimiser's scaled step, in one pass over memory."""

from typing import Any

import numpy as np
from torch import Tensor

from .events import NO_VECTOR
from .launch import Kernel, count_tasks, share
from .simd import LANES, load, sqrt, store, where

_TINY = 1e-30  # A weight with no gradient would decay into subnormal numbers, which are slow.


@Kernel
def _scale(task: int, n_tasks: int, arguments: Any) -> None:
    direction, count, square, velocity, out, rate, adds, momentum, averages = arguments[:9]
    memory, epsilon, edges = arguments[9:]
    n = np.float64(count[0])
    gain = rate * ((1 - momentum) / (1 - momentum**n) if averages else 1.0)
    debias = 1 / (1 - memory**n)
    for part in range(len(edges) - 1):
        begin, end = share(task, n_tasks, edges[part + 1] - edges[part])
        begin, end = begin + edges[part], end + edges[part]
        for at in range(begin, end, LANES):
            left = end - at
            step = load(direction, at, left)
            mean_square = memory * load(square, at, left) + (1 - memory) * step * step + _TINY
            store(square, at, left, mean_square)
            if len(velocity):
                step = step + momentum * load(velocity, at, left)
                store(velocity, at, left, where(step * step < _TINY, 0, step))
            step = gain * step / sqrt(debias * mean_square + epsilon * epsilon)
            store(out, at, left, load(out, at, left) + step if adds else step)


def scaled_step(
    direction: Tensor, count: Tensor, square: Tensor, velocity: Tensor | None, out: Tensor,
    rate: float | Tensor | None, momentum: float, averages: bool, memory: float, epsilon: float,
    edges: np.ndarray,
) -> None:  # fmt: skip
    """Write the step to `out`; or, with a rate, add it.

    Tasks share each stretch between `edges`, as they shared the product that wrote it.
    """
    tensors = direction, count, square, velocity, out
    arrays = [NO_VECTOR if x is None else np.ascontiguousarray(x.numpy()).ravel() for x in tensors]
    arrays[1] += 1  # the count
    scale = np.float32(1 if rate is None else float(rate))
    constants = rate is not None, float(momentum), averages, memory, epsilon, edges
    _scale(count_tasks(8 * out.numel(), out.numel()), (*arrays, scale, *constants))
