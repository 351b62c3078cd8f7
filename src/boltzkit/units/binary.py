"""Units that are 0 or 1."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..backends.layout import BINARY
from .family import Units


class Binary(Units):
    n_states = 2
    feature_range = (0.0, 1.0)
    slope = (0.0, 1.0, -1.0)
    kernel_code = BINARY

    def log_normaliser(self, field: Tensor) -> Tensor:
        return softplus(field, threshold=40)

    def mean(self, field: Tensor) -> Tensor:
        return torch.sigmoid(field)

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return torch.ops.aten.sigmoid_backward.grad_input(error, mean, grad_input=error)

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        return torch.sigmoid(field).gt_(u)

    def field_for(self, mean: Tensor) -> Tensor:
        return torch.logit(mean, eps=1e-6)
