"""Products of states and matrices: the fields of a layer, and the correlations of two.

Sparse rows are multiplied as events and dense rows in blocks. Both sum in the same order, so a
row's result does not depend on the rows around it.
"""

import numpy as np
from scipy.sparse import csr_array

from ..layout import CATEGORICAL, Array, Layout
from .blocks import BLOCK_COLUMNS, BLOCK_ROWS, multiply_block
from .events import TILE, Events, add_products, empty_events, list_active, of_task, rows_at_once
from .launch import FALSE, NO_MATRIX, TRUE, ZERO, Kernel, count_tasks, routine, share
from .packing import empty_aligned, pack, pack_part, shares_by_tiles
from .simd import LANES, bits, count_bits, load

_DEPTH = 1024  # rows of a tile that stay in the L2 cache
# In multiply-adds of vectors within a block: an event in a tile, listing it, and sorting it too.
_EVENT_COST, _LISTING_COST, _SORTING_COST = 7, np.int64(8), np.int64(30)
_CELLS_SAMPLED, _MOST_PACKED_BY_EACH = 512, 2**17


@routine
def _is_dense(
    layout: Layout, states: Array, top: int, n_rows: int, begin: int, end: int,
    width: int, overhead: int,
) -> bool:  # fmt: skip
    """Tell whether blocks multiply these rows and units by `width` columns faster than events."""
    for kind, low, high in layout.blocks:
        if kind == CATEGORICAL and low < end and high > begin:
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
    """Do as `add_products` does, for a dense matrix with these strides that begins at `left_at`."""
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
    layout: Layout, states: Array, top: int, n_rows: int, begin: int, end: int,
    tiles: Array, start: Array, afresh: bool, out: Array, at: int, events: Events,
) -> None:  # fmt: skip
    """Add features(states[rows, begin:end]) @ W to `out[rows, at:]`, for the rows from `top` on.

    `afresh` first sets those cells to `start`.
    """
    if _is_dense(layout, states, top, n_rows, begin, end, len(start), _LISTING_COST):
        stride = states.shape[1]
        _add_blocks(
            states, top * stride + begin, stride, np.int64(1), n_rows,
            tiles, end - begin, start, afresh, out, top, at,
        )  # fmt: skip
    else:
        list_active(layout, states, top, n_rows, begin, end, events)
        add_products(tiles, events, n_rows, start, afresh, out, top, at)


@Kernel
def _fields(
    task: int, n_tasks: int, layout: Layout, states: Array, tiles: Array, bias: Array,
    afresh: bool, out: Array, by_tiles: bool, group: int, events: Events,
) -> None:  # fmt: skip
    begin, end = (0, len(states)) if by_tiles else share(task, n_tasks, len(states))
    first, last = share(task, n_tasks, len(tiles)) if by_tiles else (0, len(tiles))
    for top in range(begin, end, group):
        project(
            layout, states, top, min(group, end - top), ZERO, states.shape[1], tiles[first:last],
            bias[first * TILE : last * TILE], afresh, out, first * TILE, of_task(events, task),
        )  # fmt: skip


def fields(
    layout: Layout, states: Array, tiles: Array, start: Array, out: Array | None = None
) -> Array:
    """Return start + features(states) @ W, for W in tiles. A matrix `start` is added to."""
    (n_rows, n_units), afresh = states.shape, start.ndim == 1
    if out is None:
        out = np.empty((n_rows, len(start)), np.float32) if afresh else start
    if not n_rows:
        return out
    n_tasks = count_tasks(n_units * out.size // 8, n_rows)
    by_tiles = 2 * n_rows < out.shape[1] and shares_by_tiles(len(tiles), n_tasks)
    group = rows_at_once(n_rows, 1 if by_tiles else n_tasks, n_units)
    states, bias = np.ascontiguousarray(states), start if afresh else out[0]
    events = empty_events(n_tasks, group, group * n_units)
    _fields(n_tasks, layout, states, tiles, bias, afresh, out, by_tiles, group, events)
    return out


@Kernel
def _fields_of_events(
    task: int, n_tasks: int, rows: Events, tiles: Array, bias: Array, out: Array
) -> None:
    begin, end = share(task, n_tasks, len(out))
    for top in range(begin, end, 256):
        events = Events(rows.columns, rows.amounts, rows.ends[top:])
        add_products(tiles, events, min(256, end - top), bias, TRUE, out, top, ZERO)


def fields_of_sparse(rows: csr_array, tiles: Array, bias: Array) -> Array:
    """Return bias + rows @ W. The rows of a CSR matrix are lists of events as they stand."""
    out = np.empty((rows.shape[0], len(bias)), np.float32)
    parts = (rows.indices, np.int32), (rows.data, np.float32), (rows.indptr, np.int64)
    events = Events(*(np.require(part, dtype, ["C", "W"]) for part, dtype in parts))
    _fields_of_events(count_tasks(rows.nnz * len(bias) // 4, len(out)), events, tiles, bias, out)
    return out


def units_at_once(n_columns: int) -> int:
    """Choose enough units to read rows in long stretches, while their correlations fit in cache."""
    return 8 * BLOCK_ROWS * max(1, min(8, 512 // n_columns))


@routine
def correlate_units(
    layout: Layout, states: Array, begin: int, end: int, tiles: Array, zeros: Array,
    afresh: bool, out: Array, top: int, by_row: Events, by_column: Events,
) -> None:  # fmt: skip
    """Add features(states[:, begin:end])' @ right to `out[top:]`, for `right` in tiles."""
    n_rows, width = len(states), layout.starts[end] - layout.starts[begin]
    if _is_dense(layout, states, ZERO, n_rows, begin, end, len(zeros), _SORTING_COST):
        _add_blocks(
            states, begin, np.int64(1), states.shape[1], width,
            tiles, n_rows, zeros, afresh, out, top, ZERO,
        )  # fmt: skip
        return
    list_active(layout, states, ZERO, n_rows, begin, end, by_row)
    # A counting sort by column turns each row's events into each column's.
    ends = by_column.ends
    for column in range(width + 2):
        ends[column] = 0
    for event in range(by_row.ends[n_rows]):
        ends[np.uint64(by_row.columns[event] + 2)] += 1
    for column in range(width):
        ends[column + 2] += ends[column + 1]
    for row in range(n_rows):
        for event in range(np.uint64(by_row.ends[row]), np.uint64(by_row.ends[row + 1])):
            slot = np.uint64(by_row.columns[event] + 1)
            place = np.uint64(ends[slot])
            by_column.columns[place], by_column.amounts[place] = row, by_row.amounts[event]
            ends[slot] += 1
    add_products(tiles, by_column, width, zeros, afresh, out, top, ZERO)


@Kernel
def _correlate(
    task: int, n_tasks: int, layout: Layout, states: Array, unpacked: Array, copies: Array,
    zeros: Array, afresh: bool, out: Array, group: int, by_row: Events, by_column: Events,
) -> None:  # fmt: skip
    tiles = copies[task if len(unpacked) else 0]
    if len(unpacked):
        pack_part(unpacked, FALSE, tiles, ZERO, len(tiles), ZERO, len(unpacked))
    # Each thread keeps to one stretch of the result, which is the one it will read next.
    first, last = share(task, n_tasks, states.shape[1])
    for begin in range(first, last, group):
        correlate_units(
            layout, states, begin, min(begin + group, last), tiles, zeros,
            afresh, out, layout.starts[begin], of_task(by_row, task), of_task(by_column, task),
        )  # fmt: skip


def correlate(
    layout: Layout, states: Array, right: Array, out: Array | None = None, adds: bool = False
) -> Array:
    """Return features(states)' @ right, as a new matrix, or written or added to `out`."""
    (n_rows, n_units), width, n_columns = states.shape, int(layout.starts[-1]), right.shape[1]
    out = empty_aligned(width, n_columns) if out is None else out
    n_tasks = count_tasks(states.size * n_columns // 8, n_units)
    # Packing a small matrix in each thread costs less than handing it from one to another.
    is_small = 0 < right.size <= _MOST_PACKED_BY_EACH and (n_tasks == 1 or n_units >= 128 * n_tasks)
    if is_small and right.flags.c_contiguous:
        unpacked, copies = right, empty_aligned(n_tasks, -(-n_columns // TILE), n_rows, TILE)
    else:
        unpacked, copies = NO_MATRIX, pack(right)[None]
    group = min(n_units, units_at_once(n_columns))
    by_row = empty_events(n_tasks, n_rows, group * n_rows)
    by_column = empty_events(n_tasks, width + 1, group * n_rows)
    _correlate(
        n_tasks, layout, np.ascontiguousarray(states), unpacked, copies,
        np.zeros(n_columns, np.float32), not adds, out, group, by_row, by_column,
    )  # fmt: skip
    return out
