"""The door to the kernels: a weight matrix, with the forms of it that they need."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import random
from .cpu import job, lateral, mean_field, products, sweep
from .cpu.packing import pack
from .devices import has_triton
from .layout import GAUSSIAN, Layout, Path, plain_layout
from .products import product, suits_kernels

_MOST_GPU_CATEGORIES = 256  # a unit's columns must fit in one tile


class Coupling:
    """Weights that do not change while this object lives.

    On the CPU, a row's product has the same bits in any batch.
    """

    def __init__(self, weights: Tensor, is_symmetric: bool = False) -> None:
        self._is_symmetric = is_symmetric
        self.weights, self.has_cpu_kernels = weights, suits_kernels(weights)
        self._lateral: tuple[np.ndarray, ...] | None = None
        self._sweeper: Any = None

    def __reduce__(self) -> tuple[type, tuple[Tensor, bool]]:
        return Coupling, (self.weights, self._is_symmetric)

    @cached_property
    def _up(self) -> np.ndarray:
        # In a transpose, each thread packs the rows that it has just written.
        return pack(self.weights, transpose=self._is_symmetric)

    @cached_property
    def _down(self) -> np.ndarray:
        return pack(self.weights, transpose=True)

    def fields(self, layout: Layout, states: Any, start: Tensor, side: int) -> Tensor:
        """For states of layer `side` on the CPU: a tensor, or a CSR matrix of bits."""
        tiles = self._down if side else self._up
        if isinstance(states, Tensor):
            return torch.from_numpy(products.fields(layout, states.numpy(), tiles, start.numpy()))
        return torch.from_numpy(products.fields_of_sparse(states, tiles, start.numpy()))

    def product(self, features: Any, start: Tensor, side: int = 0) -> Tensor:
        """As `products.product`, with the weights transposed for side 1."""
        if self.has_cpu_kernels:
            return self.fields(plain_layout(features.shape[1]), features, start, side)
        return product(features, self.weights.T if side else self.weights, start)

    def mean_field(
        self, layers: list[Any], given: Tensor, start: Tensor,
        free: Tensor | None, other: Tensor | None, n_iterations: int,
    ) -> list[Tensor]:  # fmt: skip
        """On the CPU. The result is as `cpu.mean_field.iterate` gives it."""
        clamps = [None if x is None else x.numpy() for x in (free, other)]
        arrays = (self._down, self._up), given.numpy(), start.numpy(), clamps[0], clamps[1]
        return list(map(torch.from_numpy, mean_field.iterate(layers, *arrays, n_iterations)))

    def can_sweep(self, layout: Layout) -> bool:
        if self.weights.is_cpu:
            return self.has_cpu_kernels
        # Real values would lose precision in float16, or overflow it.
        is_discrete = layout.blocks[:, 0].max() < GAUSSIAN
        fits_a_tile = np.diff(layout.starts).max() <= _MOST_GPU_CATEGORIES
        return is_discrete and fits_a_tile and has_triton(self.weights.device)

    def sweep(
        self, layout: Layout, edges: np.ndarray, bias: Tensor, precision: Tensor,
        states: Tensor, counters: Tensor, free: Tensor | None, path: Path | None,
        n_sweeps: int, first_side: int, overshoot: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states and counters in place. Returns the fields and the log-weights."""
        if not self.weights.is_cpu:
            from .cuda.sweeps import Sweeper

            self._sweeper = self._sweeper or Sweeper(self.weights, layout, edges)
            result = self._sweeper.sweep(bias, states, counters, free, path, n_sweeps, first_side)
            random.advance(counters, n_sweeps)
            return result
        one_layer = len(edges) == 2
        n_tasks, work = job.prepare(
            layout, edges, bias, precision, self._up, self._up if one_layer else self._down,
            states, counters, free, path, n_sweeps, first_side, overshoot,
        )  # fmt: skip
        if one_layer:
            self._lateral = self._lateral or lateral.prepare(self.weights, layout.starts)
            lateral.sweep(n_tasks, self._lateral, work)
        else:
            sweep.sweep_layers(n_tasks, tuple(work))
        random.advance(counters, n_sweeps)
        fields = work.fields[:, : bias.shape[0]]
        return torch.from_numpy(fields), torch.from_numpy(work.log_weights)
