"""A feed-forward network: a stack of machines, unrolled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from ..couplings import Dense, States
from ..units import FAMILIES, Layer, ReLU
from . import activation
from .machine import Machine


class TruncatedNormalMean(nn.Module):
    """The mean of a ReLU unit is a smooth max(0, x)."""

    def forward(self, field: Tensor) -> Tensor:
        return ReLU(field.shape[-1]).with_parameters({"precision": field.new_ones(())}).mean(field)


class UnitMeans(nn.Module):
    """It maps fields to the mean features of a layer whose real units have unit variance."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, field: Tensor) -> Tensor:
        return self.layer.mapped(lambda x: x.to(field)).mean(field)


_MODULES: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "linear": nn.Identity,
    "truncated_normal": TruncatedNormalMean,
}


def _linear(weights: Tensor, bias: Tensor) -> nn.Linear:
    """Build it from copies of these. Its constructor would draw on PyTorch's global generator."""
    linear = nn.Linear.__new__(nn.Linear)
    nn.Module.__init__(linear)
    linear.in_features, linear.out_features = weights.shape
    linear.weight = nn.Parameter(weights.T.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.clone())
    return linear


def hidden_activation(layer: Layer, chosen: str | None) -> str:
    family = type(layer.blocks[0])
    if chosen is None and family not in FAMILIES.values():
        raise ValueError(f"{family.__name__} units have no activation. Set `activation`.")
    return chosen or activation.MEAN_OF[family.name]


@dataclass(eq=False)
class Network:
    weights: list[Tensor]  # inputs by outputs
    biases: list[Tensor]
    activations: list[str]  # of all layers but the last
    output: Layer  # the units whose field the last layer gives, with their initial parameters

    @cached_property
    def _couplings(self) -> list[Dense]:
        return [Dense(weights) for weights in self.weights]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Network":
        weights, biases = ([function(x) for x in own] for own in (self.weights, self.biases))
        return Network(weights, biases, self.activations, self.output.mapped(function))

    def forward(self, x: States, first: int = 0, last: int | None = None) -> Tensor:
        """Apply the layers from `first` up to `last`. The final layer gives a bare field."""
        for i in range(first, len(self.weights) if last is None else last):
            x = self._couplings[i].product(x, self.biases[i])
            if i < len(self.activations):
                x = activation.apply(self.activations[i], x, overwrite=True)
        return x

    def modules(self) -> list[nn.Module]:
        """Return copies of the layers, ending with the last linear one."""
        modules: list[nn.Module] = []
        for i, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            linear = _linear(weights, bias)
            modules += [linear, *(_MODULES[name]() for name in self.activations[i : i + 1])]
        return modules


def encoder(stack: Sequence[Machine], activations: Sequence[str]) -> Network:
    """Build the upward pass. Every layer has its activation, so there is no output layer yet."""
    weights = [machine.weights.clone() for machine in stack]
    biases = [machine.biases[1].clone() for machine in stack]
    return Network(weights, biases, list(activations), Layer(()))


def with_head(network: Network, output: Layer, means: Tensor) -> Network:
    """Add a layer that starts by predicting these means."""
    weights = means.new_zeros(network.weights[-1].shape[1], output.width)
    output = output.initial(means.device)
    bias = output.field_for(means)
    return Network(
        [*network.weights, weights], [*network.biases, bias], network.activations, output
    )


def with_decoder(network: Network, stack: Sequence[Machine]) -> Network:
    """Add the downward pass (Hinton and Salakhutdinov 2006)."""
    weights, biases = list(network.weights), list(network.biases)
    for machine in reversed(stack):
        variance = torch.ones_like(machine.biases[0])
        if (real := machine.layers[0].quadratic) is not None:
            variance[real.columns] = 1 / real.block.parameters["precision"]
        weights.append((machine.weights.T * variance).contiguous())
        biases.append(machine.biases[0] * variance)
    activations = network.activations + network.activations[-2::-1]
    return Network(weights, biases, activations, stack[0].layers[0].initial(stack[0].device))
