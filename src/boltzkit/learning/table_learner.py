"""Learn a table machine, as the change from a start in whitened features.

Steps then suit tight and loose relations alike, and the penalty shrinks towards the start. Two
objectives are added. The pseudo-likelihood of the known cells, with a persistent draw in each gap,
gives sharp conditional laws for little noise. The likelihood, by persistent chains, sees what that
cannot: the weights of modes, and modes far from the data.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit
from torch import Tensor

from ..backends import random
from ..backends.cpu import cells as kernels
from ..backends.cpu.cells import ABSENT, STRONGEST
from ..models.potts_form import levels_of
from ..models.table_machine import Basis, TableMachine
from ..sampling import cells
from . import ranks, relevance
from .loop import Batch, DivergenceError, Measures, prefixed
from .proposal import ProposalLearner, Regressions
from .settings import Settings
from .steps.optimizers import Optimizer

_BIAS_RATE = _HIDDEN_RATE = 3  # times that of the couplings
_HIDDEN_SPREAD, _HIDDEN_PENALTY = 0.5, 0.3  # at the start
_CHAIN_LIFE = 50  # updates
_UPDATES_A_REVIEW, _FIRST_REVIEW = 10, 30  # of the penalties and of the tight pairs


@dataclass(eq=False)
class Start:
    """Couplings are `couplings + A D A'` and hidden weights are `B V`, for changes D and V."""

    basis: Basis
    couplings: np.ndarray  # with the blocks within columns, which act as biases
    whitening: np.ndarray  # A. Both are empty for a restricted machine.
    hidden_whitening: np.ndarray | sparse.sparray  # B
    n_rows: float
    draws_gaps: bool = True
    regressions: Regressions | None = None  # the start of the proposal for jumps


class Change(NamedTuple):
    """Views of one flat vector."""

    bias: np.ndarray
    field: np.ndarray  # on the whitened features
    couplings: np.ndarray
    weights: np.ndarray
    hidden_bias: np.ndarray


class TableLearner:
    def __init__(
        self, start: Start, n_hidden: int, settings: Settings, seed: int, n_gappy_rows: int = 0,
        adapts_penalties: bool = False,
    ) -> None:  # fmt: skip
        """`n_gappy_rows` counts all the table's rows if it has gaps to draw."""
        self.start, self.settings, self._adapts = start, settings, adapts_penalties
        basis, n_lateral = start.basis, len(start.couplings)
        self._shapes = [
            (basis.starts[-1],), (n_lateral,), (n_lateral, n_lateral), (basis.firsts[-1], n_hidden),
            (n_hidden,),
        ]  # fmt: skip
        size = sum(map(math.prod, self._shapes))
        self.flat, self.direction, self._mean, self._penalties, self._rates = np.zeros(
            (5, size), np.float32
        )
        self._change, self._gradient = self._views(self.flat), self._views(self.direction)
        rng = np.random.default_rng(random.derive(seed, "weights"))
        # Each hidden unit starts as a soft cut across the rows, with a field of a few nats.
        spread = _HIDDEN_SPREAD * min(1, 8 / math.sqrt(basis.firsts[-1] or 1))
        self._change.weights[:] = spread * rng.standard_normal(self._change.weights.shape)
        penalties, rates = self._views(self._penalties), self._views(self._rates)
        penalties.bias[:], penalties.couplings[:] = settings.bias_l2, settings.l2
        penalties.weights[:], self._rates[:] = settings.l2 * _HIDDEN_PENALTY, 1
        rates.bias[:], rates.weights[:] = _BIAS_RATE, _HIDDEN_RATE
        like = torch.from_numpy(self.flat)
        self._optimizer = Optimizer(like, settings.optimizer, settings.momentum)
        self._draws = np.full((n_gappy_rows, len(basis.n_levels)), ABSENT, np.int16)
        self.chains = np.full((settings.n_chains, len(basis.n_levels)), ABSENT, np.int16)
        self._pairs = np.full((len(basis.n_levels), 2), -1)  # padded, to keep its shape
        self._seed, self._log_p = random.derive(seed, "chains", ranks.mine()), 0.0
        self._guide = None
        if start.regressions and settings.n_chains:
            self._guide = ProposalLearner(basis, start.regressions, start.n_rows)

    def _views(self, flat: np.ndarray) -> Change:
        parts = np.split(flat, np.cumsum(list(map(math.prod, self._shapes[:-1]))))
        return Change(*(x.reshape(shape) for x, shape in zip(parts, self._shapes, strict=True)))

    def _machine(self) -> TableMachine:
        start, change, basis = self.start, self._change, self.start.basis
        weights = start.hidden_whitening @ change.weights
        # Hidden units are centred, so that their weights leave the mean field as it is.
        field, bias, couplings = weights.sum(1) / -2, basis.log_shares + change.bias, None
        if len(start.couplings):
            whole = start.whitening @ change.couplings @ start.whitening.T + start.couplings
            couplings, within = basis.folded((whole + whole.T) / 2)
            bias += within
            field += start.whitening @ change.field
        return TableMachine(
            basis, bias + basis.matrix @ field, couplings, weights, change.hidden_bias.copy(),
            start.draws_gaps, self._pairs[self._pairs[:, 0] >= 0],
            proposal=self._guide.snapshot() if self._guide else None,
        )  # fmt: skip

    def snapshot(self) -> TableMachine:
        """Return the machine. A hidden unit that has outgrown the kernels' range is shrunk."""
        found = self._machine()
        largest = np.abs(found.cells.effects).max(0)[: len(found.hidden_bias)] / STRONGEST
        if not (largest > 1).any():
            return found
        shrunk = self._change.weights / np.where(largest > 1, 1.05 * largest, 1)
        self._change.weights[:] = shrunk
        return self._machine()

    def _completed(self, machine: TableMachine, states: np.ndarray, batch: Batch) -> np.ndarray:
        if not len(self._draws):
            return states
        gaps = states < 0
        states = np.where(gaps, self._draws[batch.numbers], states)
        cells.advance(machine, states, gaps, batch.counters.numpy(), 1, may_jump=False)
        self._draws[batch.numbers] = np.where(gaps, states, ABSENT)
        return states

    def _advance_chains(self, machine: TableMachine, number: int) -> None:
        """Half of the chains take turns to start afresh, and so find the modes that samples will.

        The others go on, and find where long runs drift to.
        """
        chains, count = self.chains, len(self.chains)
        turns = np.arange(count) * 2 * _CHAIN_LIFE // max(count, 1)
        chains[turns == number % _CHAIN_LIFE] = ABSENT
        counters = random.streams(self._seed, count, number * count).numpy()
        cells.advance(
            machine, chains, np.ones(chains.shape, bool), counters, self.settings.n_sweeps
        )

    def find_direction(self, machine: TableMachine, states: np.ndarray, known: np.ndarray) -> None:
        """Write the gradient for these completed rows to `direction`."""
        start, out, basis = self.start, self._gradient, self.start.basis
        found, n_hidden = kernels.gradient(machine.cells, states, known), len(out.hidden_bias)
        out.bias[:], out.hidden_bias[:] = found.bias[basis.places], found.hidden_bias[:n_hidden]
        by_weight = basis.transposed @ found.effects[basis.places, :n_hidden]
        by_coupling, self._log_p = found.errors.T @ found.features, float(found.log_p[0])
        if len(self.chains):
            rows, counts = np.vstack([states, self.chains]), (len(states), len(self.chains))
            signs = np.repeat([1 / counts[0], -1 / counts[1]], counts).astype(np.float32)
            features, levels = basis.of_states(rows), (rows + basis.starts[:-1]).ravel()
            hidden = expit(features @ machine.weights + machine.hidden_bias)
            out.bias[:] += np.bincount(levels, signs.repeat(rows.shape[1]), len(out.bias))
            out.hidden_bias[:] += signs @ hidden
            by_weight += features.T * signs @ hidden
            by_coupling += features.T * signs @ features / 2 if len(start.couplings) else 0
        by_field = basis.transposed @ out.bias
        out.weights[:] = start.hidden_whitening.T @ (by_weight - by_field[:, None] / 2)
        if len(start.couplings):
            by_coupling = (
                start.whitening.T @ basis.unfolded(by_coupling, out.bias) @ start.whitening
            )
            out.couplings[:] = (by_coupling + by_coupling.T) / 2
            out.field[:] = by_field @ start.whitening

    def update(self, number: int, batch: Batch, rate: float) -> None:
        machine, states = self.snapshot(), levels_of(batch.rows)
        rows = self._completed(machine, states, batch)
        self._advance_chains(machine, number)
        self.find_direction(machine, rows, states >= 0)
        if self._guide and machine.proposal:
            seen = np.vstack([rows, self.chains])  # It must cover the machine's own modes too.
            self._guide.update(machine.proposal, seen, rate / self.settings.learning_rate)
        direction = torch.from_numpy(self.direction)
        ranks.average(direction)
        self.direction -= self._penalties * self.flat
        self.flat += self._optimizer.step(direction).numpy() * self._rates * np.float32(rate)
        self._mean += (self.flat - self._mean) / _UPDATES_A_REVIEW
        if number >= _FIRST_REVIEW and number % _UPDATES_A_REVIEW == 0:
            self._review(machine)

    def _review(self, machine: TableMachine) -> None:
        pairs = machine.tight_pairs()
        self._pairs[: len(pairs)], self._pairs[len(pairs) :] = pairs, -1
        if not self._adapts or (square := self._optimizer.mean_square()) is None:
            return
        # A row's gradient has a variance of about twice the curvature.
        curvature = self._views(square.numpy() * self.settings.batch_size / 2)
        mean, penalties, start = self._views(self._mean), self._views(self._penalties), self.start
        penalties.weights[:] = relevance.of_weights(
            start.basis, mean.weights, curvature.weights, penalties.weights, start.n_rows
        )
        if len(start.couplings):
            penalties.couplings[:] = relevance.of_couplings(
                start.basis, mean.couplings, curvature.couplings, penalties.couplings, start.n_rows
            )

    def measure(self) -> Measures:
        if not np.isfinite(self.flat).all():
            raise DivergenceError("Training diverged. Lower the learning_rate.")
        return {"pseudo_log_likelihood": self._log_p}

    def state(self) -> dict[str, Tensor]:
        arrays = {
            "change": self.flat, "mean": self._mean, "penalties": self._penalties,
            "draws": self._draws, "chains": self.chains, "pairs": self._pairs,
        }  # fmt: skip
        own = {name: torch.from_numpy(array) for name, array in arrays.items()}
        own |= prefixed("proposal", self._guide.state()) if self._guide else {}
        return own | prefixed("optimizer", self._optimizer.state())

    def restored(self) -> None:
        """Nothing is cached."""
