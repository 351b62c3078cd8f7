"""Keep every hidden unit in use.

A penalty favours a few strong units, and pulls the others' weights to zero, where they have no
gradient. Training under a floor on each unit's deviation shares the work out instead. The floor is
kept by projection: every few updates, the weights of the units under it are scaled up.
"""

import torch
from torch import Tensor

from ..models import shapes
from ..models.machine import Machine
from ..sampling import mean_field

N_ROWS = 512
_FLOOR = 0.06  # on the deviation of a unit's mean over the rows
_WAKING_UPDATES, _UPDATES_A_PROJECTION = 300, 20  # Most units wake by themselves in the former.
_MOST_GROWTH, _MOST_FIELD_DEVIATION = 1e3, 1.0
_MOST_WEIGHT, _MOST_UPPER_WEIGHT = 1.0, 4.0  # Hidden means vary less than data, so need more.
_MOST_FIELD, _MOST_SHIFT = 2.5, 0.25  # A unit whose mean field is larger hardly answers its input.
_LEAST_RANGE = 0.5  # A unit that answers a few rows strongly is in use, whatever its deviation.
_N_ITERATIONS = 8


def _echo(weights: Tensor, fields: Tensor, scale: int) -> Tensor:
    """Return sum_j W_ij^2 Var(h_j | v), by which hidden units lower each input's precision."""
    on = torch.sigmoid(scale * fields)
    return weights.square() @ (scale**2 * on * (1 - on)).mean(0)


class Revival:
    """For the binary or spin hidden layers of an RBM or a DBM.

    `rows` are typical visible rows, and `offsets` the learner's running means of all units.
    """

    def __init__(self, machine: Machine, rows: Tensor, offsets: Tensor, n_updates: int) -> None:
        # Projections need most of a run to take effect, and a very short run cannot absorb them.
        is_long = n_updates >= _WAKING_UPDATES
        self._first = min(n_updates // 4, _WAKING_UPDATES) if is_long else _WAKING_UPDATES
        self.machine, self.rows, self.offsets, visible = machine, rows, offsets, machine.visible
        known, is_gap = visible.known_features(rows), visible.per_column(rows.isnan())
        self.features = known + is_gap * known.sum(0) / (~is_gap).sum(0).clamp(min=1)
        # An RBM's binary units come before its Gaussian ones.
        sizes = (
            shapes.deep_sizes(machine) if machine.n_latent else [machine.layers[1].blocks[0].size]
        )
        self.places = shapes.deep_columns([visible.width, *sizes])

    def __call__(self, done: int) -> None:
        if done < self._first or done % _UPDATES_A_PROJECTION:
            return
        machine, first = self.machine, self.features
        fields = [first, first]
        if machine.n_latent:
            found = mean_field.infer(machine, self.rows, self.offsets, _N_ITERATIONS)
            first = torch.cat([first, found.means[0][:, -machine.n_latent :]], 1)
        fields[1] = machine.field_of_features(0, first)
        means = [first, machine.mean(1, fields[1])]
        if machine.n_latent:
            fields[0] = machine.field_of_features(1, means[1])
        for i, place in enumerate(self.places[1:]):
            below, side = means[i % 2][:, self.places[i]], 1 - i % 2
            self._project(i, below, means[side][:, place], fields[side][:, place])

    def _project(self, i: int, below: Tensor, means: Tensor, fields: Tensor) -> None:
        """Scale the weights from layer i to the idle units above it, about both layers' means."""
        machine, places = self.machine, self.places
        scale = 2 if machine.layers[1].is_spins else 1  # Spins are measured as bits.
        deviations, (low, high) = means.std(0, correction=0) / scale, means.aminmax(dim=0)
        is_idle = (deviations < _FLOOR) & (high - low < _LEAST_RANGE * scale)
        if not is_idle.any() or (below == below[0]).all():  # Equal rows can make no unit vary.
            return
        weights = shapes.deep_block(machine.weights, places, i)
        room = _MOST_FIELD_DEVIATION / scale / (below @ weights).std(0, correction=0)
        # Weights that cancel on the rows would grow without end, and dig modes far from them.
        most = _MOST_UPPER_WEIGHT if i else _MOST_WEIGHT
        room = room.minimum(most / scale / weights.abs().amax(0))
        growth = torch.minimum(_FLOOR / deviations, room).clamp(1, _MOST_GROWTH)
        step = weights * (growth - 1) * is_idle
        usual = fields.mean(0)
        shift = (usual.clamp(-_MOST_FIELD / scale, _MOST_FIELD / scale) - usual) * is_idle
        shift = shift.clamp(-_MOST_SHIFT, _MOST_SHIFT)
        machine.biases[1 - i % 2][places[i + 1]] += shift - below.mean(0) @ step
        machine.biases[i % 2][places[i]] -= step @ means.mean(0)
        if i == 0 and (real := machine.visible.quadratic) is not None:
            # Real units would spread without end under that echo, unless their precision meets it.
            after = _echo(weights + step, fields + shift + (below - below.mean(0)) @ step, scale)
            rise = (after - _echo(weights, fields, scale))[real.columns].clamp(min=0)
            real.block.parameters["precision"].add_(rise)
            machine.bias[real.columns] += rise * below.mean(0)[real.columns]
        weights += step
