"""Units that are -1 or +1."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels.layout import SPIN
from .family import Units


@dataclass(frozen=True)
class Spin(Units):
    n_states: int = 2
    name, kind, slope = "spin", SPIN, (1.0, 0.0, -1.0)

    def nth_state(self, n: Tensor) -> Tensor:
        return 2 * n - 1

    def log_normaliser(self, field: Tensor, precision: Tensor) -> Tensor:
        return torch.logaddexp(field, -field)

    def mean(self, field: Tensor, precision: Tensor) -> Tensor:
        return torch.tanh(field)

    def pull_back(self, field: Tensor, precision: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.grad_input(error, mean, grad_input=error)

    def draw(self, field: Tensor, precision: Tensor, u: Tensor) -> Tensor:
        return self.nth_state(torch.sigmoid(2 * field).gt_(u))

    def field_for(self, mean: Tensor, precision: Tensor) -> Tensor:
        return torch.logit((mean + 1) / 2, eps=1e-6) / 2
