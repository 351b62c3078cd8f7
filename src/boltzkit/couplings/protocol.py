"""What a coupling must provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Self

from scipy.sparse import csr_array
from torch import Tensor

from ..backends.prepared import Prepared
from ..backends.products import add_transpose
from ..units import Layer

type States = Tensor | csr_array  # The latter is for complete rows of bits on the CPU.


class Coupling(ABC):
    """The weights W join the features f of side 0 and g of side 1, in the energy's term -f' W g.

    `weights` are the learned values in the form's own storage. Gradients have their shape, and
    `mask` is False where one is held at zero.
    """

    CHAINS_AT_ONCE: ClassVar[int] = 1  # A sweep of fewer takes as long.

    def __init__(self, weights: Tensor, mask: Tensor | None = None) -> None:
        # An inference tensor counts no changes, and could not be trained.
        self.weights, self.mask = weights.clone() if weights.is_inference() else weights, mask
        self._n_unseen_writes = 0

    def __reduce__(self) -> tuple[type, tuple[Tensor, Tensor | None]]:
        return type(self), (self.weights, self.mask)

    def with_weights(self, weights: Tensor) -> Self:
        return type(self)(weights, None if self.mask is None else self.mask.to(weights.device))

    @property
    def version(self) -> int:
        """It rises with every change of the weights. Copies made for speed are kept by it."""
        return self.weights._version + self._n_unseen_writes

    def mark_changed(self) -> None:
        """Report a write that PyTorch does not see: that of a kernel or a CUDA graph."""
        self._n_unseen_writes += 1

    @property
    def prepared(self) -> Prepared | None:
        """The kernels take the weights in this object. It is None if they do not know this form."""
        return None

    @property
    def fan_in(self) -> float:
        """A typical unit has this many inputs."""
        return math.sqrt(self.weights.numel())

    @abstractmethod
    def product(self, features: States, start: Tensor, side: int = 0) -> Tensor:
        """Return start + the field that these features of one side give the other."""

    def field(self, layer: Layer, states: States, start: Tensor, side: int) -> Tensor:
        """Do the same from the states of a layer."""
        return self.product(layer.features(states), start, side)

    @abstractmethod
    def correlation(self, layer: Layer, states: Tensor, right: Tensor) -> Tensor:
        """Return features(states)' right, for each of the weights."""

    def correlation_both_ways(self, layer: Layer, states: Tensor, right: Tensor) -> Tensor:
        """Add the transpose: within one layer, a weight enters the fields of both its units."""
        return add_transpose(self.correlation(layer, states, right))

    def strongest_columns(self, count: int) -> Tensor:
        """Return the columns of W that have the largest norms, as rows."""
        return self.weights[:, self.weights.square().sum(0).argsort(descending=True)[:count]].T

    def independent_runs(self, layer: Layer) -> Iterator[slice]:
        """Yield runs of a layer's units that are not coupled to each other, to redraw together."""
        yield slice(0, layer.size)

    @abstractmethod
    def field_on(self, columns: slice, features: Tensor, side: int) -> Tensor:
        """Return some columns of the field that features of one side give the other."""
