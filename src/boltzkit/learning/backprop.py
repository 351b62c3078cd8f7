"""Fine-tune an unrolled stack by backpropagation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels import random
from ..models.network import Network
from . import ranks
from .ascent import prefixed
from .loop import Batch, DivergenceError, Measures
from .optimizers import Optimizer

_PATIENCE = 20  # measures with no gain, of a hundred in a run
_EPSILON = 1e-8  # the gradients of deep layers are far smaller than a machine's


@dataclass(frozen=True)
class Backprop:
    optimizer: str  # "adam" or "sgd"
    momentum: float
    dropout: float
    smoothing: float = 0.0  # the share of each target that is spread over all classes


def _loss(network: Network, field: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of discrete outputs, plus half the squared error of real ones."""
    output, precision = network.output, network.output.real_columns.to(field)
    log_p = output.log_weight(targets, field, precision) - output.log_normaliser(
        field, precision
    ).sum(1)
    return -log_p.mean() - precision.sum() * math.log(2 * math.pi) / 2


class BackpropLearner:
    """`examples` turns a batch into input features and target features.

    With `held_out` examples, the best weights so far are kept and a stalled run stops early.
    """

    def __init__(
        self, network: Network, settings: Backprop,
        examples: Callable[[Batch], tuple[Tensor, Tensor]], held_out: tuple[Tensor, Tensor] | None,
    ) -> None:  # fmt: skip
        self.network, self.settings, self.examples, self.held_out = (
            network,
            settings,
            examples,
            held_out,
        )
        self.parameters = [*network.weights, *network.biases]
        self.optimizers = [
            Optimizer(x, settings.optimizer, settings.momentum, _EPSILON) for x in self.parameters
        ]
        self.best = [x.clone() for x in self.parameters] if held_out else []
        self.record = torch.tensor(
            [math.inf, 0], dtype=torch.float64
        )  # the best loss, and measures since
        self._last = torch.empty(0), torch.empty(0)

    def update(self, number: int, batch: Batch, rate: Tensor) -> None:
        network, settings = self.network, self.settings
        inputs, targets = self.examples(batch)
        if settings.smoothing:
            targets = targets * (1 - settings.smoothing) + settings.smoothing / targets.shape[1]

        def drop(x: Tensor) -> Tensor:
            kept = random.uniform(batch.counters, x.shape[1]).gt_(settings.dropout)
            return x * kept.div_(1 - settings.dropout)

        leaves, n = [x.detach().requires_grad_() for x in self.parameters], len(network.weights)
        with torch.enable_grad():
            tracked = Network(leaves[:n], leaves[n:], network.activations, network.output)
            field = tracked.forward(inputs, between=drop if settings.dropout else None)
        # For every kind of output unit, the loss falls fastest along target - mean.
        error = targets - network.output.mean(field.detach(), field.new_ones(field.shape[1]))
        directions = torch.autograd.grad(field, leaves, error / len(inputs))
        ranks.average(*directions)
        for parameter, optimizer, direction in zip(
            self.parameters, self.optimizers, directions, strict=True
        ):
            parameter.addcmul_(optimizer.step(direction), rate)
        self._last = field.detach(), targets

    def measure(self) -> Measures:
        loss = _loss(self.network, *self._last)
        ranks.average(loss)
        if not loss.isfinite() or loss > 1e4 * self.network.output.size:
            raise DivergenceError("Fine-tuning diverged. Lower fine_tune_learning_rate.")
        if self.held_out is None:
            return {"loss": float(loss)}
        held_out = float(
            _loss(self.network, self.network.forward(self.held_out[0]), self.held_out[1])
        )
        self.record[1] += 1
        if held_out < self.record[0]:
            self.record[0], self.record[1] = held_out, 0
            for best, parameter in zip(self.best, self.parameters, strict=True):
                best.copy_(parameter)
        return {"loss": float(loss), "held_out_loss": held_out}

    def has_stalled(self) -> bool:
        return bool(self.best) and self.record[1].item() >= _PATIENCE

    def keep_best(self) -> None:
        for parameter, best in zip(self.parameters, self.best, strict=False):
            parameter.copy_(best)

    def state(self) -> dict[str, Tensor]:
        state = {f"tensor{i}": x for i, x in enumerate(self.parameters + self.best)}
        for i, optimizer in enumerate(self.optimizers):
            state |= prefixed(f"optimizer{i}", optimizer.state())
        return state | {"record": self.record}

    def restored(self) -> None:
        pass
