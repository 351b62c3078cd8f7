"""log Z: by enumeration where a layer is small, else annealed forward and in reverse."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..sampling import gibbs
from ..sampling.annealing import anneal
from ..sampling.enumeration import MOST_STATES, enumerate_machine
from ..sampling.jumps import equilibrate
from .estimate import Estimate

N_CHAINS = 256
# Runs grow longer until the error is this small and the two directions agree.
_FIRST_STEPS, _MOST_STEPS = 1_000, 64_000
_TARGET_ERROR = 0.05
_MOST_PRODUCTS = 16_000 * 2**19  # steps times weights
_FEWEST_EFFECTIVE_CHAINS = 16
_HARMLESS_GAP = 0.5  # nats; reverse runs never start from perfect samples


class _Run(NamedTuple):
    log_mean: float
    stderr: float
    effective_chains: float


def _summarise(log_weights: Tensor) -> _Run:
    n = len(log_weights)
    effective = float(1 / log_weights.softmax(0).square().sum())
    variance = max(n / effective - 1, 0) / (n - 1)  # of the log mean, by the delta method
    return _Run(float(log_weights.logsumexp(0)) - math.log(n), math.sqrt(variance), effective)


def annealed(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int,
    n_steps: int, n_chains: int = N_CHAINS,
) -> Estimate:  # fmt: skip
    """One run each way. `starts` are first-layer states that cover the machine's modes."""
    counters = random.streams(random.derive(seed, n_steps), 2 * n_chains, device=machine.device)
    out, back = (
        gibbs.Chains(base.draw(base.log_shares.expand(n_chains, -1), half), half)
        for half in counters.chunk(2)
    )
    if starts is not None:
        back = gibbs.init(machine, starts[torch.arange(n_chains) % len(starts)], back.counters)
    equilibrate(machine, base, back, max(200, n_steps // 4))
    forward = _summarise(anneal(machine, base, out, n_steps))
    reverse = _summarise(anneal(machine, base, back, n_steps, back=True))

    high, low = forward.log_mean, -reverse.log_mean
    agree = abs(high - low) <= max(_HARMLESS_GAP, 3 * math.hypot(forward.stderr, reverse.stderr))
    enough = min(forward.effective_chains, reverse.effective_chains) >= _FEWEST_EFFECTIVE_CHAINS
    stderr = max(forward.stderr, reverse.stderr)
    return Estimate(max(high, low), stderr, "annealed", agree and enough, high, low)


def exact(machine: Machine, most: int = MOST_STATES) -> Estimate | None:
    small = enumerate_machine(machine.to(torch.float64), most=most)
    if small is None:
        return None
    value = float(small.log_marginals().logsumexp(0))
    return Estimate(value, 0.0, "exact", True, value, value)


def annealed_until_settled(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int
) -> Estimate:
    n_steps = _FIRST_STEPS
    most = min(_MOST_STEPS, max(4 * n_steps, _MOST_PRODUCTS // machine.weights.numel()))
    while True:
        estimate = annealed(machine, base, starts, seed, n_steps)
        gap = abs(estimate.forward - estimate.reverse)
        if n_steps == most or (
            estimate.stderr <= _TARGET_ERROR and gap <= 4 * estimate.stderr + 0.02
        ):
            return estimate
        # The variance falls as 1 / steps, once it is small.
        n_steps = min(most, n_steps * (4 if estimate.stderr < 3 * _TARGET_ERROR else 16))
