"""The door to the kernels: a weight matrix, with the forms of it that they need."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from . import random
from .cpu import job, lateral, products, sweep
from .cpu.events import pack
from .layout import CATEGORICAL, GAUSSIAN, RELU, Layout, Path

# Adding rows beats a dense product below this share of nonzero features...
_DENSITY = 0.25
# ...once there are enough multiply-adds to pay for packing the matrix.
_FEWEST_ROWS, _LEAST_WORK = 8, 2**20
# Every real-valued unit changes in every sweep, so a dense product suits a big layer of them.
_MOST_DENSE_WEIGHTS = 2**19


def _on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def is_sparse(layout: Layout, states: Tensor, n_outputs: int) -> bool:
    """Whether the sparse products are the faster way to multiply by these states."""
    width = int(layout.starts[-1])
    if not _on_cpu(states) or len(states) < _FEWEST_ROWS:
        return False
    if layout.blocks[:, 0].max() >= CATEGORICAL and states.shape[1] < _DENSITY * width:
        return True
    if len(states) * width * n_outputs < _LEAST_WORK:
        return False
    some = states.numpy()[:: len(states) // _FEWEST_ROWS]
    return bool(np.count_nonzero(some != 0) < _DENSITY * len(some) * width)


correlate = products.correlate


class Coupling:
    """Weights that do not change while this object lives."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self._lateral: tuple[np.ndarray, ...] | None = None

    @cached_property
    def _up(self) -> np.ndarray:
        return pack(self.weights)

    @cached_property
    def _down(self) -> np.ndarray:
        return pack(self.weights, transpose=True)

    def fields(self, layout: Layout, states: Tensor, bias: Tensor, side: int) -> Tensor:
        """The field that sparse states of layer `side` give the other layer."""
        return products.fields(layout, states, self._down if side else self._up, bias)

    def can_sweep(self, layout: Layout) -> bool:
        kinds, n_units = layout.blocks[:, 0], layout.blocks[:, 2] - layout.blocks[:, 1]
        mostly_real = 2 * n_units[kinds == GAUSSIAN].sum() > layout.starts[-1]
        too_dense = mostly_real and self.weights.numel() > _MOST_DENSE_WEIGHTS
        return _on_cpu(self.weights) and RELU not in kinds and not too_dense

    def sweep(
        self, layout: Layout, edges: np.ndarray, bias: Tensor, precision: Tensor,
        states: Tensor, counters: Tensor, free: Tensor | None, path: Path | None,
        n_sweeps: int, first_side: int, overshoot: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states and counters in place. Returns the fields and the log-weights."""
        one_layer = len(edges) == 2
        n_tasks, work = job.prepare(
            layout, edges, bias, precision, self._up, self._up if one_layer else self._down,
            states, counters, free, path, n_sweeps, first_side, overshoot,
        )  # fmt: skip
        if one_layer:
            self._lateral = self._lateral or lateral.prepare(self.weights, layout.starts)
            lateral.sweep_lateral(n_tasks, (*self._lateral, *work))
        else:
            sweep.sweep_layers(n_tasks, tuple(work))
        random.advance(counters, n_sweeps)
        return torch.from_numpy(work.fields[:, : len(bias)]), torch.from_numpy(work.log_weights)
