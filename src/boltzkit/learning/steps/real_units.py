"""Steps for real-valued visible units, each of which is measured in its own deviations."""

import torch
from torch import Tensor

from ...models.machine import Machine
from ...units.layer import Span

_MOST_PRECISION = 1000.0  # of a standardised column: a deviation of about 0.03


class RealUnits:
    """`offsets` are the running means of all features."""

    def __init__(self, machine: Machine, real: Span, offsets: Tensor) -> None:
        self.machine, self.offsets, self.rows = machine, offsets, real.columns
        self.block, self.precision = real.block, real.block.parameters["precision"]

    def stretch_direction(self, weights: Tensor, bias: Tensor, by_precision: Tensor) -> Tensor:
        """The gradient for narrowing each unit about its offset, couplings and all."""
        machine, rows = self.machine, self.rows
        offset, precision = self.offsets[rows], self.precision
        centred = torch.addcmul(weights[rows], offset[:, None], bias[machine.columns(1)], value=-1)
        direction = centred.mul_(machine.weights[rows]).sum(1)
        direction.addcmul_(torch.addcmul(machine.bias[rows], precision, offset), bias[rows])
        return direction.addcmul_(precision, by_precision, value=2)

    def stretch(self, step: Tensor) -> None:
        machine, rows = self.machine, self.rows
        precision, bias = self.precision, machine.bias[rows]
        # A narrow unit is tied to others, and has less room to move alone.
        factor = precision.clamp(min=1).rsqrt_().sqrt_().mul_(step).exp_()
        torch.minimum(factor, precision.rsqrt().mul_(_MOST_PRECISION**0.5), out=factor)
        pull = precision * self.offsets[rows]
        bias.sub_(pull).addcmul_(factor, pull).mul_(factor)
        precision.mul_(factor).mul_(factor)
        machine.weights[rows].mul_(factor[:, None])
