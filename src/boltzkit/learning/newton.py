"""Maximum likelihood by Newton's method, for a few bits and spins that are all seen."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from ..likelihood.moments import MOST_UNITS, Terms
from ..models import graphs
from ..models.machine import Machine
from .settings import Settings

_LEAST_GAIN = 1e-12  # nats a row
_LEAST_CURVATURE, _LONGEST_STEP, _N_HALVINGS = 1e-11, 4.0, 30


class Whole(Protocol):
    @property
    def gaps_a_row(self) -> np.ndarray | None: ...

    def weighted_chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield every row's state once, with its weight."""


def suits(machine: Machine, rule: object, has_gaps: bool) -> bool:
    is_small = graphs.is_ising(machine) and machine.units.size <= MOST_UNITS
    return rule == "exact" and is_small and not (machine.n_latent or has_gaps)


def _data_moments(machine: Machine, data: Whole, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the means of products. Smoothing leaves the covariances as they are."""
    total, sums, products = (torch.zeros((), dtype=torch.float64) for _ in range(3))
    for states, weights in data.weighted_chunks():
        x = states.double()
        total, sums, products = (
            total + weights.sum(),
            sums + weights @ x,
            products + x.T * weights @ x,
        )
    means = sums / total
    smooth = means.clamp(*(x.double() for x in machine.units.mean_range(smoothing)))
    return smooth.numpy(), (products / total - means.outer(means) + smooth.outer(smooth)).numpy()


class Newton:
    """It minimises log Z - <parameters . features>_data + l2 |J|^2 / 2 + l1 |J|, which is convex.

    The next step is found ahead of time, so whether one is left follows from the machine alone.
    """

    def __init__(self, machine: Machine, settings: Settings, data: Whole) -> None:
        if not suits(machine, settings.rule, data.gaps_a_row is not None):
            raise ValueError(
                f"optimizer='newton' needs rule='exact', and a BoltzmannMachine of at most "
                f"{MOST_UNITS} bits or spins, with no hidden units or gaps. Use optimizer='auto'."
            )
        self.machine, self.settings, self._pairs = machine, settings, graphs.free_pairs(machine)
        self._singles = np.arange(machine.units.size * settings.fit_bias)
        self._terms = Terms(graphs.lower_states(machine.units), self._pairs, self._singles)
        means, products = _data_moments(machine, data, settings.smoothing * settings.fit_bias)
        self._targets = np.concatenate([products[*self._pairs], means[self._singles]])
        self._is_coupling = np.arange(len(self._targets)) < self._pairs.shape[1]
        self.look_ahead()

    @property
    def is_converged(self) -> bool:
        return self._next is None

    def _loss(self, parameters: np.ndarray) -> float:
        own = parameters[self._is_coupling]
        penalty = self.settings.l2 * own @ own / 2 + self.settings.l1 * np.abs(own).sum()
        return float(self._terms.log_partition(parameters) - parameters @ self._targets + penalty)

    def _best_of_quadratic(self, parameters: np.ndarray) -> np.ndarray:
        means, covariance = self._terms.moments(parameters)
        l1, ridge = self.settings.l1, self.settings.l2 * self._is_coupling
        hessian = covariance + np.diag(ridge + _LEAST_CURVATURE)
        pull = hessian @ parameters + self._targets - means - ridge * parameters
        if not (l1 and self._is_coupling.any()):
            return np.linalg.solve(hessian, pull)
        # The lasso's dual is least squares within a box. A coupling is zero unless at its edge.
        whiten = np.linalg.inv(np.linalg.cholesky(hessian))
        dual = lsq_linear(whiten[:, self._is_coupling] * l1, whiten @ pull, (-1, 1), "bvls")
        best = whiten.T @ -dual.fun
        best[np.flatnonzero(dual.active_mask == 0)] = 0
        return np.asarray(best)

    def look_ahead(self) -> None:
        weights, bias = (
            x.cpu().double().numpy() for x in (self.machine.weights, self.machine.bias)
        )
        now = np.concatenate([weights[*self._pairs], bias[self._singles]])
        self._next: np.ndarray | None = None
        if not len(now):
            return
        step, loss = self._best_of_quadratic(now) - now, self._loss(now)
        step *= _LONGEST_STEP / max(_LONGEST_STEP, np.abs(step).max())
        for halvings in range(_N_HALVINGS):
            trial = (now + step / 2**halvings).astype(np.float32)
            gain = loss - self._loss(trial.astype(float))
            if gain > _LEAST_GAIN:
                self._next = trial
            if gain > -_LEAST_GAIN:
                return

    def update(self) -> None:
        assert self._next is not None
        machine, (i, j) = self.machine, torch.from_numpy(self._pairs).long()
        parameters = torch.from_numpy(self._next).to(machine.device)
        machine.weights[i, j] = machine.weights[j, i] = parameters[: len(i)]
        machine.bias[: len(self._singles)] = parameters[len(i) :]
        self.look_ahead()
