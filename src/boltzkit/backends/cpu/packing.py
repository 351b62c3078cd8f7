"""Matrices in the order in which products read them, and other transposes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .blocks import transpose_block
from .events import TILE, Array
from .launch import APART, Kernel, count_tasks, inline, routine, share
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
    """Whether tasks can have even shares. Each then reads only the tiles that it packed."""
    return n_tiles >= 4 * n_tasks


_shares_by_tiles = inline(shares_by_tiles)


@Kernel
def _pack(task: int, n_tasks: int, arguments: Any) -> None:
    matrix, transpose, tiles = arguments
    by_tiles = transpose or _shares_by_tiles(len(tiles), n_tasks)
    begin, end = (0, tiles.shape[1]) if by_tiles else share(task, n_tasks, tiles.shape[1])
    first, last = share(task, n_tasks, len(tiles)) if by_tiles else (0, len(tiles))
    pack_part(matrix, transpose, tiles, first, last, begin, end)


def empty_tiles(count: int, n_rows: int, width: int) -> Array:
    """Room for that many packed matrices. PyTorch aligns it to cache lines."""
    return torch.empty(count, -(-width // TILE), n_rows, TILE, dtype=torch.float32).numpy()


def pack(matrix: Tensor, transpose: bool = False) -> Array:
    """The matrix as [tile, row, column in tile], padded with zeros."""
    array = matrix.numpy()
    n_rows, width = array.shape[::-1] if transpose else array.shape
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        array, transpose = array.T, not transpose
    tiles = empty_tiles(1, n_rows, width)[0]
    _pack(count_tasks(8 * tiles.size, n_rows), (np.ascontiguousarray(array), transpose, tiles))
    return tiles


@Kernel
def _add_transpose(task: int, n_tasks: int, arguments: Any) -> None:
    matrix, out, all_blocks = arguments
    size, block = len(matrix), all_blocks[task]
    begin, end = share(task, n_tasks, size)
    for i in range(begin, end, LANES):
        for j in range(0, size, LANES):
            height, width = min(LANES, end - i), min(LANES, size - j)
            transpose_block(matrix, j * size + i, size, width, height, block, 0, LANES)
            for k in range(height):
                at = (i + k) * size + j
                store(out, at, width, load(matrix, at, width) + load(block, k * LANES, LANES))


def add_transpose(matrix: Tensor) -> Tensor:
    n_tasks, out = count_tasks(16 * matrix.numel(), len(matrix)), torch.empty_like(matrix)
    blocks = np.empty((n_tasks, LANES**2 + APART), np.float32)
    _add_transpose(n_tasks, (matrix.numpy(), out.numpy(), blocks))
    return out
