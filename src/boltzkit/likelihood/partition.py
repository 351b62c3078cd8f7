"""log Z: by enumeration where a layer is small, else annealed forward and in reverse."""

import math
from collections.abc import Callable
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
from ..sampling.landscape import Landscape, Part, Split
from .estimate import Estimate

N_CHAINS = 256
_BOTH_WAYS = (False, True)  # the values of `back`
# Runs grow longer until the error is this small and the two directions agree.
_FIRST_STEPS, _MOST_STEPS = 1_000, 16_000
_TARGET_ERROR, _HOPELESS_ERROR, _EXTRA_RUNS = 0.06, 0.6, 3
_MOST_PRODUCTS = 10_000 * 2**19  # steps times weights
FEWEST_EFFECTIVE_CHAINS = 16
_LEAST_USE = 0.004
_HARMLESS_GAP = 0.25  # nats between the two runs, or between an estimate and a bound above it


class _Summary(NamedTuple):
    log_mean: float
    stderr: float
    effective_chains: float


def _summarise(log_weights: Tensor) -> _Summary:
    n = len(log_weights)
    effective = float(1 / log_weights.softmax(0).square().sum())
    variance = max(n / effective - 1, 0) / (n - 1)  # of the log mean, by the delta method
    return _Summary(float(log_weights.logsumexp(0)) - math.log(n), math.sqrt(variance), effective)


class _Annealed(NamedTuple):
    log_weights: Tensor
    use: Tensor  # the share of each of the base's components that would have suited this run


def _run(
    machine: Machine, base: Mixture, starts: Tensor | None, seed: int, n_steps: int, n_chains: int,
    back: bool, n_found: int = 0,
) -> _Annealed:  # fmt: skip
    """Anneal from the base to the machine, or `back`."""
    counters = random.streams(random.derive(seed, n_steps), 2 * n_chains, device=machine.device)
    counters = counters.chunk(2)[back]
    chains = gibbs.Chains(base.draw(base.log_shares.expand(n_chains, -1), counters), counters)
    logits = base.log_joint(chains.states)
    if not back:
        log_weights = anneal(machine, base, chains, n_steps)
        # The weights are flattened, or a single chain could claim all of the use.
        return _Annealed(log_weights, (log_weights / 2).softmax(0).float() @ logits.softmax(1))
    if starts is not None:
        # The given starts do not know of the last `n_found` components, so draws stand for those.
        is_found = logits.argmax(1, keepdim=True) >= len(base) - n_found
        given = gibbs.init(machine, starts[torch.arange(n_chains) % len(starts)], counters)
        chains.states = torch.where(is_found, chains.states, given.states)
    equilibrate(machine, base, chains, max(200, n_steps // 8))
    log_weights = anneal(machine, base, chains, n_steps, back=True)
    return _Annealed(log_weights, base.log_joint(chains.states).softmax(1).mean(0))


def _reshared(base: Mixture, runs: list[_Annealed]) -> Mixture:
    """The base, with shares that suit a next run better.

    Near the base a chain cannot change its component. A component that the machine has little
    use for then wastes forward chains, and the reverse chains miss its mass.
    """
    used = runs[0].use + runs[1].use + _LEAST_USE / len(base)
    return replace(base, log_shares=used.log().log_softmax(0))


def _estimate(runs: list[_Annealed]) -> Estimate:
    forward, reverse = (_summarise(run.log_weights) for run in runs)
    high, low = forward.log_mean, -reverse.log_mean
    gap, noise = abs(high - low), math.hypot(forward.stderr, reverse.stderr)
    enough = min(forward.effective_chains, reverse.effective_chains) >= FEWEST_EFFECTIVE_CHAINS
    # What the noise does not explain of the gap is a bias of one run, and either may have it.
    stderr = math.hypot(max(forward.stderr, reverse.stderr), max(0, gap - noise) / 2)
    agree = gap <= max(_HARMLESS_GAP, 3 * noise)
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
    return _estimate([_run(machine, base, starts, seed, n_steps, n_chains, x) for x in _BOTH_WAYS])


def _is_settled(estimate: Estimate) -> bool:
    gap = abs(estimate.forward - estimate.reverse)
    return estimate.stderr <= _TARGET_ERROR and gap <= 4 * estimate.stderr + 0.02


def annealed_until_settled(
    machine: Machine, landscape: Landscape, starts: Tensor | None, seed: int
) -> Estimate:
    """Longer runs while the error is large, and then more chains for a run that few carry."""
    base, n_steps = landscape.mixture, _FIRST_STEPS
    most = min(_MOST_STEPS, max(4 * n_steps, _MOST_PRODUCTS // machine.weights.numel()))

    def run(own_seed: int, length: int, back: bool) -> _Annealed:
        return _run(machine, base, starts, own_seed, length, N_CHAINS, back, landscape.n_found)

    for pilot in ("first", "second"):
        own_seed = random.derive(seed, pilot)
        base = _reshared(base, [run(own_seed, n_steps // 4, back) for back in _BOTH_WAYS])
    while True:
        runs = [run(seed, n_steps, back) for back in _BOTH_WAYS]
        base, estimate = _reshared(base, runs), _estimate(runs)
        if _is_settled(estimate) or n_steps >= most:
            break
        # The variance falls as 1 / steps, once it is small.
        n_steps = min(most, n_steps * (4 if estimate.stderr < 2 * _TARGET_ERROR else 16))
    for extra in range(_EXTRA_RUNS):
        summaries = [_summarise(x.log_weights) for x in runs]
        if max(x.stderr for x in summaries) > _HOPELESS_ERROR:
            break
        for back, summary in zip(_BOTH_WAYS, summaries, strict=True):
            if summary.effective_chains < FEWEST_EFFECTIVE_CHAINS:
                more = run(random.derive(seed, extra), n_steps, back)
                pooled = torch.cat([runs[back].log_weights, more.log_weights])
                runs[back] = _Annealed(pooled, more.use)
        base = _reshared(base, runs)
    estimate = _estimate(runs)
    estimate = replace(estimate, reliable=estimate.reliable and landscape.is_complete)
    return at_least(estimate, landscape.lower_bound)


def at_least(log_z: Estimate, bound: float) -> Estimate:
    """No estimate may lie under a known bound. One that did so clearly has missed a mode."""
    if (shortfall := bound - log_z.value) <= 0:
        return log_z
    is_reliable = log_z.reliable and shortfall <= max(_HARMLESS_GAP, 3 * log_z.stderr)
    return replace(log_z, value=bound, stderr=max(log_z.stderr, shortfall), reliable=is_reliable)


def of_split(split: Split, find_starts: Callable[[], Tensor | None], seed: int) -> Estimate:
    """The sum over independent parts. `find_starts` gives states of the whole first layer."""

    def of_part(number: int, part: Part) -> Estimate:
        if (known := exact(part.machine)) is not None:
            return known
        starts, own_seed = find_starts(), random.derive(seed, number) if number else seed
        starts = None if starts is None else starts[:, part.units[split.machine.span(0)]]
        return annealed_until_settled(part.machine, part.landscape, starts, own_seed)

    each = [of_part(number, part) for number, part in enumerate(split.parts)]
    lone = float(split.machine.units.log_normaliser(split.bias.double())[split.lone].sum())
    return Estimate(
        value=lone + sum(x.value for x in each),
        stderr=math.hypot(*(x.stderr for x in each)),
        kind="annealed" if any(x.kind == "annealed" for x in each) else "exact",
        reliable=all(x.reliable for x in each),
        forward=lone + sum(x.forward for x in each),
        reverse=lone + sum(x.reverse for x in each),
    )
