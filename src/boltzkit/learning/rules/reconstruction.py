"""Learning from reconstruction error (Golovko, Kroshchanka and Treadwell 2016)."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ...backends.products import product
from ...models import activation
from ...models.machine import Machine
from ..loop import Measures
from ..settings import Settings
from .errors import Errors, compare
from .protocol import Direction, Rule


class _Step(NamedTuple):
    side: int
    source: Tensor
    field: Tensor
    output: Tensor
    target: Tensor


class Reconstruction(Rule):
    """Descend the distance of each value in the unrolled machine from the one before it.

    Each step's input and target count as constants, so the cross-entropy gives
    x(0)y(0)' - x(k)y(k)': the form of CD-k, with means in place of draws.
    """

    def __init__(self, machine: Machine, settings: Settings) -> None:
        super().__init__(machine)
        self.settings = settings

    def _activate(self, side: int, field: Tensor, keeps_field: bool) -> Tensor:
        name = self.settings.activations[side]
        # The gradient needs the field only where the output does not give the slope.
        has_slope = activation.slope(self.machine.layers[side], name) is not None
        return activation.activate(self.machine, side, name, field, has_slope and not keeps_field)

    def _errors(self, step: _Step) -> Errors:
        """Return minus the loss's derivative by the field."""
        machine, (side, _, field, output, target) = self.machine, step
        if self.settings.rule == "cross_entropy":  # The slope of a layer's own mean cancels.
            return compare(target, output)
        layer, name = machine.layers[side], self.settings.activations[side]
        if (slope := activation.slope(layer, name)) is not None:
            return compare(target, output, slope)
        values, _, means = compare(target, output)
        if name is None:
            values = layer.pull_back(field, output, values)
        else:
            values = activation.pull_back(name, field, output, values)
        return Errors(values, values.sum(0), means)

    def _loss(self, step: _Step) -> Tensor:
        machine, (side, _, field, output, target) = self.machine, step
        if self.settings.rule == "cross_entropy":
            layer = machine.layers[side]
            return layer.total_log_normaliser(field) - layer.log_weight_of_features(target, field)
        return (output - target).square().sum(1) / 2

    def _unroll(self, data: Tensor, keeps_fields: bool = False) -> list[_Step]:
        """The first two steps have the data and its hidden activities as their targets."""
        machine, steps = self.machine, []
        hidden = self._activate(1, machine.field(0, data), keeps_field=False)
        values = [machine.layers[0].features(data), hidden]
        for side in (0, 1) * self.settings.n_sweeps:
            source, target = values[1 - side], values[side]
            field = machine.field_of_features(1 - side, source)
            values[side] = self._activate(side, field, keeps_fields)
            steps.append(_Step(side, source, field, values[side], target))
        return steps

    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        steps, weights, found = self._unroll(data), None, []
        for step in steps:
            found.append(errors := self._errors(step))
            if step.side:
                weights = product(step.source.T, errors.values, weights)
            else:
                weights = product(errors.values.T, step.source, weights)
        assert weights is not None
        bias = torch.cat([reduce(torch.add, (x.sums for x in found[side::2])) for side in (0, 1)])
        means = torch.cat([x.target_means for x in found[:2]])
        return Direction(weights, bias, means, lambda side: steps[side].target)

    def measure(self, data: Tensor) -> Measures:
        losses = [0.0, 0.0]
        for step in self._unroll(data, keeps_fields=True):
            losses[step.side] += float(self._loss(step).mean())
        return {"visible_loss": losses[0], "hidden_loss": losses[1], "total_loss": sum(losses)}
