"""Weights as 16-bit multiples of one step, in the order in which sweeps read them.

Sums of them are exact, and take half the memory traffic of floats, which is what limits a sweep.
"""

from typing import NamedTuple

import numpy as np
import torch

from ..layout import Array
from .blocks import WIDE_TILE, transpose_block
from .launch import APART, Kernel, count_tasks, share
from .random import key_at, uniforms
from .simd import LANES, load, magnitude, nearest, splat, store, store_shorts, total

_LARGEST_SUM = 2**15 - 1
TOLERANCE = 0.05  # for the standard deviation of a field's error, were all of a unit's inputs on


class Rounded(NamedTuple):
    lows: tuple[int, int]  # each layer's lower state: 0 for bits and -1 for spins
    step: np.float32
    up: Array  # [tile, unit of the first layer, column in tile]
    down: Array  # the same from the second layer

    def matrix(self) -> Array:
        """Return the rounded weights as floats."""
        n_rows, n_columns = self.up.shape[1], self.down.shape[1]
        return self.step * self.up.transpose(1, 0, 2).reshape(n_rows, -1)[:, :n_columns]


@Kernel
def _sum_lines(task: int, n_tasks: int, weights: Array, rows: Array, columns: Array) -> None:
    """Sum the weights of each row and of each column, and then their magnitudes."""
    width, signed, unsigned = weights.shape[1], columns[task, 0], columns[task, 1]
    for i in range(*share(task, n_tasks, len(weights))):
        row_signed = row_unsigned = splat(0)
        for j in range(0, width, LANES):
            w = load(weights, i * width + j, width - j)
            row_signed, row_unsigned = row_signed + w, row_unsigned + magnitude(w)
            store(signed, j, LANES, load(signed, j, LANES) + w)
            store(unsigned, j, LANES, load(unsigned, j, LANES) + magnitude(w))
        rows[0, i], rows[1, i] = total(row_signed), total(row_unsigned)


@Kernel
def _round(
    task: int, n_tasks: int, weights: Array, scale: np.float32, up: Array, down: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Each weight's error is carried down its column, from a random start.

    Rounding to the nearest would give like weights like errors, and those would add up.
    """
    (n_rows, width), block, turned = weights.shape, scratch[task, 0], scratch[task, 1]
    first, last = share(task, n_tasks, -(-width // LANES))
    for j in range(first * LANES, last * LANES, LANES):
        carried, n_columns = uniforms(key_at(0, 0), j) - 0.5, min(LANES, width - j)
        for top in range(0, n_rows, LANES):
            height = min(LANES, n_rows - top)
            for i in range(height):
                wanted = carried + scale * load(weights, (top + i) * width + j, n_columns)
                whole = nearest(wanted)
                carried = wanted - whole
                store(block, i * LANES, LANES, whole)
                store_shorts(up[j // WIDE_TILE, top + i], j % WIDE_TILE, whole)
            transpose_block(block, 0, LANES, height, LANES, turned, 0, LANES)
            for i in range(n_columns):
                whole = load(turned, i * LANES, LANES)
                store_shorts(down[top // WIDE_TILE, j + i], top % WIDE_TILE, whole)


def _reach(sums: Array, low: int) -> float:
    """Return the largest field that any state gives, from the sums of weights and magnitudes."""
    return float(sums[1].max() if low else (sums[1] + np.abs(sums[0])).max() / 2)


def _empty_tiles(n_rows: int, n_columns: int) -> Array:
    """PyTorch aligns them to cache lines. Only whole vectors of their columns are ever read."""
    return torch.empty(-(-n_columns // WIDE_TILE), n_rows, WIDE_TILE, dtype=torch.int16).numpy()


def rounded(weights: Array, lows: tuple[int, int], tolerance: float = TOLERANCE) -> Rounded | None:
    """Round as finely as lets no state overflow a sum. Return None if that is too coarse."""
    (n_rows, n_columns), fan_in = weights.shape, max(weights.shape)
    if 2 * fan_in > _LARGEST_SUM:
        return None
    weights, n_tasks = np.ascontiguousarray(weights), count_tasks(2 * weights.size, n_rows)
    rows = np.empty((2, n_rows), np.float32)
    columns = np.zeros((n_tasks, 2, n_columns + APART), np.float32)
    _sum_lines(n_tasks, weights, rows, columns)
    reach = max(_reach(columns.sum(0), lows[0]), _reach(rows, lows[1]), 1e-6)
    step = np.float32(reach / (_LARGEST_SUM - fan_in))  # Each weight may gain up to a step.
    if not step * (fan_in / 6) ** 0.5 <= tolerance:
        return None
    up, down = _empty_tiles(n_rows, n_columns), _empty_tiles(n_columns, n_rows)
    scratch = np.empty((n_tasks, 2, LANES**2 + APART), np.float32)
    _round(n_tasks, weights, 1 / step, up, down, scratch)
    return Rounded(lows, step, up, down)
