"""Parallel tempering along the annealing path."""

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from . import gibbs
from .gibbs import Chains

N_RUNGS = 8


def ladder(device: torch.device) -> Tensor:
    """From the machine to the mixture. Rungs are closer at the cold end, where modes part."""
    return 1 - torch.linspace(0, 1, N_RUNGS, dtype=torch.float64, device=device) ** 1.5


def step(machine: Machine, base: Mixture, chains: Chains, betas: Tensor, n_sweeps: int) -> None:
    """Sweep every rung, then offer swaps to the even and to the odd pairs of neighbours.

    Chain c is on rung c % len(betas). Whole states are swapped, under their joint density.
    """
    gibbs.step(machine, chains, n_sweeps, path=(base, betas.expand(n_sweeps + 1, -1)))
    logits, log_joint = base.log_joint(chains.states), machine.log_joint(chains.states)
    log_u = random.uniform(chains.counters, 1).log().view(-1, len(betas))
    order = torch.arange(len(logits), device=machine.device).view(-1, len(betas))

    def density(who: Tensor, rungs: slice) -> Tensor:
        beta, chain = betas[rungs].expand_as(who).flatten(), who.flatten()
        return gibbs.log_path_density(logits[chain], log_joint[chain], beta).view_as(who)

    for parity in (0, 1):
        cold, hot = slice(parity, len(betas) - 1, 2), slice(parity + 1, None, 2)
        a, b = order[:, cold], order[:, hot]
        swap = log_u[:, cold] < density(a, hot) + density(b, cold) - density(a, cold) - density(
            b, hot
        )
        order[:, cold], order[:, hot] = torch.where(swap, b, a), torch.where(swap, a, b)
    chains.states.copy_(chains.states[order.flatten()])
