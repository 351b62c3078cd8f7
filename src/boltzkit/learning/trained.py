"""A trained machine, with what its likelihood and its samples need."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..backends import random
from ..likelihood import partition
from ..likelihood.estimate import Estimate
from ..models.belief_net import BeliefNet
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from ..models.shapes import fix_gauge
from ..sampling import ancestral, gibbs, independent
from ..sampling.conditional import Conditional
from .learner import Data, MachineLearner
from .mixture import effort_for, fit_to_machine, fit_to_rows
from .rules.contrastive import Persistent


@dataclass(eq=False)
class Trained:
    machine: Machine
    seed: int
    base: Mixture | None = None
    chains: Tensor | None = None  # states of the first layer, under the model
    log_z: Estimate | None = None

    def __post_init__(self) -> None:
        self._last_sampler: dict[object, Callable[[Tensor], Tensor]] = {}

    def find_base(self) -> Mixture:
        if self.base is None:
            self.base, samples = fit_to_machine(self.machine, self.seed)
            self.chains = (
                samples[: partition.N_CHAINS].clone() if self.chains is None else self.chains
            )
        return self.base

    def log_partition(self) -> Estimate:
        if self.log_z is None:
            seed = random.derive(self.seed, "log Z")
            self.log_z = partition.exact(self.machine) or partition.annealed_until_settled(
                self.machine, self.find_base(), self.chains, seed
            )
        return self.log_z

    def sampler(
        self, given: Tensor, temperature: float, n_sweeps: int
    ) -> Callable[[Tensor], Tensor]:
        """A function from random streams to independent states of the first layer."""
        request = given.cpu().numpy().tobytes(), temperature, n_sweeps
        if (draw := self._last_sampler.get(request)) is None:
            machine = self.machine.at_temperature(temperature)
            draw = independent.sampler(machine, self.find_base, given.to(machine.device), n_sweeps)
            self._last_sampler = {request: draw}  # Setting one up costs 512 samples' time.
        return draw

    @property
    def conditional(self) -> Conditional:
        return Conditional(self.machine, self.find_base, random.derive(self.seed, "gaps"))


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
    if given.isnan().all():
        draw_top = top.sampler(top_given, temperature, n_sweeps)

        def draw(counters: Tensor) -> Tensor:
            return ancestral.downward(net, draw_top(counters)[:, :size], counters)[0]

        return draw

    draw_start = bottom.sampler(given, temperature, n_sweeps)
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
