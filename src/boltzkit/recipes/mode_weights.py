"""Put right the weights of modes that no training chain could cross between.

If such a mode holds more than its share of the chains, every update lowers it, and its
probability drifts by many nats. Annealed importance samples do see each mode's mass. They are
used here for last steps of maximum likelihood, along directions that tell the modes apart.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..backends import random
from ..learning import ranks
from ..learning.learner import MachineLearner
from ..learning.mixture import completed
from ..learning.rules.contrastive import Persistent, partner
from ..likelihood.partition import FEWEST_EFFECTIVE_CHAINS
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..sampling import gibbs
from ..sampling.annealing import anneal
from ..sampling.landscape import survey

_CHAINS_A_ROUND = (512, 2048, 2048)  # a quick look, and closer ones only if it finds a fault
_N_STEPS = 1000
_MOST_WIDTH = 4096  # of the last layer, whose covariance is inverted
_DIRECTION_COUNTS = (1, 2, 4, 8)  # more would mostly fit the samples' noise
_RIDGE = 1e-3
_N_SURVEYS, _LEAST_STRAY_SHARE, _CLEAR_EXCESS = 8, 0.01, 2


def _directions(features: Tensor, memberships: Tensor) -> Tensor:
    """Return Fisher's discriminants, best first. They vary between modes and little within."""
    covariance = features.T @ features / len(features)
    ridge = _RIDGE * torch.eye(len(covariance)).to(features)
    whiten = torch.linalg.inv(torch.linalg.cholesky(covariance + ridge)).T
    between = (features @ whiten).T @ memberships / memberships.sum(0).clamp(min=1).sqrt()
    return whiten @ torch.linalg.svd(between, full_matrices=False).U


def _best_tilt(shifts: Tensor, log_weights: Tensor) -> Tensor:
    """Find the amount of each direction that brings the samples' weighted mean shift to zero."""
    device, shifts, log_weights = shifts.device, shifts.cpu(), log_weights.cpu()

    def loss(amounts: np.ndarray) -> tuple[float, np.ndarray]:
        x = torch.from_numpy(amounts)
        tilted = log_weights + shifts @ x
        value = tilted.logsumexp(0) + _RIDGE * x @ x / 2
        return float(value), (tilted.softmax(0) @ shifts + _RIDGE * x).numpy()

    best = minimize(loss, np.zeros(shifts.shape[1]), jac=True, method="BFGS")
    return torch.from_numpy(best.x).to(device)


def _sure_gain(on_data: Tensor, on_samples: Tensor, log_weights: Tensor) -> float:
    """Return the rise of the log-likelihood less two standard errors, from changes of log p."""
    after = log_weights + on_samples
    gain = on_data.mean() - after.logsumexp(0) + log_weights.logsumexp(0)
    shares = after.softmax(0)
    if 1 / shares.square().sum() < FEWEST_EFFECTIVE_CHAINS:  # The error itself is then unknown.
        return 0.0
    return float(gain - 2 * (shares - log_weights.softmax(0)).norm())


def is_worth_trying(learner: MachineLearner) -> bool:
    """Tell whether the run was long beside the check, and its jumps were seldom accepted."""
    rule, settings = learner.rule, learner.settings
    if not isinstance(rule, Persistent) or rule.base is None or len(rule.base) == 1:
        return False
    sweeps = settings.n_updates * settings.n_chains * settings.n_sweeps
    is_long = sweeps >= _CHAINS_A_ROUND[0] * _N_STEPS
    fits = learner.machine.layers[-1].width <= _MOST_WIDTH
    return is_long and fits and settings.fit_bias and not ranks.agree(rule.jumps_help)


def rebalance(machine: Machine, base: Mixture, rows: Tensor, seed: int) -> None:
    """Tilt the last layer's biases while samples that did not choose the tilt confirm a gain."""
    data = completed(machine, rows, seed)[:, machine.span(0)]
    memberships = base.marginal(machine.layers[0].size).log_joint(data).double().softmax(1)
    for attempt, n_chains in enumerate(_CHAINS_A_ROUND):
        own_seed = random.derive(seed, "rebalance", attempt)
        counters = random.streams(own_seed, n_chains, device=machine.device)
        chains = gibbs.Chains(base.draw(base.log_shares.expand(n_chains, -1), counters), counters)
        choosing, checking = anneal(machine, base, chains, _N_STEPS).chunk(2)
        first, second = chains.states[:, machine.span(0)].chunk(2)
        seen, drawn = (partner(machine, states).double() for states in (data, first))
        directions = _directions(seen - seen.mean(0), memberships)

        best, best_gain = None, 0.0
        for some in (directions[:, :count] for count in _DIRECTION_COUNTS):
            moved = machine.copy()
            step = some @ _best_tilt((drawn - seen.mean(0)) @ some, choosing)
            moved.bias[machine.columns(machine.opposite(0))] += step.float()
            changes = [moved.log_marginal(x) - machine.log_marginal(x) for x in (data, second)]
            if (gain := _sure_gain(changes[0], changes[1], checking)) > best_gain:
                best, best_gain = moved, gain
        if best is None:
            return
        machine.bias.copy_(best.bias)


def lower_stray_modes(machine: Machine, base: Mixture, rows: Tensor, seed: int) -> None:
    """Lower each mode that the mixture lacks, if it has far more mass than rows.

    A cluster that is too small to hold a chain is raised by every update, and `rebalance` cannot
    see it. Its mass is taken from the biases of the states that set it apart from the other rows.
    """
    features = machine.layers[0].features(completed(machine, rows, seed)[:, machine.span(0)])
    variances, centre = torch.var_mean(features, 0)
    for attempt in range(_N_SURVEYS):
        found = survey(machine, base, random.derive(seed, "stray modes", attempt)).mixture
        of_base, of_modes = found.log_shares.tensor_split([len(base)])
        offsets = machine.units.mean(found.fields[len(base) :])[:, : len(centre)] - centre
        directions = offsets / (variances + _RIDGE)
        directions /= (directions * offsets).sum(1, keepdim=True)  # A mode lies at 1 along its own.
        n_inside = ((features - centre) @ directions.T > 0.5).sum(0)
        wanted = (n_inside + 0.5) / (len(rows) + 1)
        is_stray = of_modes.exp() > (_CLEAR_EXCESS * wanted).clamp(min=_LEAST_STRAY_SHARE)
        if not is_stray.any():
            return
        excess = of_modes - of_base.logsumexp(0) - wanted.logit()
        machine.biases[0].sub_(excess[is_stray] @ directions[is_stray])
