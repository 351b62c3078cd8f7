"""A trained machine, with what its likelihood and its samples need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..backends import random
from ..likelihood import partition, thermodynamics
from ..likelihood.estimate import Estimate
from ..models import graphs
from ..models.belief_net import BeliefNet
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from ..models.shapes import fix_gauge
from ..sampling import ancestral, gibbs, independent, settling
from ..sampling.conditional import Conditional, Maps
from ..sampling.enumeration import enumerate_machine
from ..sampling.independent import Draw
from ..sampling.landscape import Split, survey
from .learner import Data, MachineLearner
from .mixture import effort_for, fit_to_machine, fit_to_rows
from .rules.contrastive import Persistent

_MOST_FAR_SHARE = 0.9  # of a model's mass, before it is no model of its data
_MOST_MAPPED_PARTS = 64
_BARRIER = 1e4  # nats against a forbidden state. An infinite one would give NaN in products.


class RunawayError(ValueError):
    """Most of a model's probability lies far from the rows that it was trained on."""


@dataclass(eq=False)
class Trained:
    machine: Machine
    seed: int
    base: Mixture | None = None  # fitted to the training rows, if they were at hand
    chains: Tensor | None = None  # states of the first layer, under the model
    log_z: Estimate | None = None

    def __post_init__(self) -> None:
        self._last_sampler: dict[object, Draw] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without the caches, which hold functions."""
        return Trained, (self.machine, self.seed, self.base, self.chains, self.log_z)

    @cached_property
    def _is_large_graph(self) -> bool:
        return graphs.is_large(self.machine)

    @cached_property
    def _tempered(self) -> tuple[Mixture, Tensor | None]:
        if self._is_large_graph:
            return graphs.independent_units(self.machine), None
        return fit_to_machine(self.machine, self.seed)

    def find_base(self) -> Mixture:
        """A mixture that follows the training rows, or else tempered samples."""
        return self._tempered[0] if self.base is None else self.base

    @cached_property
    def _split(self) -> Split:
        return Split(self.machine, self.machine.bias.new_empty(1, 0), self.find_base, self.seed)

    def log_partition(self) -> Estimate:
        if self.log_z is None:
            seed = random.derive(self.seed, "log Z")
            if self._is_large_graph:
                self.log_z = thermodynamics.log_partition(self.machine, seed)
            else:
                self.log_z = partition.exact(self.machine) or partition.of_split(
                    self._split, self._starts, seed
                )
        return self.log_z

    def _starts(self) -> Tensor | None:
        return self._tempered[1] if self.chains is None and self.base is None else self.chains

    @cached_property
    def _far_share(self) -> float:
        if self.base is None or self._is_large_graph or enumerate_machine(self.machine):
            return 0.0
        whole = self._split.whole
        return (whole.landscape if whole else survey(self.machine, self.base, self.seed)).far_share

    def check_is_density(self) -> None:
        """Rules that look only near the data can leave a far mode with nearly all of the mass."""
        if self._far_share > _MOST_FAR_SHARE:
            raise RunawayError(
                "Nearly all of this model's probability lies on states unlike any training row, so "
                "its likelihoods and samples say nothing about the data. Its couplings, features, "
                "free_energy and log_partition still hold. For a density, fit with rule='pcd' and "
                "the default sampler, or if it was, with more n_sweeps or a larger l2."
            )

    def sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, keeps_to_data: bool = False,
        forbidden: Tensor | None = None,
    ) -> Draw:  # fmt: skip
        """For independent states of the first layer. `keeps_to_data` seeks no other modes.

        `forbidden` flags the visible categories that must not be drawn.
        """
        if not keeps_to_data:
            self.check_is_density()
        flags = None if forbidden is None else forbidden.numpy().tobytes()
        request = given.cpu().numpy().tobytes(), temperature, n_sweeps, keeps_to_data, flags
        if (draw := self._last_sampler.get(request)) is None:
            machine, given = self.machine.at_temperature(temperature), given.to(self.machine.device)
            if (draw := settling.sampler(machine, given, n_sweeps, self.seed)) is None:
                split = self._split
                if forbidden is not None:
                    split = self._split_without(forbidden, machine, given)
                elif temperature != 1 or not given.isnan().all():
                    split = Split(machine, given, self.find_base, self.seed)
                draw = independent.sampler(split, n_sweeps, searches=not keeps_to_data)
            self._last_sampler = {request: draw}  # Setting one up costs 512 samples' time.
        return draw

    def _split_without(self, forbidden: Tensor, machine: Machine, given: Tensor) -> Split:
        barrier = torch.zeros_like(machine.bias)
        barrier[: len(forbidden)] = _BARRIER * forbidden.to(barrier)
        base = self.find_base()
        base = replace(base, fields=base.fields - barrier)
        return Split(replace(machine, bias=machine.bias - barrier), given, lambda: base, self.seed)

    @property
    def conditional(self) -> Conditional:
        """For the gaps of rows."""
        return Conditional(self.machine, self._maps, random.derive(self.seed, "gaps"))

    def _maps(self) -> Maps:
        """A model that has run away still fills gaps well near its data, so it keeps to that."""
        if self._is_large_graph:
            return Maps(self.find_base())
        split = self._split
        if self._far_share > _MOST_FAR_SHARE or len(split.parts) > _MOST_MAPPED_PARTS:
            return Maps(self.find_base())
        if split.whole is None:
            return Maps(self.find_base(), split.parts)
        landscape = split.whole.landscape
        return Maps(landscape.mixture, split.parts if landscape.n_found else ())


def finish(learner: MachineLearner, data: Data | None, seed: int) -> Trained:
    """The mixture is fitted to `data`."""
    fix_gauge(learner.machine)
    like = learner.rule.base if isinstance(learner.rule, Persistent) else None
    base, (n_rows, n_iterations) = None, effort_for(learner.settings)
    if data is not None:
        base = fit_to_rows(learner.machine, data.typical(n_rows), seed, like, n_iterations)
    return Trained(learner.machine, seed, base, learner.chains)


def belief_sampler(
    net: BeliefNet, top: Trained, bottom: Trained, given: Tensor, top_given: Tensor,
    temperature: float, n_sweeps: int,
) -> Callable[[Tensor], Tensor]:  # fmt: skip
    """Sample the top RBM, with the units `top_given` clamped, and then each layer below in turn.

    With visible units `given`, chains start from the first greedy RBM's samples instead.
    """
    net = BeliefNet(net.up, [machine.at_temperature(temperature) for machine in net.down])
    size, device = net.down[-1].layers[1].size, top.machine.device
    # A classifier's top RBM learns by contrastive divergence, and has no likelihood to agree with.
    is_labelled = top_given.shape[1] > 0
    if given.isnan().all():
        draw_top = top.sampler(top_given, temperature, n_sweeps, keeps_to_data=is_labelled)

        def draw(counters: Tensor) -> Tensor:
            return ancestral.downward(net, draw_top(counters)[:, :size], counters)[0]

        return draw

    if not is_labelled:
        top.check_is_density()
    draw_start = bottom.sampler(given, temperature, n_sweeps, keeps_to_data=True)
    machine = top.machine.at_temperature(temperature)
    clamps = pad_missing(top_given, machine.units.size).to(device)

    def draw_given(counters: Tensor) -> Tensor:
        start = ancestral.upward(net, draw_start(counters), counters)[-1]
        chains = gibbs.init(
            machine,
            torch.where(clamps.isnan(), pad_missing(start, clamps.shape[1]), clamps),
            counters,
        )
        chains.free = clamps.isnan().repeat(len(start), 1)
        return ancestral.conditioned(
            net, machine, top.find_base(), chains, given.to(device), n_sweeps // 4 + 1
        )

    return draw_given
