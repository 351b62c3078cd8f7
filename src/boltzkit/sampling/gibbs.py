"""The one Gibbs sampler, with clamps and temperatures.

On the annealing path, the law at inverse temperature beta is q(x, c)^(1 - beta) p(x)^beta: a
mixture q with its component c at beta = 0, and the machine p at beta = 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import random
from ..kernels.layout import GAUSSIAN
from ..models.belief_net import draw_across
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from ..units.categorical import choose

# Gaussian units are redrawn past their mean by this share of the old deviation (Adler 1981).
# The law is kept, and strongly correlated columns mix several times faster.
OVERSHOOT = 0.8
SWEEPS_AT_ONCE = 1024  # a kernel cannot be interrupted


@dataclass(eq=False)
class Chains:
    states: Tensor  # [chain, unit], over all layers
    counters: Tensor  # a random stream for each chain
    free: Tensor | None = None  # False where a unit is clamped


class Step(NamedTuple):
    field: Tensor  # the field from which the last layer was drawn
    log_weights: Tensor  # float64: what annealing added to each chain's log-weight


def init(machine: Machine, rows: Tensor, counters: Tensor, clamp: bool = False) -> Chains:
    """Chains that start at these leading units. The rest, and NaN cells, follow the biases."""
    rows = pad_missing(rows, machine.units.size)
    u = random.uniform(counters, machine.units.size)
    fresh = machine.units.draw(machine.bias.expand(rows.shape[0], -1), machine.precision, u)
    free = rows.isnan()
    return Chains(torch.where(free, fresh, rows), counters, free if clamp else None)


def start_at(machine: Machine, rows: Tensor, counters: Tensor) -> Chains:
    """Chains at whole states of the first layer, for sweeps that begin with the second one."""
    rest = rows.new_zeros(rows.shape[0], machine.units.size - rows.shape[1])
    return Chains(torch.cat([rows, rest], 1), counters)


def with_second_layer(
    machine: Machine, rows: Tensor, counters: Tensor
) -> tuple[Tensor, Tensor | None]:
    """New states of all units from whole ones of the first layer, and the second layer's field."""
    if machine.is_lateral:
        return rows.clone(memory_format=torch.contiguous_format), None
    second, field = draw_across(machine, 0, rows, counters)
    return torch.cat([rows, second], 1), field


def step(
    machine: Machine,
    chains: Chains,
    n_sweeps: int = 1,
    *,
    first_side: int = 1,
    path: tuple[Mixture, Tensor] | None = None,
    overshoot: float = OVERSHOOT,
) -> Step:
    """Advance the chains in place. A sweep redraws layer `first_side`, then the other.

    `path` is a mixture and `n_sweeps + 1` inverse temperatures, a column for each rung of a
    ladder. Sweep t weighs the move from temperature t to t + 1, and then runs at the latter.
    """
    first_side = 0 if machine.is_lateral else first_side
    if not machine.coupling.can_sweep(machine.units.layout):
        return plain_step(machine, chains, n_sweeps, first_side, path, overshoot)
    fields, log_weights = machine.coupling.sweep(
        machine.units.layout, machine.edges, machine.bias, machine.precision,
        chains.states, chains.counters, chains.free, path and path[0].path(path[1]),
        n_sweeps, first_side, overshoot,
    )  # fmt: skip
    return Step(fields[:, machine.columns(machine.opposite(first_side))], log_weights)


def burn_in(machine: Machine, chains: Chains, n_sweeps: int) -> None:
    """Sweeps from a state whose layers do not suit each other, which overshooting would amplify."""
    plain = int(not machine.units.is_discrete)
    if plain:
        step(machine, chains, plain, overshoot=0)
    if n_sweeps > plain:
        step(machine, chains, n_sweeps - plain)


def run(machine: Machine, chains: Chains, n_sweeps: int) -> None:
    """Plain Gibbs sweeps, in parts short enough for Ctrl-C to act."""
    for done in range(0, n_sweeps, SWEEPS_AT_ONCE):
        step(machine, chains, min(SWEEPS_AT_ONCE, n_sweeps - done), overshoot=0)


def log_path_density(logits: Tensor, log_joint: Tensor, beta: Tensor) -> Tensor:
    """The unnormalised law on the path, from the mixture's and the machine's log densities."""
    return ((1 - beta[:, None]) * logits.double()).logsumexp(1) + beta * log_joint


def plain_step(
    machine: Machine,
    chains: Chains,
    n_sweeps: int,
    first_side: int,
    path: tuple[Mixture, Tensor] | None,
    overshoot: float,
) -> Step:
    """The reference for the kernels, which use the same random numbers."""
    states, units = chains.states, machine.units
    log_weights = states.new_zeros(len(states), dtype=torch.float64)
    for sweep in range(n_sweeps):
        u = random.uniform(chains.counters, units.size + 1).to(states.dtype)
        heat = None
        if path is not None:
            base, betas = path[0], path[1].reshape(n_sweeps + 1, -1)[sweep : sweep + 2]
            before, beta = betas.repeat(1, len(states) // betas.shape[1])
            logits, log_joint = base.log_joint(states), machine.log_joint(states)
            log_weights += log_path_density(logits, log_joint, beta)
            log_weights -= log_path_density(logits, log_joint, before)
            cold = beta[:, None].to(states.dtype)
            heat = base.fields[choose((1 - cold) * logits, u[:, -1])], base.precision, cold
        if machine.is_lateral:
            _sweep_lateral(machine, chains, u, heat)
            field = machine.field(0, states)
        else:
            for side in (first_side, 1 - first_side):
                field = _redraw_layer(machine, chains, side, u, heat, overshoot)
    return Step(field, log_weights)


_Heat = tuple[Tensor, Tensor, Tensor] | None  # each chain's base field, the base precision, beta


def _tempered(
    machine: Machine, field: Tensor, columns: slice, heat: _Heat
) -> tuple[Tensor, Tensor]:
    precision = machine.precision[columns]
    if heat is None:
        return field, precision
    base, base_precision, beta = heat
    return base[:, columns].lerp(field, beta), base_precision[columns].lerp(precision, beta)


def _write(chains: Chains, units: slice, new: Tensor) -> None:
    if chains.free is not None:
        new = torch.where(chains.free[:, units], new, chains.states[:, units])
    chains.states[:, units] = new


def _redraw_layer(
    machine: Machine, chains: Chains, side: int, u: Tensor, heat: _Heat, overshoot: float
) -> Tensor:
    layer, span = machine.layers[side], machine.span(side)
    cold_field = machine.field(1 - side, chains.states[:, machine.span(1 - side)])
    field, precision = _tempered(machine, cold_field, machine.columns(side), heat)
    new, old = layer.draw(field, precision, u[:, :-1][:, span]), chains.states[:, span]
    for block, units, columns in layer.spans():
        if block.kind == GAUSSIAN:
            mean = block.mean(field[:, columns], precision[..., columns])
            noise = (new[:, units] - mean) * (1 - overshoot**2) ** 0.5
            new[:, units] = mean + overshoot * (mean - old[:, units]) + noise
    _write(chains, span, new)
    return cold_field


def _sweep_lateral(machine: Machine, chains: Chains, u: Tensor, heat: _Heat) -> None:
    layer = machine.units
    for block, units, _ in layer.spans():
        single = type(block)(1, block.n_states)
        for unit in range(units.start, units.stop):
            columns = slice(*layer.layout.starts[unit : unit + 2])
            field = layer.features(chains.states) @ machine.weights[:, columns]
            field, precision = _tempered(machine, field + machine.bias[columns], columns, heat)
            _write(chains, slice(unit, unit + 1), single.draw(field, precision, u[:, unit, None]))
