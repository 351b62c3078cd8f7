"""One weight for each edge of a graph, within a layer of bits and spins."""

from typing import Self

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from torch import Tensor

from ..backends import random
from ..backends.adjacency import Adjacency
from ..backends.cpu import sparse as kernels
from ..backends.layout import Array, Layout, Path
from ..units import Layer
from .protocol import Coupling, States

_FEWEST_UNITS, _MOST_DENSITY = 256, 1 / 16
_CELLS_AT_ONCE = 2**18  # small enough to stay in cache
_DRAWS_A_CALL, _FEWEST_SWEEPS_A_CALL = 2**29, 32  # Ctrl-C cannot stop a kernel.


def is_faster_sparse(n_units: int, n_edges: int) -> bool:
    """Tell whether sweeps and updates are faster on the edges than on a matrix."""
    return n_units >= _FEWEST_UNITS and 2 * n_edges <= _MOST_DENSITY * n_units**2


class Sparse(Coupling):
    """The energy's term is -sum_e weights_e x_i x_j, where (i, j) = pairs[:, e] and i < j."""

    CHAINS_AT_ONCE = kernels.LANES

    def __init__(self, weights: Tensor, pairs: Array, size: int) -> None:
        super().__init__(weights)
        i, j = pairs
        if weights.shape != i.shape or not ((i >= 0) & (i < j) & (j < size)).all():
            raise ValueError("Each weight needs a pair of units, with the lower one first.")
        self.pairs, self.size = np.ascontiguousarray(pairs, np.int32), size
        self.graph = Adjacency(self.pairs, size)
        self.ends = torch.from_numpy(self.pairs).to(weights.device)
        self._entries: tuple[int, Array] | None = None

    def __reduce__(self) -> tuple[type, tuple[Tensor, Array, int]]:  # type: ignore[override]
        return Sparse, (self.weights, self.pairs, self.size)

    def with_weights(self, weights: Tensor) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), ends=self.ends.to(weights.device), _entries=None)
        Coupling.__init__(twin, weights)
        return twin

    def among(self, kept: Tensor) -> "Sparse":
        """Return the couplings between the kept units, which are numbered afresh."""
        is_kept = kept.cpu().numpy()
        edges = np.flatnonzero(is_kept[self.pairs].all(0))
        pairs = (is_kept.cumsum() - 1)[self.pairs[:, edges]]
        return Sparse(self.weights[torch.from_numpy(edges)], pairs, int(is_kept.sum()))

    def matrix(self) -> csr_array:
        """Return the symmetric matrix, with an entry for each edge even if its weight is zero."""
        values, both = self.weights.cpu().numpy(), (self.pairs.ravel(), self.pairs[::-1].ravel())
        return coo_array((np.tile(values, 2), both), (self.size, self.size)).tocsr()

    @property
    def fan_in(self) -> float:
        return max(1, 2 * len(self.weights) / self.size)

    def strongest_columns(self, count: int) -> Tensor:
        matrix = self.matrix()
        strongest = np.argsort(-matrix.power(2).sum(0), kind="stable")[:count]
        return torch.from_numpy(matrix[strongest].toarray()).to(self.weights.device)

    def product(self, features: States, start: Tensor, side: int = 0) -> Tensor:
        (neighbours,) = self.graph.neighbours(self.weights.device)
        sums = neighbours.sums(self.weights, features.T.contiguous())
        return sums.T.contiguous().add_(start)

    def field_on(self, columns: slice, features: Tensor, side: int) -> Tensor:
        return self.product(features, features.new_zeros(()))[:, columns]

    def _on_edges(self, left: Tensor, right: Tensor) -> Tensor:
        """Return sum_row left_i right_j for each edge, from tensors [unit, row]."""
        parts = self.ends.split(max(1, _CELLS_AT_ONCE // left.shape[1]), 1)
        return torch.cat(
            [(left.index_select(0, i) * right.index_select(0, j)).sum(1) for i, j in parts]
        )

    def correlation(self, layer: Layer, states: Tensor, right: Tensor) -> Tensor:
        return self._on_edges(states.T.contiguous(), right.T.contiguous())

    def correlation_both_ways(self, layer: Layer, states: Tensor, right: Tensor) -> Tensor:
        left, right = states.T.contiguous(), right.T.contiguous()
        return self._on_edges(left, right).add_(self._on_edges(right, left))

    def sweep_on_cpu(
        self, layout: Layout, bias: Tensor, states: Tensor, counters: Tensor, free: Tensor | None,
        path: Path | None, n_sweeps: int, wants_fields: bool,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states and counters in place, and return the fields and the log-weights."""
        if self._entries is None or self._entries[0] != self.version:
            self._entries = self.version, self.weights.numpy()[self.graph.edges]
        clamps, log_weights = None if free is None else free.float().numpy(), np.zeros(len(states))
        stride = max(_FEWEST_SWEEPS_A_CALL, _DRAWS_A_CALL // max(1, states.numel()))
        for done in range(0, max(1, n_sweeps), stride):
            count = min(stride, n_sweeps - done)
            part = path and path._replace(betas=path.betas[done : done + count + 1])
            fields, gains = kernels.sweep(
                self.graph, self._entries[1], layout, bias.numpy(), states.numpy(),
                counters.numpy(), clamps, part, count, wants_fields and done + count == n_sweeps,
            )  # fmt: skip
            log_weights += gains
            random.advance(counters, count)
        return torch.from_numpy(fields), torch.from_numpy(log_weights)
