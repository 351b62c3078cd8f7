"""Passes through the directed layers of a belief network."""

import torch
from torch import Tensor

from ..backends import random
from ..models.belief_net import BeliefNet, draw_across
from ..models.machine import Machine
from ..models.mixture import Mixture
from . import gibbs, jumps
from .gibbs import Chains


def upward(net: BeliefNet, visible: Tensor, counters: Tensor) -> list[Tensor]:
    """The states of every layer, from the visible one up, drawn from the recognition weights."""
    states = [visible]
    for machine in net.up:
        states.append(draw_across(machine, 0, states[-1], counters)[0])
    return states


def downward(net: BeliefNet, top: Tensor, counters: Tensor) -> list[Tensor]:
    """The same, drawn from the generative weights, given the top RBM's first layer."""
    states = [top]
    for machine in reversed(net.down):
        states.insert(0, draw_across(machine, 1, states[0], counters)[0])
    return states


def conditioned(
    net: BeliefNet, top: Machine, base: Mixture, chains: Chains, given: Tensor, n_steps: int
) -> Tensor:
    """Visible states that agree with the row `given`, by Metropolis steps of the top RBM's chains.

    A sweep or a jump of the top RBM, with a fresh downward pass, is reversible under the prior.
    So it is accepted by the ratio of the given cells' probabilities.
    """
    size, first = net.down[-1].layers[1].size, net.down[0]

    def descend() -> tuple[Tensor, Tensor]:
        above = downward(BeliefNet([], net.down[1:]), chains.states[:, :size], chains.counters)[0]
        field = first.field(1, above)
        return field, first.log_probability(0, given.expand(len(field), -1), field)

    field, log_p = descend()
    for step in range(n_steps):
        before = chains.states.clone()
        if step % jumps.SWEEPS_A_JUMP == 0:
            jumps.jump(top, base, chains)
        else:
            gibbs.step(top, chains, overshoot=0)
        new_field, new_log_p = descend()
        moved = random.uniform(chains.counters, 1).log() < (new_log_p - log_p)[:, None]
        chains.states.copy_(torch.where(moved, chains.states, before))
        field = torch.where(moved, new_field, field)
        log_p = torch.where(moved[:, 0], new_log_p, log_p)
    drawn = first.draw(0, field, random.uniform(chains.counters, given.shape[1]))
    return torch.where(given.isnan(), drawn, given)
