"""Independent samples, with the right weight on each mode.

A small part of a machine is sampled exactly. In any other, each sample has a chain of its own,
which starts in the landscape's mixture, anneals to the machine, and ends with sweeps and jumps.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from .annealing import anneal
from .enumeration import enumerate_machine
from .gibbs import Chains
from .jumps import equilibrate
from .landscape import Landscape, Part, Pilot, Split

Draw = Callable[[Tensor], Tensor]  # from random streams to states of the first layer

_MOST_EXACT_STATES = 2**16
_PILOT_CHAINS = 512
_LENGTHENINGS = 1, 4  # times the sweeps that were asked for
_N_RUNS = 8  # of annealing, to choose each sample from where one run is in doubt
_EVEN, _CHOOSABLE = 0.25, 1.5  # variances of log-weights: one run will do; a few runs will do
_CHEAP_WEIGHTS = 2**16  # A larger machine works longer only on evidence of a bias.
_N_DIRECTIONS, _FORGOTTEN = 16, 0.3  # principal components; and a correlation with the past
_HARMLESS_BIAS, _SURE = 0.2, 4  # in deviations, which is 0.1 of an even share; standard errors


class EquilibriumWarning(UserWarning):
    """Samples may not follow the model's law."""


def _after_sweeps(
    machine: Machine, mixture: Mixture, chains: Chains, shares: Tensor, log_weights: Tensor,
    n_sweeps: int,
) -> tuple[bool, bool]:  # fmt: skip
    """Whether annealed chains, once swept, still remember their start and are surely biased.

    A chain at equilibrium has forgotten its path, so its state tells nothing of its annealing
    weight. To first order, their covariance is the bias that the weights would correct.
    """

    def centred_features() -> Tensor:
        features = machine.units.features(chains.states).double()
        return features - shares @ features

    before = centred_features()
    equilibrate(machine, mixture, chains, n_sweeps)
    after = centred_features()
    _, spreads, directions = torch.linalg.svd(after * shares.sqrt()[:, None], full_matrices=False)
    whiten = directions[:_N_DIRECTIONS].T / spreads[:_N_DIRECTIONS].clamp(min=1e-3)
    before, after = before @ whiten, after @ whiten
    terms = (shares * log_weights)[:, None] * after
    noise = terms.square().sum(0)
    squared_bias = (terms.sum(0).square() - noise).sum()
    is_biased = squared_bias > max(_HARMLESS_BIAS**2, _SURE * math.sqrt(2) * float(noise.norm()))
    return bool((shares @ (before * after)).max() > _FORGOTTEN), bool(is_biased)


def _draw(
    machine: Machine, mixture: Mixture, n_sweeps: int, n_runs: int, counters: Tensor
) -> Tensor:
    """Each sample is one of `n_runs` annealed states, chosen in proportion to their weights."""

    def annealed() -> tuple[Tensor, Tensor]:
        states = mixture.draw(mixture.log_shares.expand(len(counters), -1), counters)
        log_weights = anneal(machine, mixture, Chains(states, counters), n_sweeps - n_sweeps // 2)
        return states, log_weights[:, None]

    states, total = annealed()
    for _ in range(n_runs - 1):
        other, log_weights = annealed()
        total = torch.logaddexp(total, log_weights)
        states = torch.where(random.uniform(counters, 1).log() < log_weights - total, other, states)
    equilibrate(machine, mixture, Chains(states, counters), n_sweeps // 2)
    return states[:, machine.span(0)]


def _shifted(mixture: Mixture, changes: Tensor) -> Mixture:
    return replace(mixture, log_shares=(mixture.log_shares + changes).log_softmax(0))


def _by_chains(machine: Machine, landscape: Landscape, n_sweeps: int) -> tuple[Draw, bool]:
    """The least work that a pilot finds to be enough; or else the most, and False."""
    rough = landscape.mixture
    each = max(8, _PILOT_CHAINS // len(rough))
    for factor in _LENGTHENINGS:
        total = factor * n_sweeps
        pilot = Pilot.run(machine, rough, each, total - total // 2, factor)
        # A chain keeps to the mode where it starts, so the starting shares must be the machine's.
        corrections = pilot.evening()
        mixture = _shifted(rough, corrections)
        shares = mixture.log_shares.double().softmax(0).repeat_interleave(each) / each
        log_weights = (pilot.log_weights - corrections[:, None]).flatten()
        log_weights = log_weights - shares @ log_weights
        variance, is_in_doubt = float(shares @ log_weights.square()), False
        if variance > _EVEN:
            found = _after_sweeps(machine, mixture, pilot.chains, shares, log_weights, total // 2)
            remembers, is_biased = found
            is_in_doubt = remembers and (is_biased or machine.weights.numel() <= _CHEAP_WEIGHTS)
            if not is_in_doubt:  # Weights that go unused cannot mend what chains do on the way.
                mixture = _shifted(rough, pilot.corrections())
        draw = partial(_draw, machine, mixture, total, _N_RUNS if is_in_doubt else 1)
        if not is_in_doubt or variance <= _CHOOSABLE:
            return draw, landscape.is_complete
    return draw, False


def _of_part(part: Part, n_sweeps: int, searches: bool) -> tuple[Draw, bool]:
    small = enumerate_machine(part.machine, most=_MOST_EXACT_STATES)
    if small is not None:
        return partial(small.draw, small.cumulative()), True
    landscape = part.landscape if searches else Landscape(part.find_base())
    return _by_chains(part.machine, landscape, n_sweeps)


def sampler(split: Split, n_sweeps: int, searches: bool = True) -> Draw:
    """Unless it `searches` for modes, the chains keep to those of the data."""
    machine, span = split.machine, split.machine.span(0)
    draws = [_of_part(part, n_sweeps, searches) for part in split.parts]

    def draw(counters: Tensor) -> Tensor:
        if not all(is_settled for _, is_settled in draws):
            warnings.warn(
                f"The samples may weigh the model's modes wrongly: its chains were not at "
                f"equilibrium within {_LENGTHENINGS[-1] * n_sweeps:,} sweeps, or it has too many "
                "modes to map. Raise n_sweeps.", EquilibriumWarning, stacklevel=2,
            )  # fmt: skip
        if split.whole is not None:
            return draws[0][0](counters)
        u = random.uniform(counters, machine.layers[0].size)
        lone = machine.draw(0, split.bias[machine.columns(0)].expand(len(u), -1), u)
        states = torch.where(split.lone[span], lone, split.clamps[:, span])
        for part, (own, _) in zip(split.parts, draws, strict=True):
            states[:, part.units[span]] = own(counters)
        return states

    return draw
