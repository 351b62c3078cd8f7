"""Matrix products, by the CPU kernels where those are about 1.3 times as fast as PyTorch or more.

They skip zeros, and use AVX-512 on any make of processor. MKL, which PyTorch calls, leaves that of
AMD idle. `benchmarks/kernels.py` measures the gains.
"""

import numpy as np
import torch
from torch import Tensor

from .choice import uses_cpu_kernels
from .cpu import packing, products
from .cpu.blocks import HAS_AVX512
from .cpu.events import TILE
from .cpu.simd import LANES
from .layout import Layout, plain_layout

# Below these, packing a matrix costs more than it saves. Work is counted in multiply-adds.
_FEWEST_ROWS, _FEWEST_CELLS, _LEAST_WORK, _LEAST_NARROW_WORK = 16, 2048, 2**21, 2**18


def _kernels_gain(left: Tensor, right: Tensor) -> bool:
    n_rows, (depth, width) = left.shape[0], right.shape
    if n_rows < _FEWEST_ROWS:
        return False
    if 4 <= width < 2 * LANES and width != LANES:  # MKL is slow on a few columns left over.
        return n_rows * depth * width >= _LEAST_NARROW_WORK and uses_cpu_kernels(left)
    is_large = n_rows * depth * width >= _LEAST_WORK and n_rows * width >= _FEWEST_CELLS
    if not (is_large and uses_cpu_kernels(left)):
        return False
    if HAS_AVX512:
        return True
    # With narrower vectors the kernels only match MKL, unless they can skip most of the cells.
    return width > TILE and _is_sparse(left.numpy())


def _is_sparse(matrix: np.ndarray) -> bool:
    """Judge by a few of the lines that lie together in memory. A dense line ends the search."""
    lines = matrix.T if matrix.strides[0] == matrix.itemsize else matrix
    sample = lines[:: max(1, len(lines) // 8)]
    return not lines[0].all() and 3 * int(np.count_nonzero(sample != 0)) < sample.size


def product(
    left: Tensor, right: Tensor, start: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """Return start + left @ right, written to `out` if that is given.

    A matrix `start` is added to in place. It and `out` must be contiguous.
    """
    in_place = start is not None and start.ndim == 2
    if not _kernels_gain(left, right):
        if start is None:
            return torch.mm(left, right, out=out)
        return torch.addmm(start, left, right, out=start if in_place else out)
    rows, target = left.numpy(), start if in_place else out
    array = None if target is None else target.numpy()
    if rows.flags.f_contiguous and (in_place or start is None):
        array = products.correlate(plain_layout(len(rows)), rows.T, right.numpy(), array, in_place)
    else:
        bias = np.zeros(right.shape[1], np.float32) if start is None else start.numpy()
        tiles = packing.pack(right.numpy())
        array = products.fields(plain_layout(rows.shape[1]), rows, tiles, bias, array)
    return torch.from_numpy(array)


def correlate(layout: Layout, states: Tensor, right: Tensor) -> Tensor:
    """Return features(states)' @ right."""
    return torch.from_numpy(products.correlate(layout, states.numpy(), right.numpy()))


def add_transpose(matrix: Tensor) -> Tensor:
    """Return matrix + matrix'."""
    if not (uses_cpu_kernels(matrix) and matrix.is_contiguous()):
        return matrix + matrix.T
    return torch.from_numpy(packing.add_transpose(matrix.numpy()))
