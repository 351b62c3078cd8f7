"""Apply a rule's direction to a machine: centring, penalties, the optimiser and constraints."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import random
from ..models.machine import Machine
from . import ranks
from .optimizers import Optimizer
from .preconditioner import UPDATES_A_REFRESH, Damping
from .settings import Settings

_OFFSET_RATE = 0.05
_MOST_PRECISION = 1000.0  # of a standardised column: a deviation of about 0.03
_MOST_SINGULAR_VALUE = 0.999


class Direction(NamedTuple):
    """Mean ascent directions over this rank's rows. The tensors may be overwritten."""

    weights: Tensor
    bias: Tensor
    means: Tensor  # of the features under the data
    activity: Callable[[int], Tensor]  # the features of a layer under the data, a row each
    squares: Tensor | None = None  # of the first layer's squared features, to learn variances


def prefixed(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


class Ascent:
    """Steps are taken in centred coordinates, with real units in their own deviations."""

    def __init__(self, machine: Machine, settings: Settings, seed: int) -> None:
        self.machine, self.settings = machine, settings
        self.offsets = machine.units.mean(machine.bias, machine.precision).clone()
        self.sides = machine.columns(0), machine.columns(machine.opposite(0))
        first = machine.layers[0]
        self.real = None if first.is_discrete else first.real_columns.to(machine.device)
        likes = {"weights": machine.weights, "bias": machine.bias}
        if self.real is not None:
            likes["stretch"] = machine.bias[self.sides[0]]
        self.optimizers = {
            name: Optimizer(like, settings.optimizer, settings.momentum)
            for name, like in likes.items()
        }
        self.dampings = [
            Damping(layer.width, random.derive(seed, "damping", side), machine.device)
            for side, layer in enumerate(machine.layers)
            if settings.optimizer == "preconditioned"
        ]

    def state(self) -> dict[str, Tensor]:
        machine = self.machine
        state = {"weights": machine.weights, "bias": machine.bias, "precision": machine.precision}
        for name, optimizer in self.optimizers.items():
            state |= prefixed(name, optimizer.state())
        for side, damping in enumerate(self.dampings):
            state |= prefixed(f"damping{side}", damping.state())
        return state | {"offsets": self.offsets}

    def apply(self, number: int, direction: Direction, rate: Tensor) -> None:
        machine, settings, (left, right) = self.machine, self.settings, self.sides
        weights, bias, means, activity, squares = direction
        ranks.average(weights, bias, means, *([] if squares is None else [squares]))
        self.offsets.lerp_(means, _OFFSET_RATE)
        offsets = self.offsets
        stretch = None if squares is None else self._stretch_direction(weights, bias, squares)
        if settings.centered:
            columns, rows = [offsets[left], bias[left]], [bias[right], offsets[right]]
            weights.addmm_(torch.stack(columns, 1), torch.stack(rows), alpha=-1)
        scale = None
        if self.real is not None:
            scale = torch.where(self.real, machine.precision[left].sqrt(), 1)
            bias[left] *= scale
        if settings.l2:
            weights.add_(machine.weights, alpha=-settings.l2)
        if settings.l1:
            weights.add_(machine.weights.sign(), alpha=-settings.l1)
        if scale is not None:
            weights *= scale[:, None]
        if machine.mask is not None:
            weights *= machine.mask

        if number % UPDATES_A_REFRESH == 0:
            for side, damping in enumerate(self.dampings):
                centred = activity(side) - offsets[machine.columns(side)]
                damping.observe(centred if side or scale is None else centred * scale)
        weight_step, size = self._weight_step(weights)
        bias_step = self.optimizers["bias"].step(bias) * rate
        if scale is not None:
            weight_step *= scale[:, None]
            bias_step[left] *= scale
        size = size * rate
        if settings.centered:  # The biases absorb what the step does at the offsets.
            bias_step[left] -= (weight_step @ offsets[right]) * size
            if not machine.is_lateral:
                bias_step[right] -= (offsets[left] @ weight_step) * size
        machine.weights.addcmul_(weight_step, size)
        machine.bias += bias_step
        if stretch is not None:
            self._stretch(self.optimizers["stretch"].step(stretch) * rate)
        if scale is not None and not machine.layers[-1].is_discrete:
            self._keep_normalisable()
        machine.weights_changed()

    def _weight_step(self, direction: Tensor) -> tuple[Tensor, Tensor | float]:
        """A matrix and a factor, whose product is the step at a rate of 1."""
        step = self.optimizers["weights"].step(direction)
        size: Tensor | float = 1.0
        if self.dampings:  # The damped direction, at the length of the scaled step.
            norm, step = _norm(step), direction
            self.dampings[0].apply(step, 0)
            self.dampings[-1].apply(step, 1)
            if self.machine.mask is not None:
                step *= self.machine.mask
            size = norm / (_norm(step) + 1e-20)
        if self.machine.is_lateral:  # Rounding must not make the couplings asymmetric.
            return step + step.T, size / 2
        return step, size

    def _stretch_direction(self, weights: Tensor, bias: Tensor, squares: Tensor) -> Tensor:
        """The gradient for narrowing each real unit about its offset, couplings and all."""
        machine, (left, right) = self.machine, self.sides
        offset, precision, shift = self.offsets[left], machine.precision[left], bias[left]
        coupled = (machine.weights * weights).sum(1) - offset * (machine.weights @ bias[right])
        own = (machine.bias[left] - precision * offset) * shift
        assert self.real is not None
        return (coupled + own - precision * (squares - 2 * offset * shift)) * self.real

    def _stretch(self, log_factor: Tensor) -> None:
        machine, left = self.machine, self.sides[0]
        offset, precision, bias = self.offsets[left], machine.precision[left], machine.bias[left]
        factor = torch.minimum(log_factor.exp(), (_MOST_PRECISION / precision).sqrt())
        bias.copy_(factor * (bias + (factor - 1) * precision * offset))
        precision *= factor.square()
        machine.weights *= factor[:, None]

    def _keep_normalisable(self) -> None:
        """Z is finite while the scaled weights between real units have singular values below 1."""
        machine, (left, right) = self.machine, self.sides
        rows, columns = (torch.where(layer.real_columns)[0] for layer in machine.layers)
        scale = machine.precision[rows, None].sqrt()
        block = machine.weights[rows[:, None], columns] / scale
        tall = block if len(rows) >= len(columns) else block.T
        gram = (tall.T @ tall).double().nan_to_num(0, 0, 0)
        slack = _MOST_SINGULAR_VALUE**2 * torch.eye(len(gram), device=gram.device) - gram
        if not torch.linalg.cholesky_ex(slack).info:
            return
        squares, basis = torch.linalg.eigh(gram)
        shrink = (_MOST_SINGULAR_VALUE / squares.clamp(min=1e-12).sqrt()).clamp(max=1) - 1
        change = tall @ ((basis * shrink) @ basis.T).float()
        change = (change if tall is block else change.T) * scale
        machine.weights[rows[:, None], columns] += change
        machine.bias[rows] -= change @ self.offsets[right][columns]
        machine.bias[right][columns] -= self.offsets[left][rows] @ change


def _norm(matrix: Tensor) -> Tensor:
    flat = matrix.view(-1)
    return torch.dot(flat, flat).sqrt()
