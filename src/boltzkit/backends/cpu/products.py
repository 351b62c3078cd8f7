"""Products of states and matrices: the fields of a layer, and the correlations of two.

Sparse rows are multiplied as events and dense rows in blocks. Both sum in the same order, so a
row's result does not depend on the rows around it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..layout import CATEGORICAL, Layout
from .blocks import BLOCK_COLUMNS, BLOCK_ROWS, multiply_block
from .events import NO_MATRIX, TILE, Array, add_products, event_buffers, list_active, rows_at_once
from .launch import Kernel, count_tasks, routine, share
from .packing import empty_tiles, pack, pack_part, shares_by_tiles
from .simd import LANES, bits, count_bits, load

_DEPTH = 1024  # rows of a tile that stay in the L2 cache
# In multiply-adds of vectors within a block: an event in a tile, listing it, and sorting it too.
_EVENT_COST, _LISTING_COST, _SORTING_COST = 7, 8, 30
_CELLS_SAMPLED, _MOST_PACKED_BY_EACH = 512, 2**17


@routine
def _is_dense(
    blocks: Array, states: Array, top: int, n_rows: int, begin: int, end: int,
    width: int, overhead: int,
) -> bool:  # fmt: skip
    """Whether blocks are the faster way to multiply these rows and units by `width` columns."""
    for block in range(len(blocks)):
        if blocks[block, 0] == CATEGORICAL and blocks[block, 1] < end and blocks[block, 2] > begin:
            return False
    n_sampled, n_events = min(n_rows, 1 + _CELLS_SAMPLED // (end - begin)), 0
    for i in range(n_sampled):
        state = states[top + i * n_rows // n_sampled]
        for at in range(begin, end, LANES):
            n_events += count_bits(bits(load(state, at, end - at) != 0))
    by_events = n_events * (-(-width // TILE) * _EVENT_COST + overhead)
    padding = max(n_rows, BLOCK_ROWS) / n_rows
    return by_events > n_sampled * (end - begin) * -(-width // LANES) * padding


@routine
def _add_blocks(
    left: Array, left_at: int, row_stride: int, step: int, n_rows: int,
    tiles: Array, depth: int, start: Array, afresh: bool, out: Array, top: int, at: int,
) -> None:  # fmt: skip
    """As `add_products`, for a matrix with these strides that begins at `left_at`."""
    width, stride = len(start), out.shape[1]
    part = -(-depth // -(-depth // _DEPTH))
    for k in range(0, depth, part):
        for column in range(0, width, BLOCK_COLUMNS):
            right_at = (column // TILE * tiles.shape[1] + k) * TILE + column % TILE
            for row in range(0, n_rows, BLOCK_ROWS):
                out_at = (top + row) * stride + at + column
                source, source_at, source_row = out[0], out_at, stride
                if afresh and k == 0:
                    source, source_at, source_row = start, column, 0
                multiply_block(
                    left, left_at + row * row_stride + k * step, row_stride, step,
                    tiles, right_at, TILE, source, source_at, source_row, out, out_at, stride,
                    n_rows - row, min(part, depth - k), min(BLOCK_COLUMNS, width - column),
                )  # fmt: skip


@routine
def project(
    blocks: Array, starts: Array, states: Array, top: int, n_rows: int, begin: int, end: int,
    tiles: Array, start: Array, afresh: bool, out: Array, at: int,
    columns: Array, amounts: Array, ends: Array,
) -> None:  # fmt: skip
    """Add the product of some rows' units to the same rows of `out`, from column `at` on.

    `afresh` first sets them to `start`.
    """
    if _is_dense(blocks, states, top, n_rows, begin, end, len(start), np.int64(_LISTING_COST)):
        stride, one = states.shape[1], np.int64(1)
        _add_blocks(
            states, top * stride + begin, stride, one, n_rows,
            tiles, end - begin, start, afresh, out, top, at,
        )  # fmt: skip
        return
    for i in range(n_rows):
        ends[i + 1] = list_active(
            blocks, starts, states[top + i], begin, end, columns, amounts, ends[i]
        )
    add_products(tiles, columns, amounts, ends, n_rows, start, afresh, out, top, at)


@Kernel
def _fields(task: int, n_tasks: int, arguments: Any) -> None:
    blocks, starts, states, tiles, bias, afresh, out, by_tiles, columns, amounts, ends = arguments
    begin, end = (0, len(states)) if by_tiles else share(task, n_tasks, len(states))
    first, last = share(task, n_tasks, len(tiles)) if by_tiles else (0, len(tiles))
    group, zero = ends.shape[1] - 1, np.int64(0)
    for top in range(begin, end, group):
        project(
            blocks, starts, states, top, min(group, end - top), zero, states.shape[1],
            tiles[first:last], bias[first * TILE : last * TILE], afresh, out, first * TILE,
            columns[task], amounts[task], ends[task],
        )  # fmt: skip


def fields(
    layout: Layout, states: Array, tiles: Array, start: Array, out: Array | None = None
) -> Array:
    """start + features(states) @ weights, for packed weights. A matrix `start` is added to."""
    (n_rows, n_units), afresh = states.shape, start.ndim == 1
    if out is None:
        out = np.empty((n_rows, len(start)), np.float32) if afresh else start
    if not n_rows:
        return out
    n_tasks = count_tasks(n_units * out.size // 8, n_rows)
    by_tiles = 2 * n_rows < out.shape[1] and shares_by_tiles(len(tiles), n_tasks)
    group = rows_at_once(n_rows, 1 if by_tiles else n_tasks, n_units)
    arrays = np.ascontiguousarray(states), tiles, start if afresh else out[0], afresh, out, by_tiles
    ends = np.zeros((n_tasks, group + 1), np.int64)
    _fields(n_tasks, (*layout, *arrays, *event_buffers(n_tasks, group * n_units), ends))
    return out


@Kernel
def _fields_of_events(task: int, n_tasks: int, arguments: Any) -> None:
    columns, amounts, ends, tiles, bias, out = arguments
    begin, end = share(task, n_tasks, len(out))
    for top in range(begin, end, 256):
        count, yes = min(256, end - top), np.bool_(True)
        add_products(tiles, columns, amounts, ends[top:], count, bias, yes, out, top, np.int64(0))


def fields_of_sparse(rows: Any, tiles: Array, bias: Array) -> Array:
    """The same for a SciPy CSR matrix, whose rows are lists of events as they stand."""
    out = np.empty((rows.shape[0], len(bias)), np.float32)
    parts = (rows.indices, np.int32), (rows.data, np.float32), (rows.indptr, np.int64)
    events = (np.require(part, dtype, ["C", "W"]) for part, dtype in parts)
    _fields_of_events(count_tasks(rows.nnz * len(bias) // 4, len(out)), (*events, tiles, bias, out))
    return out


def units_at_once(n_columns: int) -> int:
    """Of a correlation: enough to read rows in long stretches, while the result stays in cache."""
    return 8 * BLOCK_ROWS * max(1, min(8, 512 // n_columns))


def sorting_buffers(n_tasks: int, n_rows: int, width: int, group: int) -> tuple[Array, ...]:
    """For each task: events by row, the same by column, and where each list of both ends."""
    by_row, by_column = (event_buffers(n_tasks, group * n_rows) for _ in range(2))
    ends = (np.zeros((n_tasks, size), np.int64) for size in (n_rows + 1, width + 2))
    return *by_row, *by_column, *ends


@routine
def correlate_units(
    blocks: Array, starts: Array, states: Array, begin: int, end: int, tiles: Array, zeros: Array,
    afresh: bool, out: Array, top: int, sorting: Any, task: int,
) -> None:  # fmt: skip
    """Add the rows of features(states).T @ right for a few units, from row `top` of `out` on."""
    n_rows, width, zero = len(states), starts[end] - starts[begin], np.int64(0)
    if _is_dense(blocks, states, zero, n_rows, begin, end, len(zeros), np.int64(_SORTING_COST)):
        _add_blocks(
            states, begin, np.int64(1), states.shape[1], width,
            tiles, n_rows, zeros, afresh, out, top, zero,
        )  # fmt: skip
        return
    columns, amounts, row_ends = sorting[0][task], sorting[1][task], sorting[4][task]
    rows, row_amounts, ends = sorting[2][task], sorting[3][task], sorting[5][task]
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
    add_products(tiles, rows, row_amounts, ends, width, zeros, afresh, out, top, zero)


@Kernel
def _correlate(task: int, n_tasks: int, arguments: Any) -> None:
    blocks, starts, states, right, all_tiles, zeros, afresh, out, group = arguments[:9]
    tiles, zero = all_tiles[task if len(right) else 0], np.int64(0)
    if len(right):
        pack_part(right, np.bool_(False), tiles, zero, len(tiles), zero, len(right))
    # Each thread keeps to one stretch of the result, which is the one it will read next.
    first, last = share(task, n_tasks, states.shape[1])
    for begin in range(first, last, group):
        correlate_units(
            blocks, starts, states, begin, min(begin + group, last), tiles, zeros,
            afresh, out, starts[begin], arguments[9:], task,
        )  # fmt: skip


def correlate(
    layout: Layout, states: Array, right: Tensor, out: Array | None = None, adds: bool = False
) -> Array:
    """features(states).T @ right, as a new matrix, or written or added to `out`."""
    (n_rows, n_units), width, n_columns = states.shape, int(layout.starts[-1]), right.shape[1]
    out = torch.empty(width, n_columns, dtype=torch.float32).numpy() if out is None else out
    n_tasks = count_tasks(states.size * n_columns // 8, n_units)
    # Packing a small matrix in each thread costs less than handing it from one to another.
    is_small = 0 < right.numel() <= _MOST_PACKED_BY_EACH and n_units >= 128 * n_tasks
    if is_small and right.is_contiguous():
        own = right.numpy(), empty_tiles(n_tasks, n_rows, n_columns)
    else:
        own = NO_MATRIX, pack(right)[None]
    arrays = np.ascontiguousarray(states), *own, np.zeros(n_columns, np.float32)
    group = min(n_units, units_at_once(n_columns))
    sorting = sorting_buffers(n_tasks, n_rows, width, group)
    _correlate(n_tasks, (*layout, *arrays, not adds, out, group, *sorting))
    return out
