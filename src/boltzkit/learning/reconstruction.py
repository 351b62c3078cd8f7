"""Learning from reconstruction error (Golovko, Kroshchanka and Treadwell 2016)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels.products import product
from ..models import activation
from ..models.machine import Machine
from .loop import Measures
from .rule import Direction, Rule
from .settings import Settings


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

    def _activate(self, side: int, field: Tensor) -> Tensor:
        return activation.activate(self.machine, side, self.settings.activations[side], field)

    def _error(self, step: _Step) -> Tensor:
        """Minus the loss's derivative by the field."""
        side, _, field, output, target = step
        machine, name, error = self.machine, self.settings.activations[side], target - output
        if self.settings.rule == "cross_entropy":  # The slope of a layer's own mean cancels.
            return error
        if name is None:
            return machine.layers[side].pull_back(field, machine.precisions[side], output, error)
        return activation.pull_back(name, field, output, error)

    def _loss(self, step: _Step) -> Tensor:
        machine, (side, _, field, output, target) = self.machine, step
        if self.settings.rule == "cross_entropy":
            return machine.log_normalisers(side, field) - machine.log_weight(side, target, field)
        return (output - target).square().sum(1) / 2

    def _unroll(self, data: Tensor) -> tuple[list[Tensor], list[_Step]]:
        """The values of both layers at the start, and the steps from there."""
        machine, steps = self.machine, []
        start = [machine.layers[0].features(data), self._activate(1, machine.field(0, data))]
        values = list(start)
        for side in (0, 1) * self.settings.n_sweeps:
            source, target = values[1 - side], values[side]
            field = machine.field_of_features(1 - side, source)
            values[side] = self._activate(side, field)
            steps.append(_Step(side, source, field, values[side], target))
        return start, steps

    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        (start, steps), weights = self._unroll(data), None
        sums: list[Any] = [None, None]
        for step in steps:
            side, error = step.side, self._error(step).div_(data.shape[0])
            sums[side] = error.sum(0) if sums[side] is None else error.sum(0) + sums[side]
            left, right = (step.source, error) if side else (error, step.source)
            weights = product(left.T, right, weights)
        assert weights is not None
        means = torch.cat([x.sum(0) for x in start]).div_(data.shape[0])
        return Direction(weights, torch.cat(sums), means, start.__getitem__)

    def measure(self, data: Tensor) -> Measures:
        losses = [0.0, 0.0]
        for step in self._unroll(data)[1]:
            losses[step.side] += float(self._loss(step).mean())
        return {"visible_loss": losses[0], "hidden_loss": losses[1], "total_loss": sum(losses)}
