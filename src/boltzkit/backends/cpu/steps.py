"""The optimiser's scaled step, in one pass over memory."""

import numpy as np
from torch import Tensor

from ..layout import Array
from .launch import NO_VECTOR, Kernel, count_tasks, share
from .simd import LANES, load, multiply_add, sqrt, store, where

_TINY = 1e-30  # A weight with no gradient would decay into subnormal numbers, which are slow.


@Kernel
def _scale(
    task: int, n_tasks: int, direction: Array, n: float, square: Array, velocity: Array,
    out: Array, rate: np.float32, adds: bool, momentum: float, averages: bool, memory: float,
    epsilon: float, edges: Array,
) -> None:  # fmt: skip
    gain = rate * ((1 - momentum) / (1 - momentum**n) if averages else 1.0)
    debias = 1 / (1 - memory**n)
    for part in range(len(edges) - 1):
        begin, end = share(task, n_tasks, edges[part + 1] - edges[part])
        begin, end = begin + edges[part], end + edges[part]
        for at in range(begin, end, LANES):
            left = end - at
            step = load(direction, at, left)
            kept = memory * load(square, at, left)
            mean_square = multiply_add((1 - memory) * step, step, kept) + _TINY
            store(square, at, left, mean_square)
            if len(velocity):
                step = step + momentum * load(velocity, at, left)
                store(velocity, at, left, where(step * step < _TINY, 0, step))
            step = gain * step / sqrt(debias * mean_square + epsilon * epsilon)
            store(out, at, left, load(out, at, left) + step if adds else step)


def scaled_step(
    direction: Tensor, count: Tensor, square: Tensor, velocity: Tensor | None, out: Tensor,
    rate: float | Tensor | None, momentum: float, averages: bool, memory: float, epsilon: float,
    edges: Array,
) -> None:  # fmt: skip
    """Write velocity / sqrt(mean square + epsilon^2) to `out`; or, with a rate, add it.

    Tasks share each stretch between `edges`, as they shared the product that wrote it.
    """
    counter, target = count.numpy(), out.numpy().ravel()
    counter[()] = counter.item() + 1
    moving = NO_VECTOR if velocity is None else velocity.numpy().ravel()
    _scale(
        count_tasks(8 * target.size, target.size), direction.numpy().ravel(), counter.item(),
        square.numpy().ravel(), moving, target, np.float32(1 if rate is None else float(rate)),
        rate is not None, float(momentum), averages, memory, epsilon, edges,
    )  # fmt: skip
