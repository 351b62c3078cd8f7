"""An endless series of shuffled passes, of which any part can be computed alone."""

import numpy as np

from ..layout import Array
from .launch import Kernel, inline

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 4


@inline
def _scramble(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> np.uint64(29))) * _MULTIPLIER
    return (x ^ (x >> np.uint64(32))) * _MULTIPLIER


@Kernel
def _shuffle(
    task: int, n_tasks: int, seed: int, first: int, n_rows: int, half_bits: int,
    numbers: Array, shifts: Array, keys: Array, waiting: Array,
) -> None:  # fmt: skip
    """Each pass is a keyed permutation: a Feistel network, repeated while out of range.

    Rows that need another turn wait in a list, since branching on each would stall the core.
    """
    half, (turn, place) = np.uint64(half_bits), divmod(first, n_rows)
    for i in range(len(numbers)):
        keys[i] = key = _scramble(np.uint64(turn) + np.uint64(seed))
        numbers[i], shifts[i], waiting[i] = place, (key >> np.uint64(40)) / 2**24, i
        turn, place = (turn, place + 1) if place + 1 < n_rows else (turn + 1, 0)
    n_waiting = np.uint64(len(numbers))
    while n_waiting:
        count, n_waiting = n_waiting, np.uint64(0)
        for k in range(count):
            own = waiting[k]
            left = np.uint64(numbers[own]) >> half
            right = np.uint64(numbers[own]) - (left << half)
            for step in range(_ROUNDS):
                mixed = _scramble(right + keys[own] + (np.uint64(step) << np.uint64(40)))
                left, right = right, left ^ (mixed >> (np.uint64(64) - half))
            numbers[own], waiting[n_waiting] = (left << half) + right, own
            n_waiting += np.uint64(numbers[own] >= n_rows)


def shuffled(seed: int, first: int, count: int, n_rows: int) -> tuple[Array, Array]:
    """Return the rows at `count` positions from `first` on, and a fraction drawn for each pass."""
    numbers, shifts = np.empty(count, np.int64), np.empty(count)
    half_bits = max(1, ((n_rows - 1).bit_length() + 1) // 2)
    _shuffle(1, seed, first, n_rows, half_bits, numbers, shifts, *np.empty((2, count), np.uint64))
    return numbers, shifts
