"""Products with sparse states: the fields of a layer, and the correlations of two."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..layout import Layout
from .events import Array, add_products, event_buffers, list_active, pack, rows_at_once
from .launch import Kernel, count_tasks, routine, share

UNITS_AT_ONCE = 32


@Kernel
def _fields(task: int, n_tasks: int, arguments: Any) -> None:
    blocks, starts, states, tiles, bias, out, all_columns, all_amounts, all_ends = arguments
    columns, amounts, ends = all_columns[task], all_amounts[task], all_ends[task]
    begin, end = share(task, n_tasks, len(states))
    for top in range(begin, end, len(ends) - 1):
        n_rows = min(len(ends) - 1, end - top)
        for i in range(n_rows):
            state = states[top + i]
            ends[i + 1] = list_active(
                blocks, starts, state, np.int64(0), len(state), columns, amounts, ends[i]
            )
        add_products(
            tiles, columns, amounts, ends, n_rows, bias, np.bool_(True), out, top, np.int64(0)
        )


def fields(layout: Layout, states: Tensor, tiles: Array, bias: Tensor) -> Tensor:
    """bias + features(states) @ weights, for packed weights."""
    out = torch.empty(len(states), len(bias), dtype=torch.float32)
    n_tasks = count_tasks(states.numel() * len(bias) // 4, len(states))
    group = rows_at_once(len(states), n_tasks, states.shape[1])
    scratch = event_buffers(n_tasks, group * states.shape[1])
    ends = np.zeros((n_tasks, group + 1), np.int64)
    arrays = states.contiguous().numpy(), tiles, bias.numpy(), out.numpy()
    _fields(n_tasks, (*layout, *arrays, *scratch, ends))
    return out


def sorting_buffers(n_tasks: int, n_rows: int, width: int) -> tuple[Array, ...]:
    """For each task: events by row, the same by column, and where each list of both ends."""
    by_row, by_column = (event_buffers(n_tasks, UNITS_AT_ONCE * n_rows) for _ in range(2))
    ends = (np.zeros((n_tasks, size), np.int64) for size in (n_rows + 1, width + 2))
    return *by_row, *by_column, *ends


@routine
def correlate_units(
    blocks: Array, starts: Array, states: Array, begin: int, end: int, tiles: Array, zeros: Array,
    out: Array, top: int, sorting: Any, task: int,
) -> None:  # fmt: skip
    """Write the rows of features(states).T @ right for a few units, from row `top` of `out` on."""
    columns, amounts, rows, row_amounts = (
        sorting[0][task],
        sorting[1][task],
        sorting[2][task],
        sorting[3][task],
    )
    row_ends, ends = sorting[4][task], sorting[5][task]
    n_rows, width = len(states), starts[end] - starts[begin]
    for row in range(n_rows):
        row_ends[row + 1] = list_active(
            blocks, starts, states[row], begin, end, columns, amounts, row_ends[row]
        )
    # A counting sort by column turns each row's events into each column's.
    for column in range(width + 2):
        ends[column] = 0
    for event in range(row_ends[n_rows]):
        ends[np.uint64(columns[event] + 2)] += 1
    for column in range(width):
        ends[column + 2] += ends[column + 1]
    for row in range(n_rows):
        for event in range(np.uint64(row_ends[row]), np.uint64(row_ends[row + 1])):
            slot = np.uint64(columns[event] + 1)
            place = np.uint64(ends[slot])
            rows[place], row_amounts[place] = row, amounts[event]
            ends[slot] += 1
    add_products(
        tiles, rows, row_amounts, ends, width, zeros, np.bool_(True), out, top, np.int64(0)
    )


@Kernel
def _correlate(task: int, n_tasks: int, arguments: Any) -> None:
    blocks, starts, states, tiles, zeros, out = arguments[:6]
    # Each thread keeps to one stretch of the result, which is the one it will read next.
    first, last = share(task, n_tasks, states.shape[1])
    for begin in range(first, last, UNITS_AT_ONCE):
        end = min(begin + UNITS_AT_ONCE, last)
        correlate_units(
            blocks,
            starts,
            states,
            begin,
            end,
            tiles,
            zeros,
            out,
            starts[begin],
            arguments[6:],
            task,
        )


def correlate(layout: Layout, states: Tensor, right: Tensor) -> Tensor:
    """features(states).T @ right."""
    (n_rows, n_units), width = states.shape, int(layout.starts[-1])
    out = torch.empty(width, right.shape[1], dtype=torch.float32)
    n_tasks = count_tasks(states.numel() * right.shape[1] // 4, n_units)
    arrays = states.contiguous().numpy(), pack(right), np.zeros(right.shape[1], np.float32)
    _correlate(n_tasks, (*layout, *arrays, out.numpy(), *sorting_buffers(n_tasks, n_rows, width)))
    return out
