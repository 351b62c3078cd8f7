"""Metropolis jumps between modes that Gibbs sweeps cannot cross."""

import math

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from . import gibbs
from .gibbs import Chains

SWEEPS_A_JUMP = 20


def jump(machine: Machine, base: Mixture, chains: Chains) -> Tensor:
    """Propose a first layer from the mixture, whatever the present one. Returns who moved."""
    proposal, span = base.marginal(machine.layers[0].size), machine.span(0)
    old = chains.states[:, span]
    if chains.free is None:
        new = proposal.draw(proposal.log_shares.expand(len(old), -1), chains.counters)
    else:
        free = chains.free[:, span]
        logits = proposal.log_joint_of_known(old.masked_fill(free, torch.nan))
        new = torch.where(free, proposal.draw(logits, chains.counters), old)

    both = torch.cat([old, new])
    field = machine.field(0, both)
    excess = machine.log_marginal(both, field=field) - proposal.log_density(both)
    stay, move = excess.chunk(2)
    u = random.uniform(chains.counters, machine.units.size - old.shape[1] + 1)
    moved = u[:, :1].log() < (move - stay)[:, None]
    if not machine.is_lateral:  # That layer was summed out, so it must follow the first.
        new = torch.cat([new, machine.draw(1, field[len(old) :], u[:, 1:])], 1)
    chains.states.copy_(torch.where(moved, new, chains.states))
    return moved[:, 0]


def near_rows(machine: Machine, base: Mixture, states: Tensor) -> Mixture:
    """The mixture, with half its mass moved to the machine's reconstructions of these rows.

    A cluster of a few rows has no component of its own. No chain would enter it, and with
    nothing to push back, learning would raise its probability without end.
    """
    base, fields = base.marginal(machine.layers[0].size), machine.reconstruction_field(states)
    if base.units.parameters:  # These give the same means under the mixture's own parameters.
        fields = base.units.field_for(machine.mean(0, fields))
    log_shares = torch.cat([base.log_shares, torch.full_like(fields[:, 0], -math.log(len(fields)))])
    return Mixture(base.units, log_shares - math.log(2), torch.cat([base.fields, fields]))


def equilibrate(machine: Machine, base: Mixture, chains: Chains, n_sweeps: int) -> None:
    """Sweeps, with a jump after every few. A long run has no more than 20 jumps."""
    stride = max(SWEEPS_A_JUMP, n_sweeps // 20)
    for done in range(0, n_sweeps, stride):
        jump(machine, base, chains)
        gibbs.burn_in(machine, chains, min(stride, n_sweeps - done))


def start_in_mixture(base: Mixture, rows: Tensor, counters: Tensor) -> Chains:
    """Chains clamped to these rows of all units, whose NaN cells are drawn from the mixture."""
    free = rows.isnan()
    drawn = base.draw(base.log_joint_of_known(rows), counters)
    return Chains(torch.where(free, drawn, rows), counters, free)
