"""Annealing between a mixture of independent units and a machine."""

import math

import torch
from torch import Tensor

from ..models.machine import Machine
from ..models.mixture import Mixture
from . import gibbs
from .gibbs import Chains


def anneal(
    machine: Machine, base: Mixture, chains: Chains, n_steps: int, back: bool = False
) -> Tensor:
    """Move chains from the mixture to the machine, or `back`, and return their log-weights.

    The weights average to Z on the way out and to 1 / Z on the way back (Neal 2001).
    """
    betas = torch.linspace(
        float(back), float(not back), n_steps + 1, dtype=torch.float64, device=machine.device
    )
    # At beta = 1 the component is free, which multiplies Z by the number of components.
    log_weights = betas.new_full((), math.log(len(base)) * (1 if back else -1))
    for first in range(0, n_steps, gibbs.SWEEPS_AT_ONCE):
        part = betas[first : first + gibbs.SWEEPS_AT_ONCE + 1]
        moved = gibbs.step(machine, chains, len(part) - 1, path=(base, part))
        log_weights = log_weights + moved.log_weights
    return log_weights
