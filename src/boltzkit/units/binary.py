"""Units that are 0 or 1."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..kernels.layout import BINARY
from .family import Units


@dataclass(frozen=True)
class Binary(Units):
    n_states: int = 2
    name, kind, slope = "binary", BINARY, (0.0, 1.0, -1.0)

    def log_normaliser(self, field: Tensor, precision: Tensor) -> Tensor:
        return softplus(field, threshold=40)

    def mean(self, field: Tensor, precision: Tensor) -> Tensor:
        return torch.sigmoid(field)

    def pull_back(self, field: Tensor, precision: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        return torch.ops.aten.sigmoid_backward.grad_input(error, mean, grad_input=error)

    def draw(self, field: Tensor, precision: Tensor, u: Tensor) -> Tensor:
        return torch.sigmoid(field).gt_(u)

    def field_for(self, mean: Tensor, precision: Tensor) -> Tensor:
        return torch.logit(mean, eps=1e-6)
