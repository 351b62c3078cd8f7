"""Search a machine for its modes, including those that lie far from any data.

A narrow mode can hold most of the mass and still never be met by a chain. It is where many weights
pull together, so the search starts at the corners that the weights point to, lets each start fall
into its basin by Gibbs sweeps, and ends with mean-field ascent.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..models.mixture import Mixture
from . import gibbs

_N_COLUMNS, _N_DIRECTIONS, _N_RANDOM, _N_TYPICAL = 48, 12, 48, 24  # starts of each kind
_SATURATING, _MILD = 30.0, 1.5  # fields along a direction, and for units of unknown tails
_N_POWER_STEPS, _N_SWEEPS, _N_ASCENT_STEPS = 6, 8, 16
_COLD = 0.25
_SAME_MODE = 0.5  # nats of divergence between two solutions


class Modes(NamedTuple):
    """Distinct mean-field solutions, best first."""

    fields: Tensor  # [mode, column] over all units
    bounds: Tensor  # on log Z, from below


def mean_field_bound(machine: Machine, fields: Tensor) -> Tensor:
    """E_q[-energy] + entropy of q, for independent units with these fields. It is at most log Z."""
    means = machine.units.mean(fields)
    first, last = (means[:, machine.columns(side)] for side in (0, machine.opposite(0)))
    coupled = machine.field_of_features(0, first.contiguous()) - machine.biases[-1]
    energy = (coupled * last).sum(1, dtype=torch.float64) / (2 if machine.is_lateral else 1)
    energy += ((machine.bias - fields) * means).sum(1, dtype=torch.float64)
    return energy + machine.units.total_log_normaliser(fields)


def _times_weights(machine: Machine, rows: Tensor, side: int) -> Tensor:
    """The field that features of one layer give the other, without its biases."""
    zeros = torch.zeros_like(machine.biases[machine.opposite(side)])
    return machine.coupling.product(rows.contiguous(), zeros, 0 if machine.is_lateral else side)


def _leading_directions(machine: Machine, counters: Tensor) -> Tensor:
    """The weights' leading left singular vectors, as rows, by subspace iteration."""
    rank = min(_N_DIRECTIONS, *(layer.width for layer in machine.layers))
    basis = random.normal(counters[:rank], machine.layers[0].width)
    for _ in range(_N_POWER_STEPS):
        basis = torch.linalg.qr(_times_weights(machine, _times_weights(machine, basis, 0), 1).T).Q.T
    return torch.linalg.svd(_times_weights(machine, basis, 0), full_matrices=False).U.T @ basis


def _corners(machine: Machine, base: Mixture, counters: Tensor) -> Tensor:
    """States of the first layer. None depends on how a unit's states are labelled."""
    first = machine.layers[0]
    is_discrete = first.per_column(first.constant("n_states", machine.device) > 0)
    neutral = torch.where(is_discrete, 0, first.field_for(base.mean[: first.width]))
    gains = torch.where(is_discrete, _SATURATING, _MILD).to(neutral)
    if first.quadratic is not None:
        gains[first.quadratic.columns] = _SATURATING * first.quadratic.block.parameters["precision"]

    def field_along(directions: Tensor) -> Tensor:
        scales = directions.square().mean(1, keepdim=True).sqrt().clamp(min=1e-20)
        return neutral + directions / scales * gains

    # Climbing the coupling term alone leads into basins that the biases wall off.
    climbed, centre = random.normal(counters[:_N_RANDOM], first.width), first.mean(neutral)
    for _ in range(_N_POWER_STEPS):
        pull = _times_weights(machine, first.mean(field_along(climbed)) - centre, 0)
        if not machine.is_lateral:
            pull = _times_weights(machine, pull.sign(), 1)
        climbed = field_along(pull) + field_along(climbed) / 2 - 1.5 * neutral
    strongest = machine.coupling.strongest_columns(_N_COLUMNS)
    signed = torch.cat([strongest, _leading_directions(machine, counters)])
    fields = field_along(torch.cat([signed, -signed, climbed]))
    return first.draw(fields, random.uniform(counters[: len(fields)], first.size))


def _ascend(machine: Machine, means: Tensor) -> Tensor:
    """The fields of all units, after mean-field steps from these means of the first layer."""
    for _ in range(_N_ASCENT_STEPS):
        field = machine.field_of_features(0, means)
        if machine.is_lateral:  # Units that all move at once would swing to and fro.
            means = means.lerp(machine.mean(0, field), 0.5)
        else:
            own = machine.field_of_features(1, machine.mean(1, field))
            means = machine.mean(0, own)
    return field if machine.is_lateral else torch.cat([own, field], 1)


def _distinct(machine: Machine, fields: Tensor) -> Tensor:
    """The first of each group of like solutions, by their symmetric Kullback-Leibler divergence."""
    means = machine.units.mean(fields).double()
    cross = (means - means[0]) @ (fields - fields[0]).double().T
    own = cross.diagonal()
    is_like = (own[:, None] + own - cross - cross.T < 2 * _SAME_MODE).cpu().numpy()
    kept: list[int] = []
    for i in range(len(fields)):
        if not is_like[i, kept].any():
            kept.append(i)
    return torch.from_numpy(np.array(kept)).to(fields.device)


def search(machine: Machine, base: Mixture, seed: int) -> Modes:
    """`base` is a rough map of the machine, which gives typical states to start from too."""
    n_starts = 2 * (_N_COLUMNS + _N_DIRECTIONS) + _N_RANDOM + _N_TYPICAL
    counters = random.streams(random.derive(seed, "modes"), n_starts, device=machine.device)
    typical = base.draw(base.log_shares.expand(_N_TYPICAL, -1), counters[-_N_TYPICAL:])
    starts = torch.cat([_corners(machine, base, counters), typical[:, machine.span(0)]])
    chains = gibbs.start_at(machine, starts, counters[: len(starts)])
    # A cold start keeps a chain in a narrow basin, and lets a typical one fall into a deep one.
    cold = machine.at_temperature(_COLD)
    if cold.coupling.prepared is not None:  # It may round its weights as the machine does.
        cold.coupling.prepared.tolerance /= _COLD
    gibbs.run(cold, chains, _N_SWEEPS // 2)
    gibbs.run(machine, chains, _N_SWEEPS // 2)
    fields = _ascend(machine, machine.layers[0].features(chains.states[:, machine.span(0)]).clone())
    bounds = mean_field_bound(machine, fields).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
    order = bounds.argsort(descending=True, stable=True)
    order = order[_distinct(machine, fields[order])]
    return Modes(fields[order], bounds[order])
