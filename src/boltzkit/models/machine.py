"""The undirected machine. The BM, the RBM and the DBM are shapes of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..kernels.coupling import Coupling, is_sparse
from ..kernels.dense import product
from ..units import Layer

_LARGE = 2**17  # weights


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

    def __post_init__(self) -> None:
        self._single: Machine | None = None  # the original, if this is a large float64 copy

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
    def coupling(self) -> Coupling:
        return Coupling(self.weights)

    def weights_changed(self) -> None:
        """Call after writing to `weights`, to drop the copies made for speed."""
        self.__dict__.pop("coupling", None)
        self._copies.clear()

    @cached_property
    def _copies(self) -> dict[torch.dtype | torch.device, "Machine"]:
        return {}

    def to(self, where: torch.dtype | torch.device) -> "Machine":
        if where in (self.weights.dtype, self.device):
            return self
        if where not in self._copies:
            weights, bias, precision = (
                x.to(where) for x in (self.weights, self.bias, self.precision)
            )
            mask = None if self.mask is None else self.mask.to(weights.device)
            self._copies[where] = replace(
                self, weights=weights, bias=bias, precision=precision, mask=mask
            )
            if where == torch.float64 and weights.is_cpu and weights.numel() >= _LARGE:
                self._copies[where]._single = self
        return self._copies[where]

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

    def field_of_features(self, side: int, features: Tensor) -> Tensor:
        bias = self.bias[self.columns(self.opposite(side))]
        return product(features, self.weights.T if side else self.weights, bias)

    def field(self, side: int, states: Tensor) -> Tensor:
        """The field that these states of layer `side` give the opposite layer."""
        layer, bias = self.layers[side], self.bias[self.columns(self.opposite(side))]
        if self._single is not None and layer.is_discrete:
            # Float32 is good to 1e-6 here, and this kernel gives a row the same sum in any batch.
            return self._single.coupling.fields(
                layer.layout, states.float(), bias.float(), side
            ).double()
        if is_sparse(layer.layout, states, len(bias)):
            return self.coupling.fields(layer.layout, states, bias, side)
        return self.field_of_features(side, layer.features(states))

    def reconstruction_field(self, states: Tensor) -> Tensor:
        """The field on the first layer that its own states cause, with the second at its means."""
        field = self.field(0, states)
        return field if self.is_lateral else self.field_of_features(1, self.mean(1, field))

    def mean(self, side: int, field: Tensor) -> Tensor:
        return self.layers[side].mean(field, self.precision[self.columns(side)])

    def draw(self, side: int, field: Tensor, u: Tensor) -> Tensor:
        return self.layers[side].draw(field, self.precision[self.columns(side)], u)

    def log_normaliser(self, side: int, field: Tensor) -> Tensor:
        return self.layers[side].log_normaliser(field, self.precision[self.columns(side)])

    def log_weight(self, side: int, features: Tensor, field: Tensor) -> Tensor:
        return self.layers[side].log_weight(features, field, self.precision[self.columns(side)])

    def log_probability(self, side: int, states: Tensor, field: Tensor) -> Tensor:
        """Of one layer's states, given their field. NaN cells are summed out."""
        known = self.log_weight(side, self.layers[side].known_features(states), field)
        return known - (self.log_normaliser(side, field) * ~states.isnan()).sum(1)

    def log_marginal(
        self,
        states: Tensor,
        side: int = 0,
        other: Tensor | None = None,
        field: Tensor | None = None,
    ) -> Tensor:
        """Minus the free energy of one layer's states: the other layer is summed out.

        `other` may clamp that layer's units; those that are NaN in it are still summed out.
        `field` saves a product if the caller has it.
        """
        features, bias = self.layers[side].features(states), self.bias[self.columns(side)]
        field = self.field(side, states) if field is None else field
        if self.is_lateral:
            return self.log_weight(0, features, (bias + field) / 2)
        own, summed = self.log_weight(side, features, bias), self.log_normaliser(1 - side, field)
        if other is None:
            return own + summed.sum(-1)
        clamped = self.log_weight(1 - side, self.layers[1 - side].known_features(other), field)
        return own + clamped + (summed * other.isnan()).sum(-1)

    def log_joint(self, states: Tensor) -> Tensor:
        """Minus the energy of states of all units."""
        other = None if self.is_lateral else states[:, self.span(1)]
        return self.log_marginal(states[:, self.span(0)], 0, other)


def pad_missing(rows: Tensor, size: int) -> Tensor:
    """The rows, with NaN added on the right up to `size` columns."""
    extra = size - rows.shape[-1]
    return torch.nn.functional.pad(rows, (0, extra), value=torch.nan) if extra else rows
