"""log Z, energy, entropy and specific heat of a one-layer machine, against temperature.

With beta = 1 / T, the entropy is log Z + beta <E> and the specific heat is beta^2 Var(E). A small
machine is enumerated. Any other is cooled from beta = 0 by population annealing (Hukushima and Iba
2003), in groups of chains that never meet, so that the jackknife over groups gives the errors.
log Z is the integral of -<E> over beta, by the trapezoid rule with Var(E) for its end correction.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp, softmax

from ..backends import random
from ..couplings import Sparse
from ..models import graphs
from ..models.machine import Machine
from ..sampling import gibbs
from ..sampling.clusters import Clusters, satisfying_state
from ..sampling.enumeration import enumerate_machine
from .estimate import Estimate

type Figure = float | np.ndarray

QUANTITIES = "log_z", "energy", "entropy", "specific_heat"

_CELLS, _FEWEST_CHAINS, _MOST_CHAINS = 2**19, 32, 4096
# Between rungs, beta changes by this much over the energy's deviation. A large machine has wider
# rungs, so that their number stays the same, and its chains stay longer on each.
_SPACING, _MOST_UNITS_AT_SPACING = 0.5, 2**10
_SWEEPS_A_LOOK, _LOOKS_A_FLIP = 3, 2
_LOOKS_A_RUNG, _MOST_LOOKS_A_RUNG = 4, 20  # Half as many come first, and are dropped.
_FEWEST_LOOKS, _MOST_LOOKS, _CELLS_LOOKED_AT = 16, 512, 2**29  # at each temperature asked for
_HEAT_ERROR, _LEAST_HEAT = 0.007, 0.1  # The first is relative, above the second.
_MOST_BETWEEN, _SURE = 0.25, 5  # the share of Var(E) between groups; standard errors of a drift
_HARMLESS_GAP = 0.25  # nats


class Point(NamedTuple):
    """The first two have an entry for each of `QUANTITIES`."""

    values: np.ndarray
    errors: np.ndarray
    is_settled: bool = True


def _quantities(beta: float, log_z: Figure, mean: Figure, variance: Figure) -> np.ndarray:
    return np.array([log_z, mean, log_z + beta * mean, beta**2 * variance])


def _exactly(energies: np.ndarray, beta: float) -> Point:
    p = softmax(-beta * energies)
    mean = p @ energies
    values = _quantities(beta, logsumexp(-beta * energies), mean, p @ (energies - mean) ** 2)
    return Point(values, np.zeros(len(values)))


def _leaving_out(means: np.ndarray) -> np.ndarray:
    """Return the mean over all groups, and then without each group in turn."""
    return np.append(means.mean(), (means.sum() - means) / (len(means) - 1))


def _jackknife_error(figures: np.ndarray) -> np.ndarray:
    return np.asarray(figures[..., 1:].std(-1) * math.sqrt(figures.shape[-1] - 2))


def _moments(energies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance, each as `_leaving_out` gives them."""
    centre = energies.mean()
    shifts, squares = (_leaving_out(((energies - centre) ** k).mean((1, 2))) for k in (1, 2))
    return centre + shifts, squares - shifts**2


class Population:
    """`energies` are the latest looks, as [group, chain, look]."""

    def __init__(self, machine: Machine, seed: int) -> None:
        self.machine = machine = graphs.on_graph(machine) or machine
        coupling, size = machine.coupling, machine.units.size
        self._flips = isinstance(coupling, Sparse) and satisfying_state(coupling) is not None
        wanted = min(max(_CELLS // machine.units.width, _FEWEST_CHAINS), _MOST_CHAINS)
        self._n_groups = 32 if wanted >= 512 else 16
        n_chains = wanted - wanted % self._n_groups
        affordable = _CELLS_LOOKED_AT // (n_chains * size)
        self._most_looks = min(max(affordable, 4 * _FEWEST_LOOKS), _MOST_LOOKS)
        widening = math.sqrt(max(1, size / _MOST_UNITS_AT_SPACING))
        self._spacing = _SPACING * widening
        self._n_looks = min(2 * round(_LOOKS_A_RUNG * widening / 2), _MOST_LOOKS_A_RUNG)
        counters = random.streams(seed, n_chains, device=machine.device)
        self._set_beta(0.0)
        self.chains = gibbs.init(self._warm, machine.bias.new_empty(n_chains, 0), counters)
        # The second and third rows use only the earlier and the later looks of each rung.
        self.log_z = np.full((3, self._n_groups + 1), float(machine.units.log_count()))
        self._squared_rule_error = 0.0
        self.energies = self._look(self._n_looks)

    def _set_beta(self, beta: float) -> None:
        self.beta, self._warm = beta, self.machine.mapped(lambda x: x * beta)
        self._clusters = Clusters(self._warm) if self._flips else None

    def _look(self, n_looks: int) -> np.ndarray:
        energies, states = [], self.chains.states
        for look in range(n_looks):
            if self._clusters is not None and look % _LOOKS_A_FLIP == 0:
                self._clusters.flip(self.chains)
            field = gibbs.step(self._warm, self.chains, _SWEEPS_A_LOOK).field
            if self.beta:
                energies.append(self._warm.log_marginal(states, field=field) / -self.beta)
            else:
                energies.append(-self.machine.log_joint(states))
        return torch.stack(energies, 1).cpu().numpy().reshape(self._n_groups, -1, n_looks)

    def _resample(self, log_weights: np.ndarray) -> None:
        """Resample each group systematically."""
        n_groups, size = log_weights.shape
        shifts = self.chains.uniform(1).cpu().numpy()[::size]
        points = (np.arange(size) + shifts) / size
        picks = (softmax(log_weights, 1).cumsum(1)[:, None, :-1] < points[:, :, None]).sum(2)
        picks += size * np.arange(n_groups)[:, None]
        self.chains.states.copy_(self.chains.states[torch.from_numpy(picks.ravel())])

    def cool_to(self, target: float) -> None:
        while self.beta < target:
            before, gap = self.energies, target - self.beta
            # Frozen groups may differ for good, and no number of rungs would help that.
            deviation = math.sqrt(before.var((1, 2)).mean())
            n_rungs = max(1, math.ceil(gap * deviation / self._spacing))
            step = gap / n_rungs
            if self.beta and step > self.beta:  # Frozen chains tell little of what lies ahead.
                n_rungs, step = 2, self.beta
            self._resample(-step * before[..., -1])
            self._set_beta(target if n_rungs == 1 else self.beta + step)
            self._look(self._n_looks // 2)
            self.energies = self._look(self._n_looks)
            self._integrate(step, before, self.energies)

    def _integrate(self, step: float, before: np.ndarray, after: np.ndarray) -> None:
        halves = zip(np.array_split(before, 2, 2), np.array_split(after, 2, 2), strict=True)
        (mean, variance), (next_mean, next_variance) = _moments(before), _moments(after)
        for log_z, ends in zip(self.log_z, [(before, after), *halves], strict=True):
            log_z -= step * sum(_moments(x)[0] for x in ends) / 2
        self.log_z -= step**2 * (next_variance - variance) / 12
        # The variance is minus the slope of the mean, so this shows what the rule cannot follow.
        misfit = (mean - next_mean - step * (variance + next_variance) / 2)[0]
        self._squared_rule_error += (step * misfit / 12) ** 2

    def point(self) -> Point:
        energies, (means, variances) = self.energies, _moments(self.energies)
        figures = _quantities(self.beta, self.log_z[0], means, variances)
        of_rule = self._squared_rule_error * np.array([1, 0, 1, 0])
        errors = np.sqrt(_jackknife_error(figures) ** 2 + of_rule)
        early, late = (x.mean((1, 2)) for x in np.array_split(energies, 2, 2))
        rounding = 1e-6 * abs(means[0]) + 1e-9
        noise = (late - early).std(ddof=1) / math.sqrt(self._n_groups)
        drifts = abs((late - early).mean()) > _SURE * noise + rounding
        are_apart = energies.mean((1, 2)).var() > _MOST_BETWEEN * variances[0] + rounding**2
        return Point(figures[:, 0], errors, not (drifts or are_apart))

    def measure(self, is_quick: bool = False) -> Point:
        """Look until the specific heat, which is the noisiest figure, is known closely."""
        self._look(_FEWEST_LOOKS // 2)
        self.energies = self._look(_FEWEST_LOOKS)
        while True:
            point, done = self.point(), self.energies.shape[2]
            is_close = point.errors[-1] <= _HEAT_ERROR * max(point.values[-1], _LEAST_HEAT)
            if ((is_quick or is_close) and point.is_settled) or done >= self._most_looks:
                return point
            self.energies = np.concatenate([self.energies, self._look(done // 2)], 2)


def at_temperatures(machine: Machine, temperatures: Sequence[float], seed: int) -> list[Point]:
    if (small := enumerate_machine(machine.double)) is not None:
        energies = -small.log_marginals().cpu().numpy()
        return [_exactly(energies, 1 / x) for x in temperatures]
    population, points = Population(machine, seed), {}
    for temperature in sorted(set(temperatures), reverse=True):
        population.cool_to(1 / temperature)
        points[temperature] = population.measure()
    return [points[x] for x in temperatures]


def log_partition(machine: Machine, seed: int) -> Estimate:
    """Return log Z for a graph that is too large for a map of its modes."""
    population = Population(machine, seed)
    population.cool_to(1.0)
    point, (earlier, later) = population.measure(is_quick=True), population.log_z[1:, 0].tolist()
    # Chains that lag behind the cooling give a higher figure the later they are looked at.
    gap = abs(later - earlier)
    noise = float(_jackknife_error(population.log_z[2] - population.log_z[1]))
    stderr = math.hypot(point.errors[0], max(0, gap - noise))
    is_reliable = point.is_settled and gap <= max(_HARMLESS_GAP, 3 * noise)
    return Estimate(max(earlier, later), stderr, "annealed", is_reliable, earlier, later)
