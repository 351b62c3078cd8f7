"""Products with sparse states: the fields of a layer, and the correlations of two."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..layout import Layout
from .events import Array, add_products, event_buffers, list_active, pack, rows_at_once
from .launch import Kernel, count_tasks, share

_UNITS_AT_ONCE = 32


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


@Kernel
def _correlate(task: int, n_tasks: int, arguments: Any) -> None:
    blocks, starts, states, tiles, zeros, out = arguments[:6]
    columns, amounts = arguments[6][task], arguments[7][task]
    rows, row_amounts = arguments[8][task], arguments[9][task]
    row_ends, ends = arguments[10][task], arguments[11][task]
    n_rows, n_units = states.shape
    group = len(columns) // n_rows
    # Each thread keeps to one stretch of the result, which is the one it will read next.
    first, last = share(task, n_tasks, n_units)
    for begin in range(first, last, group):
        end = min(begin + group, last)
        width = starts[end] - starts[begin]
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
            tiles,
            rows,
            row_amounts,
            ends,
            width,
            zeros,
            np.bool_(True),
            out,
            starts[begin],
            np.int64(0),
        )


def correlate(layout: Layout, states: Tensor, right: Tensor) -> Tensor:
    """features(states).T @ right."""
    (n_rows, n_units), width = states.shape, int(layout.starts[-1])
    out = torch.empty(width, right.shape[1], dtype=torch.float32)
    n_tasks = count_tasks(states.numel() * right.shape[1] // 4, n_units)
    group = min(_UNITS_AT_ONCE, n_units)
    zeros = np.zeros(right.shape[1], np.float32)
    scratch = *event_buffers(n_tasks, group * n_rows), *event_buffers(n_tasks, group * n_rows)
    ends = np.zeros((n_tasks, n_rows + 1), np.int64), np.empty((n_tasks, width + 2), np.int64)
    arrays = states.contiguous().numpy(), pack(right), zeros, out.numpy()
    _correlate(n_tasks, (*layout, *arrays, *scratch, *ends))
    return out
