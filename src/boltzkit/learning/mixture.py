"""Fit the mixture that maps a machine's modes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..backends.products import product
from ..models.machine import Machine, has_gaps
from ..models.mixture import Mixture
from ..sampling import gibbs
from ..sampling.annealing import anneal
from ..units import Layer, Quadratic
from .settings import Settings

MOST_COMPONENTS = 32
N_ROWS = 4096  # enough to place the components
_FEWEST_ROWS_A_COMPONENT = 16  # so that no component is a copy of a training row
_ITERATIONS = 8  # of EM, for each number of components
_LONG_RUN = 2**17  # sweeps, over all rows and updates
_LEAST_VARIANCE = 0.01


class Effort(NamedTuple):
    n_rows: int
    n_iterations: int


def effort_for(settings: Settings) -> Effort:
    """A short run leaves shallow modes, which a rougher map serves."""
    n_sweeps = settings.n_updates * settings.batch_size * settings.n_sweeps
    if n_sweeps >= _LONG_RUN:
        return Effort(N_ROWS, _ITERATIONS)
    return Effort(max(N_ROWS // 4, min(N_ROWS, settings.n_chains)), _ITERATIONS // 2)


def fit_components(units: Layer, features: Tensor, memberships: Tensor) -> Mixture:
    """The M step. One imagined row at the overall mean keeps every state possible."""
    counts, uniform = memberships.sum(0), units.uniform_mean().to(features.device)
    sums = product(features.T, memberships).T.contiguous()
    overall = (sums.sum(0) + uniform) / (len(features) + 1)
    means = (sums + overall) / (counts[:, None] + 1)
    units = units.mapped(torch.clone)
    for block, _, columns in units.spans:
        if isinstance(block, Quadratic):
            within = features[:, columns].square().sum(0) - counts @ means[:, columns].square()
            variance = (within + 1) / (len(features) + 1)
            block.precision.copy_(1 / variance.clamp(min=_LEAST_VARIANCE))
    return Mixture(units, (counts + 0.1).log().log_softmax(0), units.field_for(means))


def _distances_to_seeds(features: Tensor, n_seeds: int, seed: int) -> Iterator[Tensor]:
    """Seeds as in k-means++, but with a higher power, to reach small and distant clusters."""
    u = random.uniform(random.streams(seed, 1, device=features.device), n_seeds)[0]
    squares, nearest = features.norm(dim=1).square(), torch.ones_like(features[:, 0])
    for i, share in enumerate(u.tolist()):
        totals = nearest.double().clamp_(min=1e-6).pow_(3).cumsum_(0)
        row = int(torch.searchsorted(totals, share * float(totals[-1])))
        distances = torch.addmv(squares, features, features[row], alpha=-2).add_(squares[row])
        nearest = torch.minimum(nearest, distances) if i else distances
        yield distances


def _memberships(units: Layer, states: Tensor, seed: int, n_iterations: int) -> Tensor:
    """[row, component], after EM. Components are halved while Akaike's criterion gains."""
    features = units.features(states).contiguous()
    size = max(1, min(MOST_COMPONENTS, len(features) // _FEWEST_ROWS_A_COMPONENT))
    distances = torch.stack(list(_distances_to_seeds(features, size, seed)), 1)
    best, best_score = distances[:, :0], -torch.inf
    while size:
        memberships = torch.eye(size).to(features)[distances[:, :size].argmin(1)]
        for _ in range(n_iterations):
            logits = fit_components(units, features, memberships).log_joint(states, features)
            memberships = _soften(logits)
        # A component of a few rows would store them, unless other rows are pooled with them.
        memberships = _soften(logits[:, _large_enough(memberships)])
        score = float(logits.logsumexp(1).sum()) - size * units.width / 2
        if score < best_score:
            break
        best, best_score, size = memberships, score, size // 2
    return best


def _soften(logits: Tensor) -> Tensor:
    """The floor keeps subnormal numbers, which are slow, out of the next product."""
    return logits.log_softmax(1).clamp_(min=-30).exp_()


def _large_enough(memberships: Tensor) -> Tensor:
    counts = memberships.sum(0)
    return counts >= counts.max().clamp(max=_FEWEST_ROWS_A_COMPONENT / 4)


def completed(machine: Machine, rows: Tensor, seed: int) -> Tensor:
    """States of all units, drawn given these visible rows."""
    counters = random.streams(random.derive(seed, "fill"), len(rows), device=machine.device)
    if not machine.n_latent and not has_gaps(rows):
        return gibbs.with_second_layer(machine, rows, counters)[0]
    chains = gibbs.init(machine, rows, counters, clamp=True)
    gibbs.burn_in(machine, chains, 30)
    return chains.states


def fit_to_rows(
    machine: Machine,
    rows: Tensor,
    seed: int,
    like: Mixture | None = None,
    n_iterations: int = _ITERATIONS,
) -> Mixture:
    """A mixture over all units, with components that follow these visible rows.

    `like` is an earlier one for the same rows, which saves finding their clusters again.
    """
    states, n_visible = completed(machine, rows, seed), machine.n_visible
    if like is None or has_gaps(rows):
        memberships = _memberships(machine.visible, states[:, :n_visible], seed, n_iterations)
    else:
        memberships = _soften(like.marginal(n_visible).log_joint(rows))
    return fit_components(machine.units, machine.units.features(states), memberships)


def fit_to_machine(machine: Machine, seed: int) -> tuple[Mixture, Tensor]:
    """For a machine with no data: a mixture fitted to tempered samples, and those samples."""
    blank = machine.bias.new_empty(N_ROWS // 4, 0)
    counters = random.streams(random.derive(seed, "tempered"), len(blank), device=machine.device)
    # With no field at all, no mode is favoured at the start by biases that the weights cancel.
    flat = Mixture(machine.units, blank.new_zeros(1), torch.zeros_like(machine.bias[None]))
    chains = gibbs.Chains(flat.draw(blank.new_zeros(len(blank), 1), counters), counters)
    anneal(machine, flat, chains, 1000)
    samples = chains.states[:, machine.span(0)]
    return fit_to_rows(machine, samples[:, : machine.n_visible], seed), samples
