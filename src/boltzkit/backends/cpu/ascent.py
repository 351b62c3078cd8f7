"""What an update does to each weight."""

from typing import NamedTuple

import numpy as np

from ..layout import Array
from .launch import APART, NO_VECTOR, Kernel, count_tasks, inline, share
from .simd import LANES, load, splat, store, where, wide_total

_NO_MASK = np.zeros((0, 0), bool)


@inline
def centre_row(
    direction: Array, weights: Array, offset: float, own_direction: float,
    offsets: Array, directions: Array, l1: float, l2: float, scale: float,
) -> None:  # fmt: skip
    """Set one unit's direction to scale (direction - o d' - d o' - l2 W - l1 sign W).

    o is the offset and d the direction of the bias: the unit's own, and the other layer's arrays.
    """
    for j in range(0, len(weights), LANES):
        left = len(weights) - j
        w = load(weights, j, left)
        shift = offset * load(directions, j, left) + own_direction * load(offsets, j, left)
        penalty = l2 * w + where(w < 0, -l1, where(w != 0, l1, 0))
        store(direction, j, left, (load(direction, j, left) - shift - penalty) * scale)


@inline
def move_row(
    step: Array, size: float, weights: Array, offset: float, offsets: Array, absorbed: Array
) -> float:
    """Add `size * step` to a unit's weights, and return how its field changes at the offsets.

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


class Centring(NamedTuple):
    directions: Array  # of all the biases
    l1: float
    l2: float
    mask: Array | None = None
    scales: Array | None = None


class Move(NamedTuple):
    """The biases give up what the step does at the offsets."""

    size: float
    bias: Array


@Kernel
def _update(
    task: int, n_tasks: int, step: Array, weights: Array, offsets: Array, directions: Array,
    l1: float, l2: float, mask: Array, scales: Array, size: np.float32, bias: Array,
    absorbed: Array,
) -> None:  # fmt: skip
    begin, end = share(task, n_tasks, len(weights))
    other = len(offsets) - weights.shape[1]
    for i in range(begin, end):
        row, scale = step[i], scales[i] if len(scales) else np.float32(1)
        if len(directions):
            centre_row(
                row, weights[i], offsets[i], directions[i], offsets[other:], directions[other:],
                l1 / scale, l2 / scale**2, scale,
            )  # fmt: skip
        if len(mask):
            allowed = mask[i]
            for j in range(len(row)):
                row[j] *= allowed[j]
        if len(bias):
            bias[i] -= move_row(row, size, weights[i], offsets[i], offsets[other:], absorbed[task])


def update(
    step: Array, weights: Array, offsets: Array, centring: Centring | None, move: Move | None
) -> None:
    """Centre and penalise the step, or move the weights by it, or do both in one pass.

    `offsets` are those of both layers: the other layer's come last.
    """
    n_tasks = count_tasks(4 * weights.size, len(weights))
    directions, l1, l2, mask, scales = centring or (NO_VECTOR, 0.0, 0.0, None, None)
    mask, scales = _NO_MASK if mask is None else mask, NO_VECTOR if scales is None else scales
    size, bias = move or (0.0, NO_VECTOR)
    absorbed = np.zeros((n_tasks, weights.shape[1] + APART), np.float32)
    _update(
        n_tasks, step, weights, offsets, directions, float(l1), float(l2), mask, scales,
        np.float32(size), bias, absorbed,
    )  # fmt: skip
    if len(other_bias := bias[len(weights) :]):
        for task in range(n_tasks):
            other_bias -= absorbed[task, :-APART]
