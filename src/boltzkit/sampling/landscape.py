"""A map of where a machine's mass lies, which samples, gaps and log Z all start from.

It is the mixture that follows the data, joined by each mode that the search finds and that this
mixture misses. A short annealing run from every component measures the mass behind it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..models import parts
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from . import gibbs, modes
from .annealing import anneal
from .gibbs import Chains

_MOST_MODES = 48
_SCREENING, _WEIGHING = (8, 64), (16, 512)  # chains for each component, and steps
# A large machine's weights are so uneven that twice the chains would tell little more.
_SPARING_WEIGHING, _MANY_WEIGHTS = (8, 512), 2**18
# Known cells can raise a mode by many nats, so a light one is kept if its mass is known closely.
_LIGHT, _NEGLIGIBLE = math.log(1e-3), -30.0
_MISSED, _FAR = 3, 10  # nats by which the mixture must slight a mode's states, beyond their spread
_CLEAR = 2.5  # standard errors, below which a component's share is left as it is
_EVEN_WEIGHTS = 0.25  # a variance of log-weights at which a component's mass is known closely


def _noise_of_log_mean(spread: Tensor, inverse_count: Tensor | float) -> Tensor:
    """The log of a mean of log-normal weights is never noisier than the log of one of them."""
    return torch.minimum(spread.expm1() * inverse_count, spread)


class Pilot(NamedTuple):
    """Chains that were annealed from each component of a mixture, as [component, chain]."""

    mixture: Mixture
    chains: Chains
    log_weights: Tensor

    @classmethod
    def run(cls, machine: Machine, mixture: Mixture, each: int, n_steps: int, seed: int) -> "Pilot":
        starts = torch.eye(len(mixture)).to(machine.bias).repeat_interleave(each, 0).log()
        counters = random.streams(random.derive(seed, "pilot"), len(starts), device=machine.device)
        chains = Chains(mixture.draw(starts, counters), counters)
        return cls(mixture, chains, anneal(machine, mixture, chains, n_steps).view(-1, each))

    @property
    def memberships(self) -> Tensor:
        """The log probability of each component at each chain's end, as [chain, component]."""
        return self.mixture.log_joint(self.chains.states).double().log_softmax(1)

    def evening(self) -> Tensor:
        """Return the change of each log share that makes the chains' weights most even.

        It is the log of the mass behind each start, shrunk by its noise (empirical Bayes).
        """
        measured, spread = self.log_weights.logsumexp(1), self.log_weights.var(1).median()
        noise = _noise_of_log_mean(spread, 1 / self.log_weights.shape[1])
        variance = measured.var(correction=len(measured) > 1).clamp(min=1e-12)
        trust = (1 - 2 * noise / variance).clamp(min=0)
        return (trust * (measured - measured.mean())).float()

    def corrections(self, components: slice = slice(None)) -> Tensor:
        """The log of the machine's mass in each component over what ends there, up to a constant.

        Chains count where they end: those that change components on the way mend the shares
        themselves. Each figure is shrunk by its noise, since the raw weights of a large machine
        would put every sample in one component.
        """
        log_weights = self.log_weights[components]
        ends = self.memberships.unflatten(0, self.log_weights.shape)[components, :, components]
        ends = (ends + self.mixture.log_shares[components, None, None]).flatten(0, 1).log_softmax(0)
        weighted = ends + log_weights.view(-1, 1)
        measured, spread = weighted.logsumexp(0), log_weights.var(1).median()
        measured = measured - measured.median()
        noise = _noise_of_log_mean(spread, (2 * ends).exp().sum(0))
        noise += (weighted.softmax(0) - ends.exp()).square().sum(0)  # One chain may carry it all.
        trust = (1 - _CLEAR**2 * noise / measured.square().clamp(min=1e-12)).clamp(min=0)
        return (trust * measured).float()


class Landscape(NamedTuple):
    """`mixture` ends with the `n_found` modes that the search added."""

    mixture: Mixture
    n_found: int = 0
    lower_bound: float = -math.inf  # on log Z
    far_share: float = 0.0  # of the mass, on visible states that the data's mixture never gives
    is_complete: bool = True  # False if there are more weighty modes than the map has room for


def _joined(base: Mixture, fields: Tensor, log_shares: Tensor) -> Mixture:
    return Mixture(base.units, log_shares.log_softmax(0).float(), torch.cat([base.fields, fields]))


def with_modes(machine: Machine, base: Mixture, fields: Tensor) -> Mixture:
    """The mixture, with half of its mass spread evenly over these mean-field solutions."""
    if base.units.parameters:  # These give the same means under the mixture's own parameters.
        fields = base.units.field_for(machine.units.mean(fields))
    even = torch.full_like(fields[:, 0], -math.log(len(fields)))
    return _joined(base, fields, torch.cat([base.log_shares, even]))


def _far_share(
    machine: Machine, base: Mixture, usual: Tensor, ends: Tensor, masses: Tensor
) -> float:
    """`usual` are states near the mixture, and `masses` the log mass behind each of `ends`."""
    visible = base.marginal(machine.n_visible)
    near, own = (visible.log_density(x[:, : machine.n_visible].contiguous()) for x in (usual, ends))
    is_far = own < near.quantile(0.1) - (near.median() - near.quantile(0.1)) * 4 - _FAR
    # One or two chains with a lucky weight are no evidence.
    far = masses[is_far].sort(descending=True).values[2:].logsumexp(0)
    return float(torch.sigmoid(far - masses[~is_far].logsumexp(0)).nan_to_num(0))


def _missed(machine: Machine, base: Mixture, usual: Chains, ends: Tensor) -> Tensor:
    """Whether the mixture slights each mode's `ends` far more than it does usual states."""
    proposal, span = base.marginal(machine.layers[0].size), machine.span(0)

    def excess(states: Tensor) -> Tensor:
        first = states[:, span].contiguous()
        return machine.log_marginal(first) - proposal.log_density(first)

    gibbs.burn_in(machine, usual, 3)
    low, middle = (excess(usual.states).quantile(share) for share in (0.1, 0.5))
    own = excess(ends.flatten(0, 1)).view(len(ends), -1).median(1).values
    return own > middle + 2 * (middle - low) + _MISSED


def _stay(trial: Mixture, ends: Tensor) -> Tensor:
    """Whether the chains from each mode end nearer to it than to the data's components."""
    n_modes, each, _ = ends.shape
    logits = trial.log_joint(ends.flatten(0, 1)).view(n_modes, each, -1)
    own = logits[..., -n_modes:].diagonal(dim1=0, dim2=2).T + math.log(n_modes)
    return (own - logits[..., :-n_modes].logsumexp(2)).median(1).values > 0


def _masses(pilot: Pilot, n_base: int) -> Tensor:
    """The log share of the mass behind each component. Those from `n_base` on are found modes.

    A chain that leaves its mode has weighed the data's bulk, and counts for that. Else the mode
    would start far too many samples, most of which would stay in it.
    """
    log_masses = pilot.log_weights + pilot.mixture.log_shares[:, None]
    has_left = (pilot.memberships[:, n_base:].logsumexp(1) < _LIGHT).view_as(log_masses)
    has_left[:n_base] = False
    masses = log_masses.masked_fill(has_left, -math.inf).logsumexp(1)
    masses[:n_base] = masses[:n_base].logaddexp(
        log_masses[has_left].logsumexp(0) - math.log(n_base)
    )
    return masses.clamp(min=float(log_masses.min())).log_softmax(0)


def survey(machine: Machine, base: Mixture, seed: int) -> Landscape:
    found, n_base = modes.search(machine, base, seed), len(base)
    fields, lower_bound = found.fields[:_MOST_MODES], float(found.bounds[0])
    trial = with_modes(machine, base, fields)
    pilot = Pilot.run(machine, trial, *_SCREENING, seed)
    log_masses = pilot.log_weights + trial.log_shares[:, None]
    counters = random.streams(random.derive(seed, "usual"), 128, device=machine.device)
    usual = Chains(base.draw(base.log_shares.expand(len(counters), -1), counters), counters)
    far_share = _far_share(machine, base, usual.states, pilot.chains.states, log_masses.flatten())

    ends = pilot.chains.states.unflatten(0, log_masses.shape)[n_base:]
    shares = log_masses.logsumexp(1).log_softmax(0)[n_base:]
    is_known = (pilot.log_weights[n_base:].var(1) < _EVEN_WEIGHTS) & (shares > _NEGLIGIBLE)
    is_missed = _missed(machine, base, usual, ends) & (shares > _LIGHT)
    kept = _stay(trial, ends) & (is_missed | (is_known & (len(fields) > 1)))
    if not kept.any():
        return Landscape(base, 0, lower_bound, far_share)

    # A short run finds all of a narrow mode's mass and too little of a broad one's.
    trial = with_modes(machine, base, fields[kept])
    weighing = _WEIGHING if machine.weights.numel() < _MANY_WEIGHTS else _SPARING_WEIGHING
    pilot = Pilot.run(machine, trial, *weighing, random.derive(seed, "weighing"))
    masses = _masses(pilot, n_base)
    within = (base.log_shares + pilot.corrections(slice(n_base))).log_softmax(0)
    shares = torch.cat([masses[:n_base].logsumexp(0) + within, masses[n_base:]])
    left_out = found.bounds[_MOST_MODES:].logsumexp(0) - found.bounds.logsumexp(0)
    missed_share = masses[n_base:][is_missed[kept]].logsumexp(0)
    is_complete = bool(left_out + missed_share < math.log(0.05))
    mixture = _joined(base, trial.fields[n_base:], shares)
    return Landscape(mixture, int(kept.sum()), lower_bound, far_share, is_complete)


@dataclass(eq=False)
class Part:
    """A connected set of free units, with the field of the clamped ones in their biases."""

    machine: Machine
    units: Tensor  # a mask over the units of the whole machine
    find_base: Callable[[], Mixture]
    seed: int

    @cached_property
    def landscape(self) -> Landscape:
        return survey(self.machine, self.find_base(), self.seed)


class Split:
    """A machine under some clamps, as parts that are weighed independently of each other."""

    def __init__(
        self, machine: Machine, given: Tensor, find_base: Callable[[], Mixture], seed: int
    ) -> None:
        self.machine, self.clamps = machine, pad_missing(given, machine.units.size)
        self.bias, free = parts.clamped_bias(machine, self.clamps), self.clamps[0].isnan()

        def part(kept: Tensor) -> Part:
            own = parts.machine_of(machine, kept, self.bias)
            return Part(own, kept, lambda: parts.mixture_of(find_base(), kept, self.clamps), seed)

        self.parts = [part(kept) for kept in parts.independent_parts(machine, free)]
        self.lone = free.clone()  # the free units that are coupled to no other
        for own in self.parts:
            self.lone &= ~own.units

    @property
    def whole(self) -> Part | None:
        """The only part, if it is the whole machine."""
        return self.parts[0] if self.parts and self.parts[0].machine is self.machine else None
