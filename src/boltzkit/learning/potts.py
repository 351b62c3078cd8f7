"""Train a Potts model of a sequence family by pseudo-likelihood, in few and large steps.

Such a model has so many weights that a pass over them costs more than a small batch does. So the
batches are large, and each step is divided by an estimate of the curvature. The weights are visited
in blocks of sites, on and above the diagonal only. No temporary is larger than a block, and the
momentum is half as large as the weights.

Gaps are ignored, as in plmc: a residue is predicted given that it is one, from the other residues.
Gaps are coupled only to each other, so that the model still gives them their runs.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..backends.products import add_transpose
from ..couplings import Dense
from ..models.machine import Machine, has_gaps
from ..models.shapes import fix_gauge
from ..units import Categorical, Layer
from .loop import Batch, DivergenceError, Measures
from .settings import Settings

_BLOCK_WIDTH = 1344  # 64 sites of a protein, which fill the kernels' tiles exactly
_POWER_ITERATIONS = 12
# Rare letters come together in subfamilies, and so curve more than their frequencies foretell.
_VARIANCE_FLOOR, _ERROR_FLOOR, _FREQUENCY_FLOOR = 0.1, 0.01, 0.002
_CLEAREST_GAP = 20  # nats above every residue; more would round their probabilities to zero


class _Block(NamedTuple):
    layer: Layer
    sites: slice
    columns: slice


def _blocks(n_sites: int, n_letters: int) -> list[_Block]:
    size = max(1, _BLOCK_WIDTH // n_letters)
    ends = [(low, min(low + size, n_sites)) for low in range(0, n_sites, size)]
    return [
        _Block(
            Layer((Categorical(high - low, n_letters),)),
            slice(low, high),
            slice(low * n_letters, high * n_letters),
        )
        for low, high in ends
    ]


def _largest_variance(rows: Tensor, seed: int) -> float:
    """Return the largest eigenvalue of rows' rows / n, by power iteration."""
    vector = random.normal(random.streams(seed, 1, device=rows.device), rows.shape[1])[0]
    for _ in range(_POWER_ITERATIONS):
        vector = rows @ (vector / vector.norm().clamp(min=1e-30)) @ rows / len(rows)
    return max(1.0, float(vector.norm()))


class PottsLearner:
    """Nesterov's method, on features that are centred at their means m.

    With E the errors of the sites' conditional laws, the direction is (X - m)'E plus its transpose,
    less the penalties. Its curvature is about C_i D_j + D_i C_j + l2, with C a bound on the
    features' covariance and D the errors' variance.

    `means` are those of the features, `rows` are typical ones, and `gap` is the gap's state.
    """

    chains = None

    def __init__(
        self, machine: Machine, settings: Settings, means: Tensor, rows: Tensor, gap: int | None,
        seed: int,
    ) -> None:  # fmt: skip
        self.machine, self.settings, self._gap, self._seed = machine, settings, gap, seed
        layer, weights = machine.units, machine.weights
        self._n_letters = n_letters = layer.width // layer.size
        self._blocks = _blocks(layer.size, n_letters)
        self._pairs = list(combinations_with_replacement(range(len(self._blocks)), 2))
        self._velocities = [torch.zeros_like(weights[self._place(*x)]) for x in self._pairs]
        self._bias_velocity, self._log_likelihood = torch.zeros_like(machine.bias), 0.0

        self._independent = layer.field_for(means)
        self._centres = means if settings.centered else torch.zeros_like(means)
        self._pseudocounts = settings.smoothing * (1 / n_letters - means)
        self._frequencies = means + self._pseudocounts
        machine.bias.copy_(layer.field_for(self._frequencies))

        is_gap = torch.tensor([letter == gap for letter in range(n_letters)], device=means.device)
        self._is_learned = (is_gap[:, None] == is_gap).float()
        variances = means * (1 - means) + _VARIANCE_FLOOR
        scaled = layer.features(self.filled(rows)).sub_(self._centres).mul_(variances.rsqrt())
        self._covariances = variances * _largest_variance(scaled, seed)

    def _place(self, one: int, other: int) -> tuple[slice, slice]:
        return self._blocks[one].columns, self._blocks[other].columns

    def filled(self, rows: Tensor, counters: Tensor | None = None) -> Tensor:
        """Draw each unknown residue by its site's frequencies, to stand in the others' context."""
        if not has_gaps(rows):
            return rows
        if counters is None:
            counters = random.streams(self._seed, len(rows), device=rows.device)
        u, (row, site) = random.uniform(counters, rows.shape[1]), rows.isnan().nonzero().T
        fields = self._independent.view(-1, self._n_letters)[site]
        drawn = Categorical(1, self._n_letters).draw(fields, u[row, site, None])
        return rows.index_put((row, site), drawn[:, 0])

    def _errors(self, block: _Block, states: Tensor, shares: Tensor) -> Tensor:
        """Return each cell's share times its one-hot letter less the law that predicts it."""
        machine, gap = self.machine, self._gap
        strip = Dense(machine.weights[block.columns].T)
        field = strip.field(machine.units, states, machine.bias[block.columns], 0)
        own, shares = states[:, block.sites, None].long(), shares[:, block.sites, None]
        by_site = field.view(*own.shape[:2], -1)
        if gap is not None:
            gap_field = by_site[..., gap].clone()
            by_site[..., gap] = -math.inf
            by_site[..., gap] = gap_field.minimum(by_site.amax(2) + _CLEAREST_GAP)
        p = block.layer.mean(field, overwrite=True).view_as(by_site)
        self._log_likelihood += float((p.gather(2, own).clamp_(min=1e-30).log_() * shares).sum())
        if gap is None:
            return p.mul_(-shares).scatter_add_(2, own, shares).flatten(1)
        gap_errors = ((own == gap).float() - p[..., gap, None]) * shares
        p[..., gap], shares = 0, shares * (own != gap)
        p.mul_(-shares / p.sum(2, keepdim=True)).scatter_add_(2, own, shares)
        p[..., gap, None] = gap_errors
        return p.flatten(1)

    def _correlation(self, one: int, other: int, states: Tensor, errors: list[Tensor]) -> Tensor:
        """Return a block of X'E + E'X: a coupling enters the fields of both its sites."""

        def half(left: int, right: int) -> Tensor:
            layer, sites, _ = self._blocks[left]
            return layer.correlate(states[:, sites], errors[right])

        forward = half(one, other)
        return add_transpose(forward) if one == other else forward.add_(half(other, one).T)

    def _constrain(self, direction: Tensor, i: slice, j: slice) -> None:
        n_letters, mask = self._n_letters, self.machine.coupling.mask
        by_letter = direction.view(-1, n_letters, direction.shape[1])
        by_letter *= self._is_learned.repeat(1, direction.shape[1] // n_letters)
        if mask is not None:
            direction *= mask[i, j]

    def _accelerated(self, direction: Tensor, velocity: Tensor) -> Tensor:
        torch.add(direction, velocity, alpha=self.settings.momentum, out=velocity)
        return direction.add_(velocity, alpha=self.settings.momentum)

    def update(self, number: int, batch: Batch, rate: float) -> None:
        assert batch.shares is not None
        machine, settings, centres = self.machine, self.settings, self._centres
        states, self._log_likelihood = self.filled(batch.rows, batch.counters), 0.0
        shares = batch.shares[:, None] * ~batch.rows.isnan()
        errors = [self._errors(block, states, shares) for block in self._blocks]
        gradient = torch.cat([x.sum(0) for x in errors])
        per_share = 1 / batch.shares.clamp(min=1e-30)
        variances = torch.cat([per_share @ x.square() for x in errors]) + _ERROR_FLOOR
        centring = torch.stack([centres, gradient])
        curving = torch.stack([self._covariances, variances])

        shift = torch.zeros_like(centres)  # what the steps add to the fields at the centres
        for (one, other), velocity in zip(self._pairs, self._velocities, strict=True):
            i, j = self._place(one, other)
            weights, direction = (
                machine.weights[i, j],
                self._correlation(one, other, states, errors),
            )
            direction.addmm_(centring[:, i].T, centring[:, j].flip(0), alpha=-1)
            direction.add_(weights, alpha=-settings.l2)
            if settings.l1:
                direction.add_(weights.sign(), alpha=-settings.l1)
            direction /= (curving[:, i].T @ curving[:, j].flip(0)).add_(settings.l2)
            self._constrain(direction, i, j)
            step = self._accelerated(direction, velocity)
            weights.add_(step, alpha=rate)
            shift[i] += step @ centres[j]
            if one != other:
                shift[j] += centres[i] @ step
                machine.weights[j, i] = weights.T

        # Dividing by the larger of a letter's two frequencies keeps each step under a nat.
        gradient += self._pseudocounts
        gradient /= self._frequencies + (-gradient).clamp(min=0) + _FREQUENCY_FLOOR
        machine.bias += rate * (self._accelerated(gradient, self._bias_velocity) - shift)

    def measure(self) -> Measures:
        loss, norm = -self._log_likelihood, float(self.machine.weights.norm())
        # Knowing nothing costs the log of the number of letters at each site.
        if not (math.isfinite(norm) and loss < 10 * self.machine.units.log_count() + 1):
            raise DivergenceError.at(self.settings.learning_rate)
        return {"reconstruction_loss": loss, "weight_norm": norm}

    def state(self) -> dict[str, Tensor]:
        state = {"bias": self.machine.bias, "bias_velocity": self._bias_velocity}
        for number, pair in enumerate(self._pairs):
            state[f"weights{number}"] = self.machine.weights[self._place(*pair)]
            state[f"velocity{number}"] = self._velocities[number]
        return state

    def restored(self) -> None:
        weights = self.machine.weights
        for one, other in self._pairs:
            if one != other:
                weights[self._place(other, one)] = weights[self._place(one, other)].T

    def snapshot(self) -> Machine:
        machine = self.machine.copy()
        fix_gauge(machine)
        return machine
