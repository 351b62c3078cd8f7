"""log Z: by enumeration where a layer is small, else annealed forward and in reverse."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..sampling import gibbs
from ..sampling.annealing import anneal
from ..sampling.enumeration import MOST_STATES, enumerate_machine
from ..sampling.jumps import equilibrate
from .estimate import Estimate

N_CHAINS = 256
# Runs grow longer until the error is this small and the two directions agree.
_FIRST_STEPS, _MOST_STEPS = 1_000, 16_000
_TARGET_ERROR, _HOPELESS_ERROR, _EXTRA_RUNS = 0.06, 0.6, 3
_MOST_PRODUCTS = 10_000 * 2**19  # steps times weights
FEWEST_EFFECTIVE_CHAINS = 16
_LEAST_USE = 0.004
# Reverse runs never start from perfect samples, so a gap of some nats is allowed: more in a
# large machine, whose log-likelihoods are large too.
_GAP_A_UNIT, _LEAST_GAP, _MOST_GAP = 0.001, 0.25, 1.0


class _Run(NamedTuple):
    log_mean: float
    stderr: float
    effective_chains: float


def _summarise(log_weights: Tensor) -> _Run:
    n = len(log_weights)
    effective = float(1 / log_weights.softmax(0).square().sum())
    variance = max(n / effective - 1, 0) / (n - 1)  # of the log mean, by the delta method
    return _Run(float(log_weights.logsumexp(0)) - math.log(n), math.sqrt(variance), effective)


def _run_both_ways(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int, n_steps: int, n_chains: int
) -> tuple[Tensor, Mixture]:
    """Log-weights as [direction, chain], and the base with shares that suit a next run better.

    Near the base a chain cannot change its component. A component that the machine has little
    use for then wastes forward chains, and the reverse chains miss its mass.
    """
    counters = random.streams(random.derive(seed, n_steps), 2 * n_chains, device=machine.device)
    out, back = (
        gibbs.Chains(base.draw(base.log_shares.expand(n_chains, -1), half), half)
        for half in counters.chunk(2)
    )
    if starts is not None:
        back = gibbs.init(machine, starts[torch.arange(n_chains) % len(starts)], back.counters)
    equilibrate(machine, base, back, max(200, n_steps // 8))
    left_from = base.log_joint(out.states).softmax(1)
    forward = anneal(machine, base, out, n_steps)
    reverse = anneal(machine, base, back, n_steps, back=True)
    # Forward weights are flattened, or a single chain could claim their whole half.
    used = (forward / 2).softmax(0).float() @ left_from + base.log_joint(back.states).softmax(
        1
    ).mean(0)
    log_shares = (used + _LEAST_USE / len(base)).log().log_softmax(0)
    return torch.stack([forward, reverse]), replace(base, log_shares=log_shares)


def _estimate(machine: Machine, log_weights: Tensor) -> Estimate:
    forward, reverse = map(_summarise, log_weights)
    high, low = forward.log_mean, -reverse.log_mean
    harmless = min(_MOST_GAP, max(_LEAST_GAP, _GAP_A_UNIT * machine.units.size))
    agree = abs(high - low) <= max(harmless, 3 * math.hypot(forward.stderr, reverse.stderr))
    enough = min(forward.effective_chains, reverse.effective_chains) >= FEWEST_EFFECTIVE_CHAINS
    stderr = max(forward.stderr, reverse.stderr)
    return Estimate(max(high, low), stderr, "annealed", agree and enough, high, low)


def exact(machine: Machine, most: int = MOST_STATES) -> Estimate | None:
    small = enumerate_machine(machine.double, most=most)
    if small is None:
        return None
    value = float(small.log_marginals().logsumexp(0))
    return Estimate(value, 0.0, "exact", True, value, value)


def annealed(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int, n_steps: int, n_chains: int
) -> Estimate:
    """`starts` are first-layer states that cover the machine's modes."""
    return _estimate(machine, _run_both_ways(machine, base, starts, seed, n_steps, n_chains)[0])


def _is_settled(estimate: Estimate) -> bool:
    gap = abs(estimate.forward - estimate.reverse)
    return estimate.stderr <= _TARGET_ERROR and gap <= 4 * estimate.stderr + 0.02


def annealed_until_settled(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int
) -> Estimate:
    """Longer runs while the error is large, and then more chains while a few carry the result."""
    n_steps = _FIRST_STEPS
    most = min(_MOST_STEPS, max(4 * n_steps, _MOST_PRODUCTS // machine.weights.numel()))
    for pilot in ("first", "second"):
        _, base = _run_both_ways(
            machine, base, starts, random.derive(seed, pilot), n_steps // 4, N_CHAINS
        )
    while True:
        log_weights, base = _run_both_ways(machine, base, starts, seed, n_steps, N_CHAINS)
        estimate = _estimate(machine, log_weights)
        if _is_settled(estimate):
            return estimate
        if n_steps == most:
            break
        # The variance falls as 1 / steps, once it is small.
        n_steps = min(most, n_steps * (4 if estimate.stderr < 2 * _TARGET_ERROR else 16))
    for extra in range(_EXTRA_RUNS):
        fewest = min(_summarise(run).effective_chains for run in log_weights)
        if fewest >= FEWEST_EFFECTIVE_CHAINS or estimate.stderr > _HOPELESS_ERROR:
            break
        more, base = _run_both_ways(
            machine, base, starts, random.derive(seed, extra), n_steps, N_CHAINS
        )
        log_weights = torch.cat([log_weights, more], 1)
        estimate = _estimate(machine, log_weights)
    return estimate
