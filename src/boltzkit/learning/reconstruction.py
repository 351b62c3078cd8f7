"""Learning from reconstruction error (Golovko, Kroshchanka and Treadwell 2016)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels.dense import product
from ..models.activation import activate
from ..models.machine import Machine
from .ascent import Direction
from .loop import Batch, Measures
from .settings import Settings

Activation = Callable[[Tensor], Tensor]


class CrossEntropy:
    """With each layer's own mean as its activation, the slope cancels in the gradient."""

    @staticmethod
    def forward(f: Activation, field: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and minus the loss's derivative by the field."""
        output = f(field)
        return output, target - output

    @staticmethod
    def loss(machine: Machine, side: int, field: Tensor, output: Tensor, target: Tensor) -> Tensor:
        return machine.log_normaliser(side, field).sum(1) - machine.log_weight(side, target, field)


class SquaredError:
    @staticmethod
    def forward(f: Activation, field: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():  # for the slope of this one activation
            leaf = field.detach().requires_grad_()
            output = f(leaf)
        (slope_times_error,) = torch.autograd.grad(output, leaf, target - output.detach())
        return output.detach(), slope_times_error

    @staticmethod
    def loss(machine: Machine, side: int, field: Tensor, output: Tensor, target: Tensor) -> Tensor:
        return (output - target).square().sum(1) / 2


class Reconstruction:
    """Descend the distance of each value in the unrolled machine from the one before it.

    Each step's input and target count as constants, so the cross-entropy gives
    x(0)y(0)' - x(k)y(k)': the form of CD-k, with means in place of draws.
    """

    def __init__(self, machine: Machine, settings: Settings) -> None:
        self.machine, self.settings = machine, settings
        self.error = SquaredError if settings.rule == "mse" else CrossEntropy
        self._steps: list[tuple[int, Tensor, Tensor, Tensor]] = []

    def _activation(self, side: int) -> Activation:
        return lambda field: activate(self.machine, side, self.settings.activations[side], field)

    def direction(self, number: int, data: Tensor, batch: Batch) -> Direction:
        machine = self.machine
        start = machine.layers[0].features(data), self._activation(1)(machine.field(0, data))
        values, self._steps = list(start), []
        lefts, rights, bias = [], [], torch.zeros_like(machine.bias)
        for side in (0, 1) * self.settings.n_sweeps:
            source, target = values[1 - side], values[side]
            field = machine.field_of_features(1 - side, source)
            values[side], error = self.error.forward(self._activation(side), field, target)
            error = error / len(data)
            bias[machine.columns(side)] += error.sum(0)
            lefts.append(source if side else error)
            rights.append(error if side else source)
            self._steps.append((side, field, values[side], target))
        weights = product(torch.cat(lefts).T, torch.cat(rights))
        return Direction(weights, bias, torch.cat([x.mean(0) for x in start]), start.__getitem__)

    def measure(self, data: Tensor) -> Measures:
        losses = [0.0, 0.0]
        for step in self._steps:
            losses[step[0]] += float(self.error.loss(self.machine, *step).mean())
        return {"visible_loss": losses[0], "hidden_loss": losses[1], "total_loss": sum(losses)}

    def state(self) -> dict[str, Tensor]:
        return {}
