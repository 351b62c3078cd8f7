"""What the real-valued units share: a base measure exp(-precision x^2 / 2)."""

from typing import ClassVar

import torch
from torch import Tensor

from .family import Parameters, Units


class Quadratic(Units):
    initial_parameters: ClassVar[dict[str, float]] = {"precision": 1.0}

    @property
    def precision(self) -> Tensor:
        return self.parameters["precision"]

    def log_base(self, states: Tensor) -> Tensor:
        return states.square() * (self.precision / -2)

    def gradient_at_states(self, states: Tensor, shares: Tensor) -> Parameters:
        return {"precision": shares @ states.square() / -2}

    def gradient_at_field(self, field: Tensor, shares: Tensor) -> Parameters:
        mean = self.mean(field)
        variance = self.pull_back(field, mean, torch.ones_like(mean))
        return {"precision": shares @ (mean.square() + variance) / -2}
