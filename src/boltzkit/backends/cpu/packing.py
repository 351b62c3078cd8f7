"""Matrices in the order in which products read them, and other transposes."""

import numpy as np
import torch

from ..layout import Array
from .blocks import transpose_block
from .events import TILE
from .launch import APART, Kernel, count_tasks, routine, share
from .simd import LANES, load, store


@routine
def pack_part(
    matrix: Array, transpose: bool, tiles: Array, first: int, last: int, begin: int, end: int
) -> None:
    """Fill the tiles from `first` to `last`, in their rows from `begin` to `end`."""
    n_rows, stride = tiles.shape[1], matrix.shape[1]
    for row in range(begin, end, LANES) if not transpose else range(0):
        for tile in range(first, last):
            for i in range(row, min(row + LANES, end)):
                for j in range(tile * TILE, (tile + 1) * TILE, LANES):
                    values = load(matrix, i * stride + j, stride - j)
                    store(tiles, (tile * n_rows + i) * TILE + j % TILE, LANES, values)
    for j in range(first * TILE, last * TILE, LANES) if transpose else range(0):
        for row in range(begin, end, LANES):
            to = (j // TILE * n_rows + row) * TILE + j % TILE
            transpose_block(
                matrix, j * stride + row, stride, len(matrix) - j, end - row, tiles, to, TILE
            )


def shares_by_tiles(n_tiles: int, n_tasks: int) -> bool:
    """Tell whether tasks can have even shares. Each then reads only the tiles that it packed."""
    return n_tiles >= 4 * n_tasks


@Kernel
def _pack(
    task: int, n_tasks: int, matrix: Array, transpose: bool, by_tiles: bool, tiles: Array
) -> None:
    begin, end = (0, tiles.shape[1]) if by_tiles else share(task, n_tasks, tiles.shape[1])
    first, last = share(task, n_tasks, len(tiles)) if by_tiles else (0, len(tiles))
    pack_part(matrix, transpose, tiles, first, last, begin, end)


def empty_aligned(*shape: int) -> Array:
    """Allocate float32 through PyTorch, which aligns it to cache lines."""
    return torch.empty(*shape, dtype=torch.float32).numpy()


def pack(matrix: Array) -> Array:
    """Return the matrix as [tile, row, column in tile], padded with zeros."""
    tiles = empty_aligned(-(-matrix.shape[1] // TILE), len(matrix), TILE)
    n_tasks = count_tasks(8 * tiles.size, len(matrix))
    transpose = matrix.strides[0] < matrix.strides[1]
    by_tiles = transpose or shares_by_tiles(len(tiles), n_tasks)
    stored = np.ascontiguousarray(matrix.T if transpose else matrix)
    _pack(n_tasks, stored, transpose, by_tiles, tiles)
    return tiles


@Kernel
def _add_transpose(task: int, n_tasks: int, matrix: Array, out: Array, blocks: Array) -> None:
    size, block = len(matrix), blocks[task]
    begin, end = share(task, n_tasks, size)
    for i in range(begin, end, LANES):
        for j in range(0, size, LANES):
            height, width = min(LANES, end - i), min(LANES, size - j)
            transpose_block(matrix, j * size + i, size, width, height, block, 0, LANES)
            for k in range(height):
                at = (i + k) * size + j
                store(out, at, width, load(matrix, at, width) + load(block, k * LANES, LANES))


def add_transpose(matrix: Array) -> Array:
    n_tasks, out = count_tasks(16 * matrix.size, len(matrix)), empty_aligned(*matrix.shape)
    _add_transpose(n_tasks, matrix, out, np.empty((n_tasks, LANES**2 + APART), np.float32))
    return out
