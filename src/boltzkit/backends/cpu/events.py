"""Sparse rows as lists of events, and the one loop that multiplies them by a matrix.

An event is a field column and an amount: the value of an active unit, or the change of one
that flipped. Multiplying by the weights is then adding up a few of their rows.
"""

from typing import NamedTuple

import numpy as np

from ..layout import CATEGORICAL, Array, Layout
from .launch import inline, routine
from .simd import LANES, bits, load, lowest_bit, splat, store

TILE = 4 * LANES  # columns that are summed in registers; a tile's rows stay in the L2 cache
_ROWS_IN_L1, _FEWEST_EVENTS = 128, 24


class Events(NamedTuple):
    """Lists of events lie end to end: list i runs from `ends[i]` to `ends[i + 1]`."""

    columns: Array
    amounts: Array
    ends: Array


def empty_events(n_tasks: int, n_lists: int, n_events: int) -> Events:
    """Make room with a row for each task, which `of_task` picks."""
    shape, ends = (n_tasks, n_events), np.zeros((n_tasks, n_lists + 1), np.int64)
    return Events(np.empty(shape, np.int32), np.empty(shape, np.float32), ends)


@inline
def of_task(events: Events, task: int) -> Events:
    return Events(events.columns[task], events.amounts[task], events.ends[task])


@inline
def add_rows(
    tiles: Array, tile: int, events: Events, begin: int, end: int, source: Array, target: Array
) -> None:
    """In one tile, set target = source + sum of amount * W[column] over some events."""
    at = tile * TILE
    left = len(target) - at
    a, b = load(source, at, left), load(source, at + 16, left - 16)
    c, d = load(source, at + 32, left - 32), load(source, at + 48, left - 48)
    rows = tiles[tile]
    for event in range(np.uint64(begin), np.uint64(end)):
        row, amount = events.columns[event] * TILE, splat(events.amounts[event])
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
    tiles: Array, events: Events, n_lists: int,
    start: Array, afresh: bool, out: Array, top: int, at: int,
) -> None:  # fmt: skip
    """Add each list's product to its row of `out`, from row `top` and column `at` on.

    `afresh` first sets the rows to `start`. Lists are sorted by column, so the same part of
    every list uses about the same rows of a tile: taking them together keeps those in L1.
    """
    ends = events.ends
    events_a_list = (ends[n_lists] - ends[0]) // n_lists
    n_parts = max(1, min(-(-tiles.shape[1] // _ROWS_IN_L1), events_a_list // _FEWEST_EVENTS))
    scale = -(-(2**20) // n_parts)  # This fixed-point reciprocal saves a division for each list.
    for tile in range(len(tiles)):
        for part in range(n_parts):
            for i in range(n_lists):
                count, target = ends[i + 1] - ends[i], out[top + i][at : at + len(start)]
                begin = ends[i] + (count * part * scale >> 20)
                end = min(ends[i + 1], ends[i] + (count * (part + 1) * scale >> 20))
                source = start if afresh and part == 0 else target
                add_rows(tiles, tile, events, begin, end, source, target)


@inline
def list_nonzero(
    values: Array, begin: int, end: int, shift: int, events: Events, count: int
) -> int:
    """Append an event at column `shift + i` for each nonzero `values[i]`, and return the count."""
    for at in range(begin, end, 64):
        nonzero = 0
        for j in range(0, 64, LANES):
            nonzero |= bits(load(values, at + j, end - at - j) != 0) << j
        while nonzero:
            i = at + lowest_bit(nonzero)
            events.columns[np.uint64(count)] = shift + i
            events.amounts[np.uint64(count)] = values[np.uint64(i)]
            count += 1
            nonzero &= nonzero - 1
    return count


@routine
def list_active(
    layout: Layout, states: Array, top: int, n_rows: int, begin: int, end: int, events: Events
) -> None:
    """List each row's nonzero features of the units `begin` to `end`, counting columns from 0."""
    starts, count = layout.starts, events.ends[0]
    for i in range(n_rows):
        state = states[top + i]
        for kind, first_unit, end_unit in layout.blocks:
            low, high = max(begin, first_unit), min(end, end_unit)
            if kind == CATEGORICAL:
                for unit in range(low, high):
                    events.columns[count] = starts[unit] - starts[begin] + int(state[unit])
                    events.amounts[count] = 1
                    count += 1
            elif low < high:
                shift = starts[low] - starts[begin] - low
                count = list_nonzero(state, low, high, shift, events, count)
        events.ends[i + 1] = count


def rows_at_once(n_rows: int, n_tasks: int, events_a_row: int) -> int:
    """Choose how many rows share a pass over the weights: many, while their events stay few."""
    rows_a_task = max(1, -(-n_rows // n_tasks))
    most = min(256, max(16, 2**20 // events_a_row))
    n_passes = -(-rows_a_task // most)
    return -(-rows_a_task // n_passes)
