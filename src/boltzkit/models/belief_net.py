"""The directed part of a deep belief network."""

from dataclasses import dataclass

from torch import Tensor

from ..backends import random
from .activation import activate
from .machine import Machine


@dataclass(eq=False)
class BeliefNet:
    """The layers below the top RBM. Each pair has two machines, of which one direction is used.

    `up[i]` gives q(layer i + 1 | layer i), and `down[i]` gives p(layer i | layer i + 1). They
    are the same machine until wake-sleep unties them.
    """

    up: list[Machine]
    down: list[Machine]


def draw_across(
    machine: Machine, side: int, states: Tensor, counters: Tensor
) -> tuple[Tensor, Tensor]:
    """States of the layer opposite `side`, and the field that they were drawn from."""
    field, u = machine.field(side, states), random.uniform(counters, machine.layers[1 - side].size)
    return machine.draw(1 - side, field, u), field


def upward_means(stack: list[Machine], activations: list[str | None], features: Tensor) -> Tensor:
    for machine, name in zip(stack, activations, strict=False):
        features = activate(machine, 1, name, machine.field_of_features(0, features), True)
    return features
