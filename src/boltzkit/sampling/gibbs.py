"""The one Gibbs sampler, with clamps and temperatures.

On the annealing path, the law at inverse temperature beta is q(x, c)^(1 - beta) p(x)^beta: a
mixture q with its component c at beta = 0, and the machine p at beta = 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..backends.choice import Backend, for_sweeps
from ..couplings import Sparse
from ..models.belief_net import draw_across
from ..models.machine import Machine, pad_missing
from ..models.mixture import Mixture
from ..units import Units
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

    def uniform(self, width: int) -> Tensor:
        """A row of new numbers in (0, 1) for each chain."""
        return random.uniform(self.counters, width)


class Step(NamedTuple):
    field: Tensor  # the field from which the last layer was drawn
    log_weights: Tensor  # float64: what annealing added to each chain's log-weight


def init(machine: Machine, rows: Tensor, counters: Tensor, clamp: bool = False) -> Chains:
    """Chains that start at these leading units. The rest, and NaN cells, follow the biases."""
    rows = pad_missing(rows, machine.units.size)
    u = random.uniform(counters, machine.units.size)
    fresh = machine.units.draw(machine.bias.expand(rows.shape[0], -1), u)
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
    wants_field: bool = True,
) -> Step:
    """Advance the chains in place. A sweep redraws layer `first_side`, then the other.

    `path` is a mixture and `n_sweeps + 1` inverse temperatures, a column for each rung of a
    ladder. Sweep t weighs the move from temperature t to t + 1, and then runs at the latter.
    """
    first_side = 0 if machine.is_lateral else first_side
    layout, prepared = machine.units.layout, machine.coupling.prepared
    backend = for_sweeps(machine.weights, layout).backend
    if isinstance(machine.coupling, Sparse) and backend is Backend.CPU and layout is not None:
        state = machine.bias, chains.states, chains.counters, chains.free
        heat = path and path[0].path(path[1])
        return Step(*machine.coupling.sweep_on_cpu(layout, *state, heat, n_sweeps, wants_field))
    if backend is Backend.PLAIN or prepared is None or layout is None:
        return plain_step(machine, chains, n_sweeps, first_side, path, overshoot)
    job = (
        layout, machine.edges, machine.bias, chains.states, chains.counters, chains.free,
        path and path[0].path(path[1]), n_sweeps, first_side,
    )  # fmt: skip
    if backend is Backend.CUDA:
        fields, log_weights = prepared.sweep_on_gpu(*job)
    else:
        precisions = machine.units.kernel_precisions()
        fields, log_weights = prepared.sweep_on_cpu(*job, precisions, overshoot)
    return Step(fields[:, machine.columns(machine.opposite(first_side))], log_weights)


def burn_in(machine: Machine, chains: Chains, n_sweeps: int) -> None:
    """Sweeps from a state whose layers do not suit each other, which overshooting would amplify."""
    plain = int(machine.units.quadratic is not None)
    if plain:
        step(machine, chains, plain, overshoot=0)
    if n_sweeps > plain:
        step(machine, chains, n_sweeps - plain, wants_field=False)


def run(machine: Machine, chains: Chains, n_sweeps: int) -> None:
    """Plain Gibbs sweeps, in parts short enough for Ctrl-C to act."""
    for done in range(0, n_sweeps, SWEEPS_AT_ONCE):
        step(machine, chains, min(SWEEPS_AT_ONCE, n_sweeps - done), overshoot=0, wants_field=False)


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
            heat = _Heat(base, choose((1 - cold) * logits, u[:, -1]), cold)
        if isinstance(machine.coupling, Sparse):
            _redraw_colours(machine, machine.coupling, chains, u, heat)
            continue
        for side in (0,) if machine.is_lateral else (first_side, 1 - first_side):
            field = _redraw_layer(machine, chains, side, u[:, :-1], heat, overshoot)
    return Step(machine.field(0, states) if machine.is_lateral else field, log_weights)


class _Heat(NamedTuple):
    """Where each chain stands on the annealing path."""

    mixture: Mixture
    components: Tensor
    betas: Tensor

    def blend(self, cold: Units, number: int, units: slice, field: Tensor) -> tuple[Units, Tensor]:
        """Some units of the machine's block with this number, and their field, as now heated."""
        block, _, columns = self.mixture.units.spans[number]
        hot, each = block.select(units).parameters, block.width // block.size
        blended = {name: hot[name].lerp(x, self.betas) for name, x in cold.parameters.items()}
        hot_fields = self.mixture.fields[:, columns][:, units.start * each : units.stop * each]
        return cold.with_parameters(blended), hot_fields[self.components].lerp(field, self.betas)


def _redraw_colours(
    machine: Machine, coupling: Sparse, chains: Chains, u: Tensor, heat: _Heat | None
) -> None:
    """Redraw the bits and spins of a sparse graph, all those of one colour at a time."""
    by_unit = chains.states.T.contiguous()
    lows = machine.units.nth_state(torch.zeros_like(machine.bias))[:, None]
    for colour in coupling.graph.neighbours(machine.device, by_colour=True):
        units = colour.units
        field = colour.sums(coupling.weights, by_unit).add_(machine.bias[units, None])
        if heat is not None:
            field = heat.mixture.fields[:, units][heat.components].T.lerp(field, heat.betas.T)
        new = torch.where(torch.sigmoid((1 - lows[units]) * field) > u.T[units], 1, lows[units])
        if chains.free is not None:
            new = torch.where(chains.free.T[units], new, by_unit[units])
        by_unit.index_copy_(0, units, new)
    chains.states.copy_(by_unit.T)


def _redraw_layer(
    machine: Machine, chains: Chains, side: int, u: Tensor, heat: _Heat | None, overshoot: float
) -> Tensor:
    """Redraw each run of units that are not coupled to each other. Returns the last one's field."""
    layer, source = machine.layers[side], machine.opposite(side)
    first_block = len(machine.layers[0].blocks) * side
    states, u = chains.states[:, machine.span(side)], u[:, machine.span(side)]
    for run in machine.coupling.independent_runs(layer):
        columns = slice(layer.starts[run.start], layer.starts[run.stop])
        features = machine.layers[source].features(chains.states[:, machine.span(source)])
        field = machine.coupling.field_on(columns, features, source) + machine.biases[side][columns]
        for number, (block, units, _) in enumerate(layer.spans, first_block):
            own = slice(max(run.start, units.start), min(run.stop, units.stop))
            if own.start >= own.stop:
                continue
            begin, end = layer.starts[[own.start, own.stop]] - columns.start
            within = slice(own.start - units.start, own.stop - units.start)
            part, own_field = block.select(within), field[:, begin:end]
            if heat is not None:
                part, own_field = heat.blend(part, number, within, own_field)
            new = part.redraw(own_field, u[:, own], states[:, own], overshoot)
            if chains.free is not None:
                new = torch.where(chains.free[:, machine.span(side)][:, own], new, states[:, own])
            states[:, own] = new
    return field
