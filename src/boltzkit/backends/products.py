"""Matrix products, by the CPU kernels where those are faster.

They skip zeros, and use the widest vector units of any make of processor. MKL, which PyTorch
calls, leaves those of AMD idle.
"""

import numpy as np
import torch
from torch import Tensor

from .choice import uses_cpu_kernels
from .cpu import packing, products
from .layout import Layout, plain_layout

_FEWEST_ROWS, _LEAST_WORK = 8, 2**19  # below these, packing a matrix costs more than it saves
_SMALL_RESULT = 2048  # in cells; each packed value is then used only a few times


def product(
    left: Tensor, right: Tensor, start: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """Return start + left @ right, written to `out` if that is given.

    A matrix `start` is added to in place. It and `out` must be contiguous.
    """
    n_rows, in_place = left.shape[0], start is not None and start.ndim == 2
    least = _LEAST_WORK if n_rows * right.shape[1] >= _SMALL_RESULT else 8 * _LEAST_WORK
    if n_rows < _FEWEST_ROWS or n_rows * right.numel() < least or not uses_cpu_kernels(left):
        if start is None:
            return torch.mm(left, right, out=out)
        return torch.addmm(start, left, right, out=start if in_place else out)
    rows, target = left.numpy(), start if in_place else out
    array = None if target is None else target.numpy()
    if rows.flags.f_contiguous and (in_place or start is None):
        array = products.correlate(plain_layout(n_rows), rows.T, right.numpy(), array, in_place)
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
