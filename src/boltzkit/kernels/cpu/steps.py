"""The optimiser's scaled step, in one pass over memory."""

from typing import Any

import numpy as np
from torch import Tensor

from .launch import Kernel, count_tasks, share
from .simd import LANES, load, sqrt, store, where

_NO_VELOCITY = np.zeros(0, np.float32)
_TINY = 1e-30  # A weight with no gradient would decay into subnormal numbers, which are slow.


@Kernel
def _scale(task: int, n_tasks: int, arguments: Any) -> None:
    direction, square, velocity, out, adds, momentum, gain, memory, debias, epsilon = arguments
    begin, end = share(task, n_tasks, len(direction))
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
    rate: float | None, momentum: float, averages: bool, memory: float, epsilon: float,
) -> None:  # fmt: skip
    """Write the step to `out`; or, with a rate, add it."""
    counter = count.numpy()
    counter += 1
    n = float(counter)
    gain = (1 - momentum) / (1 - momentum**n) if averages else 1.0
    arrays = (
        _NO_VELOCITY if x is None else x.numpy().ravel() for x in (direction, square, velocity, out)
    )
    constants = float(momentum), gain * (1 if rate is None else rate), memory, 1 / (1 - memory**n)
    n_tasks = count_tasks(8 * out.numel(), out.numel())
    _scale(n_tasks, (*arrays, rate is not None, *constants, epsilon))
