"""The one place that picks a back end. Each declines what it does not know, with a reason.

Whatever all of them decline runs as plain PyTorch, so a new unit type works at once.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .devices import has_triton
from .layout import GAUSSIAN, Layout

_MOST_GPU_CATEGORIES = 256  # A unit's columns must fit in one tile.


class Backend(Enum):
    CPU = "Numba kernels"
    CUDA = "Triton kernels"
    PLAIN = "plain PyTorch"


class Choice(NamedTuple):
    backend: Backend
    reason: str = ""  # why the device's kernels declined


def _why_no_kernels(tensor: Tensor, layouts: tuple[Layout | None, ...]) -> str:
    if tensor.dtype != torch.float32:
        return "the kernels work in float32"
    if tensor.requires_grad:
        return "the kernels are not differentiable"
    return "a unit type has no kernels" if None in layouts else ""


def _why_no_triton(device: torch.device, layout: Layout) -> str:
    if layout.blocks[:, 0].max() >= GAUSSIAN:
        return "real-valued states would lose precision in float16, or overflow it"
    if np.diff(layout.starts).max() > _MOST_GPU_CATEGORIES:
        return f"a unit has over {_MOST_GPU_CATEGORIES} categories"
    return "" if has_triton(device) else "Triton cannot run here"


def uses_cpu_kernels(tensor: Tensor, *layouts: Layout | None) -> bool:
    """Only the CPU has kernels for products and for the units' formulas."""
    return tensor.is_cpu and not _why_no_kernels(tensor, layouts)


def for_sweeps(weights: Tensor, layout: Layout | None) -> Choice:
    reason = _why_no_kernels(weights, (layout,))
    if not (reason or weights.is_cpu or layout is None):
        reason = _why_no_triton(weights.device, layout)
    if reason:
        return Choice(Backend.PLAIN, reason)
    return Choice(Backend.CPU if weights.is_cpu else Backend.CUDA)
