"""What an update does to each weight, in two passes over memory."""

from typing import Any

import numpy as np

from .events import Array
from .functions import Floats
from .launch import APART, Kernel, count_tasks, inline, share
from .simd import LANES, load, splat, store, where, wide_total
from .tape import do, zeros

_NO_MASK, _NO_SCALE = np.zeros((0, 0), bool), np.zeros(0, np.float32)


@inline
def centre_row(
    direction: Array, weights: Array, offset: Any, own_direction: Any,
    offsets: Array, directions: Array, l1: Any, l2: Any, scale: Any,
) -> None:  # fmt: skip
    """Centre and penalise one unit's direction, and scale it. The arrays are the other layer's."""
    for j in range(0, len(weights), LANES):
        left = len(weights) - j
        w: Floats = load(weights, j, left)
        shift = offset * load(directions, j, left) + own_direction * load(offsets, j, left)
        penalty = l2 * w + where(w < 0, -l1, where(w != 0, l1, 0))
        store(direction, j, left, (load(direction, j, left) - shift - penalty) * scale)


@inline
def move_row(
    step: Array, size: Any, weights: Array, offset: Any, offsets: Array, absorbed: Array
) -> float:
    """Move one unit's weights. Returns the change of its field at the other layer's offsets.

    `absorbed` gathers the same for the other layer.
    """
    moved = splat(0)
    for j in range(0, len(weights), LANES):
        left = len(weights) - j
        change = size * load(step, j, left)
        store(weights, j, left, load(weights, j, left) + change)
        moved = moved + change * load(offsets, j, left)
        store(absorbed, j, left, load(absorbed, j, left) + offset * change)
    return wide_total(moved)


@Kernel
def _centre(task: int, n_tasks: int, arguments: Any) -> None:
    direction, weights, mask, scales, offsets, directions, l1, l2 = arguments
    begin, end = share(task, n_tasks, len(weights))
    other = len(offsets) - weights.shape[1]
    for i in range(begin, end):
        row, scale = direction[i], scales[i] if len(scales) else np.float32(1)
        centre_row(
            row, weights[i], offsets[i], directions[i], offsets[other:], directions[other:],
            l1 / scale, l2 / scale**2, scale,
        )  # fmt: skip
        if len(mask):
            allowed = mask[i]
            for j in range(len(row)):
                row[j] *= allowed[j]


def centre(
    l1: float, l2: float, direction: Array, weights: Array, mask: Array | None,
    scales: Array | None, offsets: Array, directions: Array,
) -> None:  # fmt: skip
    """`offsets` and `directions` are those of all the biases: the other layer's come last."""
    optional = _NO_MASK if mask is None else mask, _NO_SCALE if scales is None else scales
    arguments = direction, weights, *optional, offsets, directions, float(l1), float(l2)
    _centre(count_tasks(4 * weights.size, len(weights)), arguments)


@Kernel
def _move(task: int, n_tasks: int, arguments: Any) -> None:
    step, size, weights, offsets, bias, absorbed = arguments
    begin, end = share(task, n_tasks, len(weights))
    others = offsets[len(offsets) - weights.shape[1] :]
    for i in range(begin, end):
        bias[i] -= move_row(step[i], size[0], weights[i], offsets[i], others, absorbed[task])


def move(step: Array, size: Array, weights: Array, offsets: Array, bias: Array) -> None:
    """Move the weights, and take from the biases what that does at the offsets."""
    n_tasks = count_tasks(4 * weights.size, len(weights))
    absorbed, second = zeros((n_tasks, weights.shape[1] + APART), np.float32), bias[len(weights) :]
    _move(n_tasks, (step, size, weights, offsets, bias, absorbed))
    for part in absorbed if len(second) else ():
        do(np.subtract, second, part[:-APART], second)
