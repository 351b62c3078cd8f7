"""Real-valued units: normal, with mean field / precision and variance 1 / precision."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels.layout import GAUSSIAN
from .family import Units


@dataclass(frozen=True)
class Gaussian(Units):
    name, kind = "gaussian", GAUSSIAN

    def log_normaliser(self, field: Tensor, precision: Tensor) -> Tensor:
        return (field.square() / precision + torch.log(2 * math.pi / precision)) / 2

    def mean(self, field: Tensor, precision: Tensor) -> Tensor:
        return field / precision

    def pull_back(self, field: Tensor, precision: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return error / precision

    def draw(self, field: Tensor, precision: Tensor, u: Tensor) -> Tensor:
        return field / precision + torch.erfinv(2 * u - 1) * (2 / precision).sqrt()

    def field_for(self, mean: Tensor, precision: Tensor) -> Tensor:
        return mean * precision
