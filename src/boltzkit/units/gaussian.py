"""Real-valued units: normal, with mean field / precision and variance 1 / precision."""

import math

import torch
from torch import Tensor

from ..backends.layout import GAUSSIAN
from .quadratic import Quadratic


class Gaussian(Quadratic):
    kernel_code = GAUSSIAN

    def log_normaliser(self, field: Tensor) -> Tensor:
        return (field.square() / self.precision + torch.log(2 * math.pi / self.precision)) / 2

    def mean(self, field: Tensor) -> Tensor:
        return field / self.precision

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return error / self.precision

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        return field / self.precision + torch.erfinv(2 * u - 1) * (2 / self.precision).sqrt()

    def redraw(self, field: Tensor, u: Tensor, old: Tensor, overshoot: float) -> Tensor:
        """Draw past the mean, by a share of the old distance to it (Adler 1981)."""
        if type(self) is not Gaussian:  # This keeps only a normal law.
            return self.draw(field, u)
        mean = self.mean(field)
        noise = (self.draw(field, u) - mean) * (1 - overshoot**2) ** 0.5
        return mean + overshoot * (mean - old) + noise

    def field_for(self, mean: Tensor) -> Tensor:
        return mean * self.precision
