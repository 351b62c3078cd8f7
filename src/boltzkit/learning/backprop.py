"""Fine-tune an unrolled stack by backpropagation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..backends import random
from ..backends.graphs import Graphs
from ..backends.products import product
from ..models import activation
from ..models.network import Network
from . import ranks
from .loop import Batch, DivergenceError, Measures
from .rules.errors import compare
from .steps.optimizers import Optimizer, Rate

_PATIENCE = 20  # measures with no gain, of a hundred in a run
_EPSILON = 1e-8  # the gradients of deep layers are far smaller than a machine's


@dataclass(frozen=True)
class Backprop:
    optimizer: str  # "adam" or "sgd"
    momentum: float
    dropout: float
    smoothing: float = 0.0  # the share of each target that is spread over all classes
    input_penalty: float = 0.0  # on the norm of each input's weights (the group lasso)


def _loss(network: Network, field: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of discrete outputs, plus half the squared error of real ones."""
    output = network.output
    log_p = output.log_weight_of_features(targets, field) - output.log_normaliser(field).sum(1)
    n_real = 0 if output.quadratic is None else output.quadratic.block.size
    return -log_p.mean() - n_real * math.log(2 * math.pi) / 2


def log_likelihood(network: Network, inputs: Tensor, targets: Tensor) -> float:
    """Return the rows' mean, up to a constant. Real targets get the variance of their errors."""
    field = network.forward(inputs)
    if network.output.quadratic is None:
        return -float(_loss(network, field, targets))
    return -float((field - targets).square().mean(0).clamp(min=_EPSILON).log().sum()) / 2


class BackpropLearner:
    """`examples` turns a batch into input features and target features.

    With `held_out` examples, the best weights so far are kept and a stalled run stops early.
    """

    def __init__(
        self, network: Network, settings: Backprop,
        examples: Callable[[Batch], tuple[Tensor, Tensor]], held_out: tuple[Tensor, Tensor] | None,
    ) -> None:  # fmt: skip
        self.network, self.settings = network, settings
        self.examples, self.held_out = examples, held_out
        # All parameters lie end to end, so that one pass over memory steps them all.
        self.flat = torch.cat([x.flatten() for x in (*network.weights, *network.biases)])
        self.direction = torch.empty_like(self.flat)
        self._parameters, self._directions = self._parts(self.flat), self._parts(self.direction)
        sizes = [part.numel() for part in self._parameters]
        name, momentum = settings.optimizer, settings.momentum
        self.optimizer = Optimizer(self.flat, name, momentum, _EPSILON, sizes)
        self.best = self.flat.clone() if held_out else self.flat
        self.record = torch.tensor([math.inf, 0], dtype=torch.float64)  # best loss, measures since
        self._last, self._graphs = (torch.empty(0), torch.empty(0)), Graphs(self.flat.device)

    def _parts(self, flat: Tensor) -> list[Tensor]:
        """Return views of each layer's weights, then of each layer's biases."""
        likes = *self.network.weights, *self.network.biases
        return list(map(Tensor.view_as, flat.split([x.numel() for x in likes]), likes))

    def _find_direction(self, inputs: Tensor, targets: Tensor, counters: Tensor) -> None:
        names = self.network.activations
        dropout = self.settings.dropout
        n = len(self.network.weights)
        if smoothing := self.settings.smoothing:
            targets = targets.mul(1 - smoothing).add_(smoothing / targets.shape[1])
        values, hidden = [inputs], []
        for i in range(n):
            field = product(values[i], self._parameters[i], self._parameters[n + i])
            if i + 1 < n:
                output, kept = activation.apply(names[i], field), None
                if dropout:
                    kept = random.uniform(counters, field.shape[1]).gt_(dropout).div_(1 - dropout)
                hidden.append((field, output, kept))
                values.append(output if kept is None else output * kept)
        self._last = field, targets
        # For every kind of output unit, the loss falls fastest along target - mean.
        error, sums, _ = compare(targets, self.network.output.mean(field))
        self._directions[-1].copy_(sums)
        for i in reversed(range(n)):
            product(values[i].T, error, out=self._directions[i])
            if i:
                (field, output, kept), error = hidden[i - 1], product(error, self._parameters[i].T)
                error = error if kept is None else error.mul_(kept)
                error = activation.pull_back(names[i - 1], field, output, error)
                torch.sum(error, 0, out=self._directions[n + i - 1])
        if penalty := self.settings.input_penalty:
            first = self._parameters[0]
            norms = first.norm(dim=1, keepdim=True).clamp_(min=_EPSILON)
            self._directions[0].addcdiv_(first, norms, value=-penalty)

    def _step(self, rate: Rate) -> None:
        self.optimizer.ascend(self.flat, self.direction, rate)

    def update(self, number: int, batch: Batch, rate: float) -> None:
        self._graphs.run(self._find_direction, *self.examples(batch), batch.counters)
        ranks.average(self.direction)
        self._graphs.run(self._step, rate)

    def measure(self) -> Measures:
        loss = _loss(self.network, *self._last)
        ranks.average(loss)
        if not loss.isfinite() or loss > 1e4 * self.network.output.size:
            raise DivergenceError("Fine-tuning diverged. Lower fine_tune_learning_rate.")
        if self.held_out is None:
            return {"loss": float(loss)}
        now, (inputs, targets) = self._as_it_stands(), self.held_out
        held_out = float(_loss(now, now.forward(inputs), targets))
        self.record[1] += 1
        if held_out < self.record[0]:
            self.record[0], self.record[1] = held_out, 0
            self.best.copy_(self.flat)
        return {"loss": float(loss), "held_out_loss": held_out}

    def _as_it_stands(self) -> Network:
        n = len(self.network.weights)
        return replace(self.network, weights=self._parameters[:n], biases=self._parameters[n:])

    def snapshot(self) -> Network:
        return self._as_it_stands().mapped(torch.clone)

    def has_stalled(self) -> bool:
        return self.held_out is not None and self.record[1].item() >= _PATIENCE

    def keep_best(self) -> None:
        """Write the result to the network."""
        own = *self.network.weights, *self.network.biases
        for parameter, best in zip(own, self._parts(self.best), strict=True):
            parameter.copy_(best)

    def state(self) -> dict[str, Tensor]:
        """Return the state by parameter, as checkpoints hold it."""
        best = self._parts(self.best) if self.held_out else []
        state = {f"tensor{i}": x for i, x in enumerate(self._parameters + best)}
        for name, flat in self.optimizer.state().items():
            parts = self._parts(flat) if flat.ndim else [flat] * len(self._parameters)
            state |= {f"optimizer{i}.{name}": part for i, part in enumerate(parts)}
        return state | {"record": self.record}

    def restored(self) -> None:
        pass
