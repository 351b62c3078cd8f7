"""The error of a layer's outputs, with the sums that learning needs, in one pass over memory."""

import numpy as np

from ..layout import Array
from .events import TILE
from .launch import Kernel, count_tasks, share
from .simd import LANES, load, splat, store

_ROWS_AT_ONCE = 8


@Kernel
def _compare(
    task: int, n_tasks: int, target: Array, output: Array,
    constant: float, linear: float, square: float, error: Array, sums: Array, means: Array,
) -> None:  # fmt: skip
    n_rows, width = target.shape
    # Tasks share the columns, as they do in the product that follows.
    first, last = share(task, n_tasks, -(-width // LANES))
    for j in range(first * LANES, last * LANES, LANES):
        store(sums, j, width - j, splat(0))
        store(means, j, width - j, splat(0))
    for top in range(0, n_rows, _ROWS_AT_ONCE):
        for j in range(first * LANES, last * LANES, LANES):
            left = width - j
            total, seen = load(sums, j, left), load(means, j, left)
            for at in range(top * width + j, min(top + _ROWS_AT_ONCE, n_rows) * width, width):
                wanted, got = load(target, at, left), load(output, at, left)
                own = (wanted - got) * (constant + got * (linear + got * square))
                store(error, at, left, own)
                total, seen = total + own, seen + wanted * (1 / n_rows)
            store(sums, j, left, total)
            store(means, j, left, seen)


def compare(target: Array, output: Array, slope: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """Return (target - output) slope(output) / n_rows, its column sums, and the target's means."""
    n_rows, width = target.shape
    error, (sums, means) = np.empty(target.shape, np.float32), np.empty((2, width), np.float32)
    target, output = np.ascontiguousarray(target), np.ascontiguousarray(output)
    constant, linear, square = (coefficient / n_rows for coefficient in slope)
    n_tasks = count_tasks(8 * target.size, width // TILE)
    _compare(n_tasks, target, output, constant, linear, square, error, sums, means)
    return error, sums, means
