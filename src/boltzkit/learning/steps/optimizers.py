"""From an ascent direction to a step, for one tensor."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...backends.cpu.steps import scaled_step

Rate = float | Tensor  # a tensor within a graph

_SQUARE_MEMORY = 0.99


class Optimizer:
    """SGD, or steps scaled by the direction's running root mean square, each with momentum."""

    def __init__(
        self, like: Tensor, name: str, momentum: float, epsilon: float = 1e-4,
        sizes: Sequence[int] = (),
    ) -> None:  # fmt: skip
        """`sizes` are those of the parameters, if several lie end to end in `like`."""
        self._edges = np.cumsum([0, *(sizes or [like.numel()])])
        self.momentum, self.epsilon = momentum, epsilon
        # Adam averages directions; the classical form of momentum adds them up.
        self.averages = name == "adam"
        self.count = like.new_zeros(())
        self.square = None if name == "sgd" else torch.zeros_like(like)
        self.velocity = torch.zeros_like(like) if momentum else None

    def state(self) -> dict[str, Tensor]:
        tensors = {"count": self.count, "square": self.square, "velocity": self.velocity}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def mean_square(self) -> Tensor | None:
        """The direction's running mean square, if steps are scaled by it."""
        return None if self.square is None else self.square / (1 - _SQUARE_MEMORY**self.count)

    def step(self, direction: Tensor) -> Tensor:
        """Return the step at a rate of 1. It may be `direction` itself, and may be overwritten."""
        if self.square is not None and direction.is_cpu:
            return self._by_kernel(direction, torch.empty_like(self.square), None)
        return self.plain_step(direction)

    def ascend(self, parameter: Tensor, direction: Tensor, rate: Rate) -> None:
        if self.square is not None and direction.is_cpu:
            self._by_kernel(direction, parameter, rate)
        else:
            parameter += self.plain_step(direction) * rate

    def _by_kernel(self, direction: Tensor, out: Tensor, rate: Rate | None) -> Tensor:
        assert self.square is not None
        constants = self.momentum, self.averages, _SQUARE_MEMORY, self.epsilon, self._edges
        scaled_step(direction, self.count, self.square, self.velocity, out, rate, *constants)
        return out

    def plain_step(self, direction: Tensor) -> Tensor:
        step = direction
        if self.square is not None:
            self.count += 1
        if self.velocity is not None:
            torch.add(direction, self.velocity, alpha=self.momentum, out=self.velocity)
            scale = (1 - self.momentum) / (1 - self.momentum**self.count) if self.averages else 1
            step = self.velocity * scale
        if self.square is None:
            return step
        self.square.mul_(_SQUARE_MEMORY).addcmul_(direction, direction, value=1 - _SQUARE_MEMORY)
        root = (self.square / (1 - _SQUARE_MEMORY**self.count)).add_(self.epsilon**2)
        return root.rsqrt_().mul_(step)
