"""Activations of unrolled machines."""

from collections.abc import Callable

import torch
from torch import Tensor

from .machine import Machine

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "linear": lambda field: 1 * field,
}
# The units whose mean is the activation, or comes closest to it.
UNITS_OF = {"sigmoid": "binary", "tanh": "spin", "relu": "relu", "linear": "gaussian"}


def activate(machine: Machine, side: int, name: str | None, field: Tensor) -> Tensor:
    return machine.mean(side, field) if name is None else ACTIVATIONS[name](field)
