"""Learn the proposal for a table machine's jumps: each column's law given the earlier ones.

Where relations are tight, one cell at a time moves a row so slowly that neither training nor
sampling would see the machine's true law. This model draws a whole row in one pass.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..backends.cpu import cells as kernels
from ..models.table_machine import Basis, TableMachine
from . import ranks
from .loop import prefixed
from .steps.optimizers import Optimizer

_RATES = 0.06, 0.03, 0.03  # of the biases, the fields and the couplings
_PRECISIONS = 1, 0, 10  # of their priors


@dataclass(eq=False)
class Regressions:
    """Couplings are `couplings + B' D T`, as [feature, earlier feature], for a change D.

    T whitens each feature given the earlier ones, and B holds its blocks within columns.
    """

    couplings: np.ndarray
    whitening: np.ndarray  # T


class ProposalLearner:
    def __init__(self, basis: Basis, start: Regressions, n_rows: float) -> None:
        owners, self._basis, self._start = basis.column_of_feature, basis, start
        self._own = start.whitening * (owners[:, None] == owners)
        self._is_earlier, n = owners[:, None] >= owners, len(owners)
        self._edges = np.cumsum([basis.starts[-1], n])
        self.flat, self.direction = np.zeros((2, self._edges[-1] + n * n), np.float32)
        sizes = basis.starts[-1], n, n * n
        self._rates = np.repeat(_RATES, sizes).astype(np.float32)
        self._penalties = (np.repeat(_PRECISIONS, sizes) / n_rows).astype(np.float32)
        self._optimizer = Optimizer(torch.from_numpy(self.flat), "adam", 0.9)

    def _views(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bias, field, couplings = np.split(flat, self._edges)
        return bias, field, couplings.reshape(len(field), -1)

    def snapshot(self) -> TableMachine:
        basis, start, (bias, field, change) = self._basis, self._start, self._views(self.flat)
        couplings, within = basis.folded(start.couplings + self._own.T @ change @ start.whitening)
        bias = basis.log_shares + bias + within + basis.matrix @ (field @ self._own)
        no_weights = np.zeros((len(field), 0), np.float32)
        return TableMachine(basis, bias, couplings.T, no_weights, no_weights[0])

    def find_direction(self, proposal: TableMachine, rows: np.ndarray) -> None:
        """No cell acts on an earlier one, so the pseudo-likelihood is the likelihood."""
        basis, (bias, field, change) = self._basis, self._views(self.direction)
        found = kernels.gradient(proposal.cells, rows, rows >= 0)
        bias[:] = found.bias[basis.places]
        by_coupling = basis.unfolded(found.errors.T @ found.features, bias)
        change[:] = self._own @ by_coupling @ self._start.whitening.T * self._is_earlier
        field[:] = self._own @ (basis.transposed @ bias)

    def update(self, proposal: TableMachine, rows: np.ndarray, share_of_rate: float) -> None:
        self.find_direction(proposal, rows)
        direction = torch.from_numpy(self.direction)
        ranks.average(direction)
        self.direction -= self._penalties * self.flat
        step = self._optimizer.step(direction).numpy()
        self.flat += step * self._rates * np.float32(share_of_rate)

    def state(self) -> dict[str, Tensor]:
        own = {"change": torch.from_numpy(self.flat)}
        return own | prefixed("optimizer", self._optimizer.state())
