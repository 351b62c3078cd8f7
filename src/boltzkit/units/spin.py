"""Units that are -1 or +1."""

import torch
from torch import Tensor

from ..backends.layout import SPIN
from .family import Units


class Spin(Units):
    n_states = 2
    feature_range = (-1.0, 1.0)
    slope = (1.0, 0.0, -1.0)
    kernel_code = SPIN

    def nth_state(self, n: Tensor) -> Tensor:
        return 2 * n - 1

    def log_normaliser(self, field: Tensor) -> Tensor:
        return torch.logaddexp(field, -field)

    def mean(self, field: Tensor) -> Tensor:
        return torch.tanh(field)

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.grad_input(error, mean, grad_input=error)

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        return self.nth_state(torch.sigmoid(2 * field).gt_(u))

    def field_for(self, mean: Tensor) -> Tensor:
        return torch.logit((mean + 1) / 2, eps=1e-6) / 2
