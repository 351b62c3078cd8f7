"""Passes through the directed layers of a belief network."""

from torch import Tensor

from ..models.belief_net import BeliefNet, draw_across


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
