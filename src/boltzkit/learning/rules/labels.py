"""The gradient of an RBM whose last visible unit is a class label."""

import torch
from torch import Tensor

from ...backends import random
from ...likelihood.pseudo import block_changes
from ...models.machine import Machine
from ...units.categorical import choose
from .contrastive import contrast
from .protocol import Direction


def guess_labels(machine: Machine, data: Tensor, counters: Tensor) -> Tensor:
    """Return the rows with labels drawn from p(label | the rest).

    Chains that start at the true label would seldom leave it, and never meet the model's errors.
    """
    logits = block_changes(machine, data, machine.field(0, data), -1)
    return torch.cat([data[:, :-1], choose(logits, random.uniform(counters, 1))], 1)


def add_label_term(
    machine: Machine, direction: Direction, data: Tensor, guessed: Tensor, weight: float
) -> None:
    """Add `weight` times the gradient of log p(label | the rest) to that of log p(the rest).

    A weight of 1 gives the joint likelihood, and more the hybrid of Larochelle and Bengio (2008).
    """
    n_rows = len(data)
    if data.is_cpu:  # Right guesses add nothing. A GPU takes them, to keep its shapes fixed.
        wrong = data[:, -1] != guessed[:, -1]
        data, guessed = data[wrong], guessed[wrong]
    if len(data):
        errors = contrast(machine, data, guessed)
        direction.weights.add_(errors.weights, alpha=weight * len(data) / n_rows)
        direction.bias.add_(errors.bias, alpha=weight * len(data) / n_rows)
