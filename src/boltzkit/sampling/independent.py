"""Independent samples, with the right weight on each mode.

Small machines are sampled exactly. In the others each sample has a chain of its own, which
starts in the mixture, anneals to the machine, and ends with sweeps and jumps.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from .annealing import anneal
from .enumeration import enumerate_machine
from .gibbs import Chains
from .jumps import equilibrate

_MOST_EXACT_STATES = 2**16
_PILOT_CHAINS = 512


def _start(base: Mixture, logits: Tensor, clamps: Tensor, counters: Tensor) -> Chains:
    drawn, free = base.draw(logits.expand(len(counters), -1), counters), clamps.isnan()
    if free.all():
        return Chains(drawn, counters)
    return Chains(torch.where(free, drawn, clamps), counters, free.expand_as(drawn).contiguous())


def _mode_corrections(machine: Machine, base: Mixture, clamps: Tensor, n_steps: int) -> Tensor:
    """The log of the machine's mass near each component over the mixture's, up to a constant.

    A chain keeps to the mode where it starts, so the starting shares must be the machine's.
    Annealing weights measure them. The figures are shrunk by their noise (empirical Bayes):
    raw weights of a large machine would put every sample in one component.
    """
    each = max(16, _PILOT_CHAINS // len(base))
    one_hot = torch.eye(len(base)).to(machine.bias).repeat_interleave(each, 0).log()
    counters = random.streams(random.derive(0, "pilot"), len(one_hot), device=machine.device)
    chains = _start(base, one_hot, clamps, counters)
    log_weights = anneal(machine, base, chains, n_steps).view(len(base), each)
    measured = log_weights.logsumexp(1)
    spread = log_weights.var(1).median()
    # The log of a mean of log-normal weights is never noisier than the log of one of them.
    noise = torch.minimum(spread.expm1() / each, spread)
    trust = (1 - 2 * noise / measured.var().clamp(min=1e-12)).clamp(min=0)
    return (trust * (measured - measured.mean())).float()


def sampler(
    machine: Machine, find_base: Callable[[], Mixture], given: Tensor, n_sweeps: int
) -> Callable[[Tensor], Tensor]:
    """A function from random streams to states of the first layer, with these units given."""
    small = enumerate_machine(machine, given, _MOST_EXACT_STATES)
    if small is not None:
        return partial(small.draw, small.cumulative())

    base, clamps = find_base(), pad_missing(given, machine.units.size)
    logits = base.log_joint_of_known(clamps)
    if len(base) > 1:
        logits = logits + _mode_corrections(machine, base, clamps, n_sweeps - n_sweeps // 2)
    return partial(_draw, machine, base, logits, clamps, n_sweeps)


def _draw(
    machine: Machine, base: Mixture, logits: Tensor, clamps: Tensor, n_sweeps: int, counters: Tensor
) -> Tensor:
    chains = _start(base, logits, clamps, counters)
    anneal(machine, base, chains, n_sweeps - n_sweeps // 2)
    equilibrate(machine, base, chains, n_sweeps // 2)
    return chains.states[:, machine.span(0)]
