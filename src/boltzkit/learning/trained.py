"""A trained machine, with what its likelihood and its samples need."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels import random
from ..likelihood import partition
from ..likelihood.estimate import Estimate
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..models.shapes import fix_gauge
from ..sampling import independent
from ..sampling.conditional import Conditional
from .learner import Data, MachineLearner
from .mixture import N_ROWS, fit_to_machine, fit_to_rows


@dataclass(eq=False)
class Trained:
    machine: Machine
    seed: int
    base: Mixture | None = None
    chains: Tensor | None = None  # states of the first layer, under the model
    log_z: Estimate | None = None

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
        machine = self.machine.at_temperature(temperature)
        draw = independent.sampler(machine, self.find_base, given.to(machine.device), n_sweeps)
        return lambda counters: draw(counters.to(machine.device))

    @property
    def conditional(self) -> Conditional:
        return Conditional(self.machine, self.find_base, random.derive(self.seed, "gaps"))

    def to(self, device: torch.device) -> "Trained":
        base, chains = (x if x is None else x.to(device) for x in (self.base, self.chains))
        return Trained(self.machine.to(device), self.seed, base, chains, self.log_z)  # type: ignore[arg-type]


def finish(learner: MachineLearner, data: Data, seed: int) -> Trained:
    fix_gauge(learner.machine)
    base = fit_to_rows(learner.machine, data.typical(N_ROWS), seed)
    return Trained(learner.machine, seed, base, learner.chains)
