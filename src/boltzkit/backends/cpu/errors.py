"""The error of a layer's outputs, with the sums that learning needs, in one pass over memory."""

from typing import Any

import numpy as np

from .events import TILE, Array
from .launch import Kernel, count_tasks, share
from .simd import LANES, load, splat, store

_ROWS_AT_ONCE = 8


@Kernel
def _compare(task: int, n_tasks: int, arguments: Any) -> None:
    target, output, constant, linear, square, error, sums, means = arguments
    n_rows, width = target.shape
    # By columns, as the product that follows shares its work.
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
    n_rows, width = target.shape
    results = np.empty(target.shape, np.float32), *np.empty((2, width), np.float32)
    arguments = (
        np.ascontiguousarray(target),
        np.ascontiguousarray(output),
        *(x / n_rows for x in slope),
        *results,
    )
    _compare(count_tasks(8 * target.size, width // TILE), arguments)
    return results  # type: ignore[return-value]
