"""What a user's own sampler must provide."""

from typing import Protocol, runtime_checkable

from ..models.machine import Machine
from .gibbs import Chains


@runtime_checkable
class Sampler(Protocol):
    """It moves the persistent chains of `rule="pcd"`, once in each update."""

    def step(self, machine: Machine, chains: Chains, n_sweeps: int) -> None:
        """Write new states of all units into `chains.states`, by moves that keep the machine's law.

        Take random numbers from `chains.uniform`, so that a seeded or resumed run repeats.
        """
