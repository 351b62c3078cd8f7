"""A weight matrix in the forms that the kernels take, and the calls that use them."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from . import random
from .cpu import lateral, mean_field, products, rounded_sweep
from .cpu.job import prepare
from .cpu.packing import pack
from .cpu.rounding import TOLERANCE, Rounded, rounded
from .cpu.sweep import FEW_WEIGHTS, sweep_layers
from .layout import Array, LayerArrays, Layout, Path

if TYPE_CHECKING:
    from .cuda.sweeps import Sweeper


_FEWEST_ROUNDED_STEPS = 16  # of annealing, to repay the correction at both ends


def _as_floats(clamps: Tensor | None) -> Array | None:
    return None if clamps is None else clamps.float().numpy()


class Prepared:
    """The weights must not change while this object lives. Each form is made on first use."""

    def __init__(self, weights: Tensor, is_symmetric: bool) -> None:
        self.weights, self._is_symmetric = weights, is_symmetric
        self.tolerance = TOLERANCE  # Whoever needs no exact law may raise it, before a sweep.
        self._tiles: dict[bool, Array] = {}
        self._rounded: dict[tuple[int, int], Rounded | None] = {}
        self._lateral: lateral.Couplings | None = None
        self._sweeper: Sweeper | None = None

    def _packed(self, side: int) -> Array:
        """Return the weights from layer `side`, in tiles."""
        # In a transpose, each thread packs the rows that it has just written.
        is_transposed = self._is_symmetric or side == 1
        if is_transposed not in self._tiles:
            matrix = self.weights.numpy()
            self._tiles[is_transposed] = pack(matrix.T if is_transposed else matrix)
        return self._tiles[is_transposed]

    def _rounded_for(self, lows: tuple[int, int] | None) -> Rounded | None:
        if lows is None:
            return None
        if lows not in self._rounded:
            self._rounded[lows] = rounded(self.weights.numpy(), lows, self.tolerance)
        return self._rounded[lows]

    def _lost_in_rounding(self, weights: Rounded, states: Tensor, betas: Tensor) -> Tensor:
        """Return the log-weight that takes each chain from the rounded machine to the true one."""
        first, second = states.tensor_split([len(self.weights)], 1)
        lost = (first @ (self.weights - torch.from_numpy(weights.matrix())) * second).sum(1)
        return lost * betas[torch.arange(len(states)) % len(betas)]

    def fields(
        self, layout: Layout, states: Tensor | csr_array, start: Tensor, side: int
    ) -> Tensor:
        """Return start + features(states) @ W, for states of layer `side` on the CPU."""
        tiles = self._packed(side)
        if isinstance(states, Tensor):
            return torch.from_numpy(products.fields(layout, states.numpy(), tiles, start.numpy()))
        return torch.from_numpy(products.fields_of_sparse(states, tiles, start.numpy()))

    def mean_field(
        self, layers: list[LayerArrays], given: Tensor, start: Tensor,
        free: Tensor | None, n_iterations: int,
    ) -> list[Tensor]:  # fmt: skip
        """Run `cpu.mean_field.iterate` on tensors."""
        results = mean_field.iterate(
            layers, self._packed(0), self._packed(1), given.numpy(), start.numpy(),
            _as_floats(free), n_iterations,
        )  # fmt: skip
        return [torch.from_numpy(result) for result in results]

    def sweep_on_gpu(
        self, layout: Layout, edges: Array, bias: Tensor, states: Tensor, counters: Tensor,
        free: Tensor | None, path: Path | None, n_sweeps: int, first_side: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states and counters in place, and return the fields and the log-weights."""
        from .cuda.sweeps import Sweeper

        self._sweeper = self._sweeper or Sweeper(self.weights, layout, edges)
        result = self._sweeper.sweep(bias, states, counters, free, path, n_sweeps, first_side)
        random.advance(counters, n_sweeps)
        return result

    def sweep_on_cpu(
        self, layout: Layout, edges: Array, bias: Tensor, states: Tensor, counters: Tensor,
        free: Tensor | None, path: Path | None, n_sweeps: int, first_side: int,
        precision: Array, overshoot: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Do as `sweep_on_gpu` does, also for real-valued units."""
        weights, may_round = None, not self._is_symmetric and self.weights.numel() >= FEW_WEIGHTS
        if may_round and (path is None or n_sweeps >= _FEWEST_ROUNDED_STEPS):
            # Where the first layer to be drawn is wholly free, its states are never read.
            read = (1 - first_side,) if free is None and path is None else (0, 1)
            weights = self._rounded_for(rounded_sweep.lows(layout, edges, states.numpy(), read))
        n_tasks, job = prepare(
            layout, edges, bias.numpy(), precision,
            None if weights else (self._packed(0), self._packed(1)),
            states.numpy(), counters.numpy(), _as_floats(free), path, n_sweeps,
        )  # fmt: skip
        log_weights = torch.from_numpy(job.log_weights)
        if weights:
            if path:
                log_weights -= self._lost_in_rounding(weights, states, path.betas[0])
            rounded_sweep.sweep(n_tasks, job, weights, int(n_sweeps), first_side)
            if path:
                log_weights += self._lost_in_rounding(weights, states, path.betas[-1])
        elif self._is_symmetric:
            self._lateral = self._lateral or lateral.prepare(self.weights.numpy(), layout.starts)
            lateral.sweep(n_tasks, job, self._lateral, int(n_sweeps))
        else:
            sweep_layers(n_tasks, job, int(n_sweeps), first_side, np.float32(overshoot))
        random.advance(counters, n_sweeps)
        return torch.from_numpy(job.fields[:, : len(job.bias)]), log_weights
