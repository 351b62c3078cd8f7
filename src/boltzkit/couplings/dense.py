"""A matrix of weights between two layers."""

from typing import ClassVar

from torch import Tensor

from ..backends.choice import uses_cpu_kernels
from ..backends.layout import plain_layout
from ..backends.prepared import Prepared
from ..backends.products import product
from ..units import Layer
from .protocol import Coupling, States


class Dense(Coupling):
    """On the CPU, a row's product has the same bits in any batch."""

    _IS_SYMMETRIC: ClassVar[bool] = False
    _kept: tuple[int, Prepared | None] = 0, None

    @property
    def prepared(self) -> Prepared:
        version, prepared = self._kept
        if prepared is None or version != self.version:
            prepared = Prepared(self.weights, self._IS_SYMMETRIC)
            self._kept = self.version, prepared
        return prepared

    def product(self, features: States, start: Tensor, side: int = 0) -> Tensor:
        if uses_cpu_kernels(self.weights):
            return self.prepared.fields(plain_layout(features.shape[1]), features, start, side)
        return product(features, self.weights.T if side else self.weights, start)

    def field(self, layer: Layer, states: States, start: Tensor, side: int) -> Tensor:
        if layer.layout is not None and uses_cpu_kernels(self.weights):
            return self.prepared.fields(layer.layout, states, start, side)
        return super().field(layer, states, start, side)

    def correlation(self, layer: Layer, states: Tensor, right: Tensor) -> Tensor:
        return layer.correlate(states, right)

    def field_on(self, columns: slice, features: Tensor, side: int) -> Tensor:
        return product(features, (self.weights.T if side else self.weights)[:, columns])
