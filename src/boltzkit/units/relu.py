"""Rectified units: a normal law cut off below zero, which keeps the normaliser exact."""

import math

import torch
from torch import Tensor
from torch.special import erfcx, log_ndtr, ndtri

from ..backends.layout import RELU
from .quadratic import Quadratic

_FAR_TAIL = -30  # deviations; beyond it the normal integral underflows and the law is exponential


class ReLU(Quadratic):
    kernel_code = RELU

    def log_normaliser(self, field: Tensor) -> Tensor:
        z = field / self.precision.sqrt()
        # z^2 / 2 and log_ndtr(z) cancel for negative z; erfcx holds their sum.
        # Each branch sees only its own side: an overflow in the unused one gives a NaN gradient.
        below, above = torch.where(z < 0, z, 0), torch.where(z < 0, 0, z)
        scaled = torch.where(
            z < 0, (erfcx(-below / math.sqrt(2)) / 2).log(), above.square() / 2 + log_ndtr(above)
        )
        return scaled + torch.log(2 * math.pi / self.precision) / 2

    def mean(self, field: Tensor) -> Tensor:
        z = (field / self.precision.sqrt()).double()
        standard = z + math.sqrt(2 / math.pi) / erfcx(-z.clamp(max=20) / math.sqrt(2))
        return standard.to(field.dtype) / self.precision.sqrt()

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return error * (1 / self.precision - mean * (mean - field / self.precision)).clamp_(min=0)

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        z = (field / self.precision.sqrt()).double()
        below = torch.special.erfc(-z / math.sqrt(2)) / 2
        standard = torch.where(z > _FAR_TAIL, z - ndtri(u * below), u.log() / z)
        return standard.clamp_(min=0).to(field.dtype) / self.precision.sqrt()

    def field_for(self, mean: Tensor) -> Tensor:
        target = (mean * self.precision.sqrt()).double().clamp(min=1e-3)
        standard = self.with_parameters({"precision": torch.ones_like(target)})
        z = target - 1 / target
        for _ in range(8):  # Newton's method: the mean's slope is the variance.
            now = standard.mean(z)
            z = z + (target - now) / (1 - now * (now - z)).clamp(min=1e-9)
        return z.to(mean.dtype) * self.precision.sqrt()
