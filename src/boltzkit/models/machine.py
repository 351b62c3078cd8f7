"""The undirected machine. The BM, the RBM and the DBM are shapes of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.choice import uses_cpu_kernels
from ..backends.cpu import units as kernels
from ..backends.layout import LayerArrays
from ..couplings import Coupling, Dense, States
from ..units import Layer

_FEW_CELLS = 2**17  # NumPy, which starts sooner, searches this many faster than PyTorch's threads


@dataclass(eq=False)
class Machine:
    """Its law is log p(x) = bias . f + log_base(x) + f0' W f1 - log Z, with f = features(x).

    With two layers, f0 and f1 are theirs. An RBM has its visible units in the first; a DBM has
    its even layers there and its odd layers in the second. With one layer, W is symmetric and
    the coupling term is f' W f / 2.

    The first `n_visible` units stand for data. The rest of the first layer is *latent*: to
    every algorithm those are cells that are always missing.
    """

    layers: tuple[Layer, ...]
    n_visible: int
    coupling: Coupling
    bias: Tensor  # both layers, end to end

    def __post_init__(self) -> None:
        self.bias = self.bias.clone() if self.bias.is_inference() else self.bias
        self._derived: dict[str, tuple[int, Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[tuple[Layer, ...], int, Coupling, Tensor]]:
        """Leave out the cached views, which would no longer share the tensors' memory."""
        return Machine, (self.layers, self.n_visible, self.coupling, self.bias)

    @property
    def weights(self) -> Tensor:
        return self.coupling.weights

    @property
    def is_lateral(self) -> bool:
        return len(self.layers) == 1

    @property
    def n_latent(self) -> int:
        return self.layers[0].size - self.n_visible

    @property
    def device(self) -> torch.device:
        return self.bias.device

    @cached_property
    def units(self) -> Layer:
        return sum(self.layers[1:], self.layers[0])

    @cached_property
    def visible(self) -> Layer:
        return self.layers[0].split(self.n_visible)[0]

    @cached_property
    def edges(self) -> np.ndarray:
        """This lists the first unit of each layer, then the number of units."""
        return np.cumsum([0, *(layer.size for layer in self.layers)])

    def span(self, side: int) -> slice:
        """Return a layer's place in a row of states."""
        return slice(self.layers[0].size, None) if side else slice(0, self.layers[0].size)

    def columns(self, side: int) -> slice:
        """Return a layer's place in a row of fields."""
        return slice(self.layers[0].width, None) if side else slice(0, self.layers[0].width)

    def opposite(self, side: int) -> int:
        """Return the layer that layer `side` is coupled to."""
        return 0 if self.is_lateral else 1 - side

    @cached_property
    def biases(self) -> list[Tensor]:
        """Each layer has a view of `bias`."""
        return [self.bias[self.columns(side)] for side in range(len(self.layers))]

    def with_latent(self, rows: Tensor) -> Tensor:
        """Widen visible rows to rows of the first layer."""
        return pad_missing(rows, self.layers[0].size)

    # Other machines that follow from this one.

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Machine":
        """Return the machine with a function applied to every parameter."""
        layers = tuple(layer.mapped(function) for layer in self.layers)
        coupling = self.coupling.with_weights(function(self.weights))
        return Machine(layers, self.n_visible, coupling, function(self.bias))

    def copy(self) -> "Machine":
        return self.mapped(torch.clone)

    def at_temperature(self, temperature: float) -> "Machine":
        return self if temperature == 1 else self.mapped(lambda x: x / temperature)

    def _until_changed[T](self, name: str, make: Callable[[], T]) -> T:
        tensors = self.bias, *(x for x in self.units.parameters if not x.is_inference())
        version = self.coupling.version + sum(x._version for x in tensors)
        made_at, made = self._derived.get(name, (None, None))
        if made is None or made_at != version:
            made = make()
            self._derived[name] = version, made
        return made

    @property
    def double(self) -> "Machine":
        """This float64 copy runs on the plain PyTorch path."""
        return self._until_changed("double", lambda: self.mapped(Tensor.double))

    @property
    def halves(self) -> tuple["Machine", "Machine"]:
        """These join the second layer to the visible units alone, and to the latent ones alone."""

        def half(layer: Layer, columns: slice) -> Machine:
            bias = torch.cat([self.biases[0][columns], self.biases[1]])
            return Machine((layer, self.layers[1]), layer.size, Dense(self.weights[columns]), bias)

        def both() -> tuple[Machine, Machine]:
            visible, latent = self.layers[0].split(self.n_visible)
            return half(visible, slice(visible.width)), half(latent, slice(visible.width, None))

        return self._until_changed("halves", both)

    # Fields, and the laws that they give.

    def field_of_features(self, side: int, features: States) -> Tensor:
        return self.coupling.product(features, self.biases[self.opposite(side)], side)

    def field(self, side: int, states: States) -> Tensor:
        """Return the field that these states of layer `side` give the opposite layer."""
        start = self.biases[self.opposite(side)]
        return self.coupling.field(self.layers[side], states, start, side)

    def reconstruction_field(self, states: Tensor) -> Tensor:
        """Return the field that the first layer's states give it, with the second at its means."""
        field = self.field(0, states)
        return field if self.is_lateral else self.field_of_features(1, self.mean(1, field, True))

    def mean(self, side: int, field: Tensor, overwrite: bool = False) -> Tensor:
        return self.layers[side].mean(field, overwrite)

    def draw(self, side: int, field: Tensor, u: Tensor) -> Tensor:
        return self.layers[side].draw(field, u)

    @property
    def has_cpu_kernels(self) -> bool:
        return uses_cpu_kernels(self.weights, self.units.layout)

    def for_kernels(self, side: int) -> LayerArrays:
        layer = self.layers[side]
        assert layer.layout is not None
        return LayerArrays(layer.layout, self.biases[side].numpy(), layer.kernel_precisions())

    # The methods below give a float64 for each row.

    def _by_kernel(self, density: int, side: int, states: Tensor, field: Tensor) -> Tensor:
        own = self.for_kernels(side)
        other = self.for_kernels(1 - side) if density == kernels.MARGINAL else own
        values = kernels.log_densities(density, own, states.numpy(), other, field.numpy())
        return torch.from_numpy(values)

    def log_probability(self, side: int, states: Tensor, field: Tensor) -> Tensor:
        """Return log p(one layer's states | their field). NaN cells are summed out."""
        if self.has_cpu_kernels:
            return self._by_kernel(kernels.CONDITIONAL, side, states, field)
        layer = self.layers[side]
        normalisers = (layer.log_normaliser(field) * ~states.isnan()).sum(1, dtype=torch.float64)
        return layer.log_weight(states, field) - normalisers

    def log_marginal(
        self,
        states: States,
        side: int = 0,
        other: Tensor | None = None,
        field: Tensor | None = None,
    ) -> Tensor:
        """Return minus the free energy of one layer's states: the other layer is summed out.

        `other` may clamp that layer's units; those that are NaN in it are still summed out.
        `field` saves a product if the caller has it. NaN states then add nothing of their own.
        """
        field = self.field(side, states) if field is None else field
        layer, bias, opposite = self.layers[side], self.biases[side], self.opposite(side)
        if not isinstance(states, Tensor):
            own = torch.from_numpy(states @ bias.double().numpy())
            result = own + self.layers[1].total_log_normaliser(field)
        elif self.has_cpu_kernels:
            density = kernels.LATERAL if self.is_lateral else kernels.MARGINAL
            result = self._by_kernel(density, side, states, field)
        elif self.is_lateral:
            result = layer.log_weight(states, (bias + field) / 2).double()
        else:
            summed_out = self.layers[opposite].total_log_normaliser(field)
            result = layer.log_weight(states, bias) + summed_out
        if other is None or self.is_lateral:
            return result
        return result + self.log_probability(opposite, other.expand(len(field), -1), field)

    def log_joint(self, states: Tensor) -> Tensor:
        """Return minus the energy of states of all units."""
        other = None if self.is_lateral else states[:, self.span(1)]
        return self.log_marginal(states[:, self.span(0)], 0, other)


def pad_missing(rows: Tensor, size: int) -> Tensor:
    """Add NaN on the right of the rows, up to `size` columns."""
    extra = size - rows.shape[-1]
    return torch.nn.functional.pad(rows, (0, extra), value=torch.nan) if extra else rows


def has_gaps(states: States) -> bool:
    if not isinstance(states, Tensor):
        return False
    is_small = states.is_cpu and states.numel() <= _FEW_CELLS
    return math.isnan(states.numpy().min(initial=0) if is_small else states.sum())
