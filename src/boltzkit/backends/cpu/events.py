"""Sparse rows as lists of events, and the one loop that multiplies them by a matrix.

An event is a field column and an amount: the value of an active unit, or the change of one
that flipped. Multiplying by the weights is then adding up a few of their rows.
"""

import numpy as np

from ..layout import CATEGORICAL
from .launch import inline, routine
from .simd import LANES, bits, load, lowest_bit, splat, store

TILE = 4 * LANES  # columns that are summed in registers; a tile's rows stay in the L2 cache
_ROWS_IN_L1, _FEWEST_EVENTS = 128, 24

Array = np.ndarray
# For arguments that a call leaves out: None would make Numba compile the kernel again.
NO_VECTOR, NO_MATRIX = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)


@inline
def add_rows(
    tiles: Array, tile: int, columns: Array, amounts: Array, begin: int, end: int,
    source: Array, target: Array,
) -> None:  # fmt: skip
    """target = source + sum of amount * row, over the events from `begin` to `end`, in a tile."""
    at = tile * TILE
    left = len(target) - at
    a, b = load(source, at, left), load(source, at + 16, left - 16)
    c, d = load(source, at + 32, left - 32), load(source, at + 48, left - 48)
    rows = tiles[tile]
    for event in range(np.uint64(begin), np.uint64(end)):
        row, amount = columns[event] * TILE, splat(amounts[event])
        a = a + amount * load(rows, row, LANES)
        b = b + amount * load(rows, row + 16, LANES)
        c = c + amount * load(rows, row + 32, LANES)
        d = d + amount * load(rows, row + 48, LANES)
    store(target, at, left, a)
    store(target, at + 16, left - 16, b)
    store(target, at + 32, left - 32, c)
    store(target, at + 48, left - 48, d)


@routine
def add_products(
    tiles: Array, columns: Array, amounts: Array, ends: Array, n_lists: int,
    start: Array, afresh: bool, out: Array, top: int, at: int,
) -> None:  # fmt: skip
    """Add each list's product to its row of `out`, from row `top` and column `at` on.

    `afresh` first sets the rows to `start`. Lists are sorted by column, so the same part of
    every list uses about the same rows of a tile: taking them together keeps those in L1.
    """
    events_a_list = (ends[n_lists] - ends[0]) // n_lists
    n_parts = max(1, min(-(-tiles.shape[1] // _ROWS_IN_L1), events_a_list // _FEWEST_EVENTS))
    scale = -(-(2**20) // n_parts)  # in place of a division for each list
    for tile in range(len(tiles)):
        for part in range(n_parts):
            for i in range(n_lists):
                count, target = ends[i + 1] - ends[i], out[top + i][at : at + len(start)]
                begin = ends[i] + (count * part * scale >> 20)
                end = min(ends[i + 1], ends[i] + (count * (part + 1) * scale >> 20))
                source = start if afresh and part == 0 else target
                add_rows(tiles, tile, columns, amounts, begin, end, source, target)


@inline
def list_nonzero(
    values: Array, begin: int, end: int, shift: int, columns: Array, amounts: Array, count: int
) -> int:
    """Append an event at column `shift + i` for each nonzero `values[i]`. Returns the count."""
    for at in range(begin, end, 64):
        nonzero = 0
        for j in range(0, 64, LANES):
            nonzero |= bits(load(values, at + j, end - at - j) != 0) << j
        while nonzero:
            i = at + lowest_bit(nonzero)
            columns[np.uint64(count)] = shift + i
            amounts[np.uint64(count)] = values[np.uint64(i)]
            count += 1
            nonzero &= nonzero - 1
    return count


@routine
def list_active(
    blocks: Array, starts: Array, state: Array, begin: int, end: int,
    columns: Array, amounts: Array, count: int,
) -> int:  # fmt: skip
    """Append the events of the units from `begin` to `end`, with columns counted from theirs."""
    for block in range(len(blocks)):
        low, high = max(begin, blocks[block, 1]), min(end, blocks[block, 2])
        if blocks[block, 0] == CATEGORICAL:
            for unit in range(low, high):
                columns[count] = starts[unit] - starts[begin] + int(state[unit])
                amounts[count] = 1
                count += 1
        elif low < high:
            shift = starts[low] - starts[begin] - low
            count = list_nonzero(state, low, high, shift, columns, amounts, count)
    return count


def event_buffers(n_tasks: int, size: int) -> tuple[Array, Array]:
    """Room for the columns and amounts of `size` events in each task."""
    return np.empty((n_tasks, size), np.int32), np.empty((n_tasks, size), np.float32)


def rows_at_once(n_rows: int, n_tasks: int, events_a_row: int) -> int:
    """How many rows share a pass over the weights: many, while their events stay small."""
    mine = max(1, -(-n_rows // n_tasks))
    most = min(256, max(16, 2**20 // events_a_row))
    return -(-mine // -(-mine // most))
