"""The door to the kernels: a weight matrix, in the forms that they take."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from . import random
from .cpu import job, lateral, mean_field, products, sweep
from .cpu.packing import pack
from .layout import Layout, Path

if TYPE_CHECKING:
    from .cuda.sweeps import Sweeper


class Prepared:
    """Weights that do not change while this object lives. Each form is made on first use."""

    def __init__(self, weights: Tensor, is_symmetric: bool) -> None:
        self.weights, self._is_symmetric = weights, is_symmetric
        self._lateral: tuple[np.ndarray, ...] | None = None
        self._sweeper: Sweeper | None = None

    @cached_property
    def _up(self) -> np.ndarray:
        # In a transpose, each thread packs the rows that it has just written.
        return pack(self.weights, transpose=self._is_symmetric)

    @cached_property
    def _down(self) -> np.ndarray:
        return pack(self.weights, transpose=True)

    def fields(
        self, layout: Layout, states: Tensor | csr_array, start: Tensor, side: int
    ) -> Tensor:
        """For states of layer `side` on the CPU: a tensor, or a CSR matrix of bits."""
        tiles = self._down if side else self._up
        if isinstance(states, Tensor):
            return torch.from_numpy(products.fields(layout, states.numpy(), tiles, start.numpy()))
        return torch.from_numpy(products.fields_of_sparse(states, tiles, start.numpy()))

    def mean_field(
        self, layers: list[tuple[Layout, np.ndarray, np.ndarray]], given: Tensor,
        start: Tensor, free: Tensor | None, other: Tensor | None, n_iterations: int,
    ) -> list[Tensor]:  # fmt: skip
        """On the CPU. The result is as `cpu.mean_field.iterate` gives it."""
        clamps = [None if x is None else x.numpy() for x in (free, other)]
        arrays = (self._down, self._up), given.numpy(), start.numpy(), clamps[0], clamps[1]
        return list(map(torch.from_numpy, mean_field.iterate(layers, *arrays, n_iterations)))

    def sweep_on_gpu(
        self, layout: Layout, edges: np.ndarray, bias: Tensor, states: Tensor, counters: Tensor,
        free: Tensor | None, path: Path | None, n_sweeps: int, first_side: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states and counters in place. Returns the fields and the log-weights."""
        from .cuda.sweeps import Sweeper

        self._sweeper = self._sweeper or Sweeper(self.weights, layout, edges)
        result = self._sweeper.sweep(bias, states, counters, free, path, n_sweeps, first_side)
        random.advance(counters, n_sweeps)
        return result

    def sweep_on_cpu(
        self, layout: Layout, edges: np.ndarray, bias: Tensor, states: Tensor, counters: Tensor,
        free: Tensor | None, path: Path | None, n_sweeps: int, first_side: int,
        precision: np.ndarray, overshoot: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """The same, also for real-valued units."""
        down = self._up if self._is_symmetric else self._down
        n_tasks, work = job.prepare(
            layout, edges, bias, precision, self._up, down,
            states, counters, free, path, n_sweeps, first_side, overshoot,
        )  # fmt: skip
        if self._is_symmetric:
            self._lateral = self._lateral or lateral.prepare(self.weights, layout.starts)
            lateral.sweep(n_tasks, self._lateral, work)
        else:
            sweep.sweep_layers(n_tasks, tuple(work))
        random.advance(counters, n_sweeps)
        fields = work.fields[:, : bias.shape[0]]
        return torch.from_numpy(fields), torch.from_numpy(work.log_weights)
