"""A weight matrix in the forms that the kernels take, and the calls that use them."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from . import random
from .cpu import lateral, mean_field, products
from .cpu.job import prepare
from .cpu.packing import pack
from .cpu.sweep import sweep_layers
from .layout import Array, LayerArrays, Layout, Path

if TYPE_CHECKING:
    from .cuda.sweeps import Sweeper


def _as_floats(clamps: Tensor | None) -> Array | None:
    return None if clamps is None else clamps.float().numpy()


class Prepared:
    """The weights must not change while this object lives. Each form is made on first use."""

    def __init__(self, weights: Tensor, is_symmetric: bool) -> None:
        self.weights, self._is_symmetric = weights, is_symmetric
        self._tiles: dict[bool, Array] = {}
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
        n_tasks, job = prepare(
            layout, edges, bias.numpy(), precision, self._packed(0), self._packed(1),
            states.numpy(), counters.numpy(), _as_floats(free), path, n_sweeps,
        )  # fmt: skip
        if self._is_symmetric:
            self._lateral = self._lateral or lateral.prepare(self.weights.numpy(), layout.starts)
            lateral.sweep(n_tasks, job, self._lateral, int(n_sweeps))
        else:
            sweep_layers(n_tasks, job, int(n_sweeps), first_side, np.float32(overshoot))
        random.advance(counters, n_sweeps)
        return torch.from_numpy(job.fields[:, : len(job.bias)]), torch.from_numpy(job.log_weights)
