"""The effect of changing one visible unit at a time, in machines with no latent units."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..models.machine import Machine

_CELLS_AT_ONCE = 2**19  # small enough to stay in cache


def single_changes(machine: Machine, rows: Tensor) -> Iterator[Tensor]:
    """For each discrete block, the change of log p if a unit takes a state: [row, unit, state]."""
    field = machine.field(0, rows)
    direct = field if machine.is_lateral else machine.bias[None]
    for block, units, columns in machine.layers[0].spans():
        states = rows[:, units]
        by_unit = (block.size, block.width // block.size)
        if by_unit[1] == 1:  # Two-valued units: the only change is a flip.
            low = float(block.nth_state(torch.zeros(())))
            flip = 1 + low - 2 * states
            change = flip * direct[:, columns]
            change += _through_second_layer(machine, field, machine.weights[columns], flip)
            yield torch.stack([change * (states != low), change * (states == low)], 2)
            continue
        held = states.long()[..., None]
        own = direct[:, columns].unflatten(1, by_unit).expand(len(rows), -1, -1)
        change = own - own.gather(2, held)
        if not machine.is_lateral:
            weights = machine.weights[columns].unflatten(0, by_unit)
            for unit in range(block.size):
                without = field - weights[unit, held[:, unit, 0]]
                ones = field.new_ones(len(rows), block.n_states)
                summed = _through_second_layer(machine, without, weights[unit], ones)
                change[:, unit] += summed - summed.gather(1, held[:, unit])
        yield change


def _through_second_layer(
    machine: Machine, field: Tensor, weights: Tensor, amounts: Tensor
) -> Tensor:
    """The change of the second layer's log-normaliser as each weight row is added to the field."""
    if machine.is_lateral:
        return torch.zeros_like(amounts)
    size = max(1, _CELLS_AT_ONCE // weights.numel())
    results = []
    for part, amount in zip(field.split(size), amounts.split(size), strict=True):
        moved = machine.log_normaliser(1, torch.addcmul(part[:, None], amount[..., None], weights))
        results.append(moved.sum(2) - machine.log_normaliser(1, part).sum(1, keepdim=True))
    return torch.cat(results)


def pseudo_log_likelihood(machine: Machine, rows: Tensor) -> Tensor:
    """sum_i log p(x_i | the other visible units), with every unit counted (Besag 1975)."""
    return -torch.stack([x.logsumexp(2).sum(1) for x in single_changes(machine, rows)]).sum(0)
