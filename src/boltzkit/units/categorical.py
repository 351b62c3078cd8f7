"""Potts units. A state is the number of a category, and its features are one-hot."""

import torch
from torch import Tensor

from ..backends.layout import CATEGORICAL
from .family import Units


def choose(logits: Tensor, u: Tensor) -> Tensor:
    """Draw indices along the last axis, with probabilities softmax(logits)."""
    below = logits.softmax(-1).cumsum(-1)[..., :-1] < u[..., None]
    return below.sum(-1)


class Categorical(Units):
    feature_range = (0.0, 1.0)
    kernel_code = CATEGORICAL

    def __init__(self, size: int, n_states: int) -> None:
        super().__init__(size)
        self.n_states = n_states

    @property
    def width(self) -> int:
        return self.size * self.n_states

    def by_unit(self, columns: Tensor) -> Tensor:
        return columns.unflatten(-1, (self.size, self.n_states))

    def features(self, states: Tensor) -> Tensor:
        one_hot = states.new_zeros(*states.shape, self.n_states)
        return one_hot.scatter_(-1, states.long()[..., None], 1).flatten(-2)

    def total(self, states: Tensor) -> Tensor:
        counts = states.new_zeros(self.n_states, self.size)
        return counts.scatter_add_(0, states.long(), torch.ones_like(states)).T.flatten()

    def log_normaliser(self, field: Tensor) -> Tensor:
        return self.by_unit(field).logsumexp(-1)

    def mean(self, field: Tensor) -> Tensor:
        return self.by_unit(field).softmax(-1).flatten(-2)

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        weighted = self.by_unit(mean * error)
        return (weighted - self.by_unit(mean) * weighted.sum(-1, keepdim=True)).flatten(-2)

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        return choose(self.by_unit(field), u).to(field.dtype)

    def field_for(self, mean: Tensor) -> Tensor:
        logits = self.by_unit(mean.clamp(min=1e-9).log())
        return (logits - logits.mean(-1, keepdim=True)).flatten(-2)
