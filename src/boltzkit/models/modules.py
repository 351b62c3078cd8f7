"""Free energies as differentiable PyTorch modules. Each has its own copy of the parameters."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..couplings import Sparse
from ..units import Layer
from .machine import Machine


class _OwnUnits(nn.Module):
    """A layer whose units' parameters are those of a module."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._layer = layer
        self.own = nn.ParameterList(tensor.clone() for tensor in layer.parameters)

    def forward(self) -> Layer:
        own = iter(self.own)
        return self._layer.mapped(lambda _: next(own))


class FreeEnergy(nn.Module):
    """F(v) = -a.v - log_base(v) - sum_j log Z_j(b + v'W), from the features of visible rows.

    A machine of one layer has F(v) = -a.v - v'Wv / 2. `log_scale` gives what turns the density of
    the features into that of the user's values.
    """

    mask: Tensor | None
    ends: Tensor | None  # of the edges of a sparse graph

    def __init__(self, machine: Machine, log_scale: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.weights = nn.Parameter(machine.weights.clone())
        self.biases = nn.ParameterList(bias.clone() for bias in machine.biases)
        self.layers = nn.ModuleList(map(_OwnUnits, machine.layers))
        self.register_buffer("mask", machine.coupling.mask)
        ends = machine.coupling.ends.long() if isinstance(machine.coupling, Sparse) else None
        self.register_buffer("ends", ends)
        self._log_scale = log_scale

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.weights.dtype)
        weights = self.weights if self.mask is None else self.weights * self.mask
        log_p = self.layers[0]().log_weight_of_features(features, self.biases[0])
        if self.ends is not None:
            log_p = log_p + features[..., self.ends].prod(-2) @ weights
        elif len(self.layers) == 1:
            log_p = log_p + (features * (features @ weights)).sum(-1) / 2
        else:
            field = features @ weights + self.biases[1]
            log_p = log_p + self.layers[1]().log_normaliser(field).sum(-1)
        energy: Tensor = -log_p if self._log_scale is None else -log_p - self._log_scale(features)
        return energy


class LabelFreeEnergies(nn.Module):
    """Minus an RBM's free energy for each class of its last visible unit, given the others."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        n_classes = machine.layers[0].blocks[-1].n_states
        self.hidden = _OwnUnits(machine.layers[1]).requires_grad_(False)
        self.weights = nn.Parameter(machine.weights[:-n_classes].clone())
        self.label_weights = nn.Parameter(machine.weights[-n_classes:].clone())
        self.label_bias = nn.Parameter(machine.biases[0][-n_classes:].clone())
        self.hidden_bias = nn.Parameter(machine.biases[1].clone())

    def forward(self, x: Tensor) -> Tensor:
        field, hidden = torch.addmm(self.hidden_bias, x, self.weights), self.hidden()
        each = [hidden.log_normaliser(field + row).sum(1) for row in self.label_weights]
        return torch.stack(each, 1) + self.label_bias
