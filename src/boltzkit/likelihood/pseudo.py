"""The effect of changing one visible unit at a time, in machines with no latent units."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..models.machine import Machine
from ..units import Categorical, Spin

_CELLS_AT_ONCE = 2**18  # small enough to stay in cache


def block_changes(machine: Machine, rows: Tensor, field: Tensor, number: int) -> Tensor:
    """The change of log p if a unit of one discrete block takes a state: [row, unit, state]."""
    block, units, columns = machine.layers[0].spans[number]
    states, weights = rows[:, units], machine.weights[columns]
    direct = field[:, columns] if machine.is_lateral else machine.bias[None, columns]
    if not isinstance(block, Categorical):  # The only change is a flip.
        low = -1 if isinstance(block, Spin) else 0
        flip = 1 + low - 2 * states
        change = flip * direct + _through_second_layer(machine, field, weights, flip)
        return torch.stack([change * (states != low), change * (states == low)], 2)
    log_p = block.by_unit(direct).double().expand(len(rows), -1, -1).clone()
    if not machine.is_lateral:
        ones = field.new_ones(len(rows), block.n_states)
        for unit, options in enumerate(weights.split(block.n_states)):
            without = field - options[states[:, unit].long()]
            log_p[:, unit] += _through_second_layer(machine, without, options, ones)
    return log_p - log_p.gather(2, states.long()[..., None])


def single_changes(machine: Machine, rows: Tensor) -> Iterator[Tensor]:
    field = machine.field(0, rows)
    return (block_changes(machine, rows, field, i) for i in range(len(machine.layers[0].blocks)))


def _through_second_layer(
    machine: Machine, field: Tensor, weights: Tensor, amounts: Tensor
) -> Tensor:
    """The change of the second layer's log-normaliser as each weight row is added to the field."""
    if machine.is_lateral:
        return torch.zeros_like(amounts)
    size = max(1, _CELLS_AT_ONCE // weights.numel())
    results = []
    for part, amount in zip(field.split(size), amounts.split(size), strict=True):
        moved = torch.addcmul(part[:, None], amount[..., None], weights).flatten(0, 1)
        after = machine.layers[1].total_log_normaliser(moved).view(len(part), -1)
        results.append(after - machine.layers[1].total_log_normaliser(part)[:, None])
    return torch.cat(results)


def pseudo_log_likelihood(machine: Machine, rows: Tensor) -> Tensor:
    """sum_i log p(x_i | the other visible units), with every unit counted (Besag 1975)."""
    if machine.is_lateral:  # A unit's field is all that the others tell it.
        return machine.log_probability(0, rows, machine.field(0, rows))
    return -torch.stack([x.logsumexp(2).sum(1) for x in single_changes(machine, rows)]).sum(0)
