"""The undirected machine. The BM, the RBM and the DBM are shapes of it."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels.coupling import Coupling
from ..kernels.cpu import units as kernels
from ..units import Layer

States = Any  # a tensor; or, for complete rows of bits on the CPU, a SciPy CSR matrix

_FEW_CELLS = 2**17  # NumPy, which starts sooner, searches this many faster than PyTorch's threads


@dataclass(eq=False)
class Machine:
    """log p(x) = bias . f - precision . f^2 / 2 + f0' weights f1 - log Z, with f = features(x).

    With two layers, f0 and f1 are theirs. An RBM has its visible units in the first; a DBM has
    its even layers there and its odd layers in the second. With one layer, `weights` is
    symmetric and the coupling term is f' weights f / 2.

    The first `n_visible` units stand for data. The rest of the first layer is *latent*: to
    every algorithm those are cells that are always missing.
    """

    layers: tuple[Layer, ...]
    n_visible: int
    weights: Tensor
    bias: Tensor  # both layers, end to end
    precision: Tensor  # likewise; zero for discrete units
    mask: Tensor | None = None  # False where a weight is held at zero

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without the cached views, which would no longer share the tensors' memory."""
        return Machine, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def is_lateral(self) -> bool:
        return len(self.layers) == 1

    @property
    def n_latent(self) -> int:
        return self.layers[0].size - self.n_visible

    @property
    def device(self) -> torch.device:
        return self.weights.device

    @cached_property
    def units(self) -> Layer:
        return sum(self.layers[1:], self.layers[0])

    @cached_property
    def visible(self) -> Layer:
        return self.layers[0].split(self.n_visible)[0]

    @cached_property
    def edges(self) -> np.ndarray:
        """The first unit of each layer, then the number of units."""
        return np.cumsum([0, *(layer.size for layer in self.layers)])

    def span(self, side: int) -> slice:
        """A layer's place in a row of states."""
        return slice(self.layers[0].size, None) if side else slice(0, self.layers[0].size)

    def columns(self, side: int) -> slice:
        """A layer's place in a row of fields."""
        return slice(self.layers[0].width, None) if side else slice(0, self.layers[0].width)

    def opposite(self, side: int) -> int:
        """The layer that layer `side` is coupled to."""
        return 0 if self.is_lateral else 1 - side

    @cached_property
    def biases(self) -> list[Tensor]:
        """A view for each layer."""
        return [self.bias[self.columns(side)] for side in range(len(self.layers))]

    @cached_property
    def precisions(self) -> list[Tensor]:
        return [self.precision[self.columns(side)] for side in range(len(self.layers))]

    @cached_property
    def for_kernels(self) -> list[Any]:
        """Each layer's layout, biases and precisions, as arrays."""
        parts = zip(self.layers, self.biases, self.precisions, strict=True)
        return [(layer.layout, bias.numpy(), precision.numpy()) for layer, bias, precision in parts]

    @cached_property
    def coupling(self) -> Coupling:
        return Coupling(self.weights, self.is_lateral)

    @cached_property
    def double(self) -> "Machine":
        """A float64 copy, which runs on the plain PyTorch path."""
        weights, bias, precision = (x.double() for x in (self.weights, self.bias, self.precision))
        return replace(self, weights=weights, bias=bias, precision=precision)

    @cached_property
    def halves(self) -> tuple["Machine", "Machine"]:
        """The second layer with the visible units alone, and with the latent ones alone."""

        def part(layer: Layer, columns: slice) -> Machine:
            bias, precision = (
                torch.cat([x[0][columns], x[1]]) for x in (self.biases, self.precisions)
            )
            return Machine(
                (layer, self.layers[1]), layer.size, self.weights[columns], bias, precision
            )

        visible, latent = self.layers[0].split(self.n_visible)
        return part(visible, slice(visible.width)), part(latent, slice(visible.width, None))

    def weights_changed(self) -> None:
        """Call after writing to the parameters, to drop the copies made for speed."""
        for name in ("coupling", "double", "halves"):
            self.__dict__.pop(name, None)

    def copy(self) -> "Machine":
        weights, bias, precision = (x.clone() for x in (self.weights, self.bias, self.precision))
        return replace(self, weights=weights, bias=bias, precision=precision)

    def at_temperature(self, temperature: float) -> "Machine":
        if temperature == 1:
            return self
        weights, bias, precision = (
            x / temperature for x in (self.weights, self.bias, self.precision)
        )
        return replace(self, weights=weights, bias=bias, precision=precision)

    def with_latent(self, rows: Tensor) -> Tensor:
        """Visible rows as rows of the first layer."""
        return pad_missing(rows, self.layers[0].size)

    def field_of_features(self, side: int, features: States) -> Tensor:
        return self.coupling.product(features, self.biases[self.opposite(side)], side)

    def field(self, side: int, states: States) -> Tensor:
        """The field that these states of layer `side` give the opposite layer."""
        layer, coupling = self.layers[side], self.coupling
        if coupling.has_cpu_kernels:
            return coupling.fields(layer.layout, states, self.biases[self.opposite(side)], side)
        return self.field_of_features(side, layer.features(states))

    def reconstruction_field(self, states: Tensor) -> Tensor:
        """The field on the first layer that its own states cause, with the second at its means."""
        field = self.field(0, states)
        return field if self.is_lateral else self.field_of_features(1, self.mean(1, field, True))

    def mean(self, side: int, field: Tensor, overwrite: bool = False) -> Tensor:
        return self.layers[side].mean(field, self.precisions[side], overwrite)

    def draw(self, side: int, field: Tensor, u: Tensor) -> Tensor:
        return self.layers[side].draw(field, self.precisions[side], u)

    def log_normaliser(self, side: int, field: Tensor) -> Tensor:
        return self.layers[side].log_normaliser(field, self.precisions[side])

    def log_weight(self, side: int, features: Tensor, field: Tensor) -> Tensor:
        return self.layers[side].log_weight(features, field, self.precisions[side])

    # The methods below give a float64 for each row.

    def _by_kernel(self, what: int, side: int, states: Tensor, other: int, field: Tensor) -> Tensor:
        layers, rows = self.for_kernels, states.numpy()
        return torch.from_numpy(
            kernels.log_densities(what, layers[side], rows, layers[other], field.numpy())
        )

    def log_normalisers(self, side: int, field: Tensor) -> Tensor:
        """Summed over the layer."""
        return self.layers[side].log_normalisers(field, self.precisions[side])

    def log_probability(self, side: int, states: Tensor, field: Tensor) -> Tensor:
        """Of one layer's states, given their field. NaN cells are summed out."""
        if self.coupling.has_cpu_kernels:
            return self._by_kernel(kernels.CONDITIONAL, side, states, side, field)
        known = self.log_weight(side, self.layers[side].known_features(states), field)
        return known - (self.log_normaliser(side, field) * ~states.isnan()).sum(1).double()

    def log_marginal(
        self,
        states: States,
        side: int = 0,
        other: Tensor | None = None,
        field: Tensor | None = None,
    ) -> Tensor:
        """Minus the free energy of one layer's states: the other layer is summed out.

        `other` may clamp that layer's units; those that are NaN in it are still summed out.
        `field` saves a product if the caller has it. NaN states then add nothing of their own.
        """
        field = self.field(side, states) if field is None else field
        bias, opposite = self.biases[side], self.opposite(side)
        if not isinstance(states, Tensor):
            result = self.log_normalisers(1, field) + torch.from_numpy(
                states @ bias.double().numpy()
            )
        elif self.coupling.has_cpu_kernels:
            what = kernels.LATERAL if self.is_lateral else kernels.MARGINAL
            result = self._by_kernel(what, side, states, opposite, field)
        else:
            slope = (bias + field) / 2 if self.is_lateral else bias
            result = self.log_weight(side, self.layers[side].known_features(states), slope).double()
            result += 0 if self.is_lateral else self.log_normalisers(opposite, field)
        if other is None or self.is_lateral:
            return result
        return result + self.log_probability(opposite, other.expand(len(field), -1), field)

    def log_joint(self, states: Tensor) -> Tensor:
        """Minus the energy of states of all units."""
        other = None if self.is_lateral else states[:, self.span(1)]
        return self.log_marginal(states[:, self.span(0)], 0, other)


def pad_missing(rows: Tensor, size: int) -> Tensor:
    """The rows, with NaN added on the right up to `size` columns."""
    extra = size - rows.shape[-1]
    return torch.nn.functional.pad(rows, (0, extra), value=torch.nan) if extra else rows


def has_gaps(states: States) -> bool:
    if not isinstance(states, Tensor):
        return False
    is_small = states.is_cpu and states.numel() <= _FEW_CELLS
    return math.isnan(states.numpy().min(initial=0) if is_small else states.sum())
