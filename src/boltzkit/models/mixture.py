"""A mixture of independent units: a rough map of where a machine's modes lie.

It is the hot end of the annealing path and the proposal for jumps between modes.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from torch import Tensor

from ..kernels import random
from ..kernels.layout import Path
from ..kernels.products import product
from ..units import Categorical, Layer


@lru_cache(maxsize=16)
def _choice(n_components: int) -> Layer:
    """The component is itself a unit, whose field is the logits."""
    return Layer((Categorical(1, n_components),))


@dataclass(eq=False)
class Mixture:
    units: Layer
    log_shares: Tensor
    fields: Tensor  # [component, column]
    precision: Tensor  # shared by the components

    def __len__(self) -> int:
        return len(self.log_shares)

    def marginal(self, first: Layer) -> "Mixture":
        """The law of the leading units alone."""
        fields = self.fields[:, : first.width].contiguous()
        return Mixture(first, self.log_shares, fields, self.precision[: first.width])

    @cached_property
    def _log_normalisers(self) -> Tensor:
        return self.units.log_normaliser(self.fields, self.precision)

    @cached_property
    def offsets(self) -> Tensor:
        return self.log_shares - self.units.log_normalisers(self.fields, self.precision).to(
            self.fields.dtype
        )

    @cached_property
    def mean(self) -> Tensor:
        return self.log_shares.exp() @ self.units.mean(self.fields, self.precision)

    def path(self, betas: Tensor) -> Path:
        return Path(betas.reshape(len(betas), -1), self.fields, self.precision, self.offsets)

    def log_joint(self, states: Tensor) -> Tensor:
        """log q(state, component), as [row, component]."""
        return self.log_joint_of_features(self.units.features(states))

    def log_density(self, states: Tensor) -> Tensor:
        return _choice(len(self)).log_normalisers(self.log_joint(states), None)

    def log_joint_of_features(self, features: Tensor) -> Tensor:
        logits = product(features, self.fields.T, self.offsets)
        if self.units.is_discrete:
            return logits
        return logits - (features.square() @ self.precision)[:, None] / 2

    def log_joint_of_known(self, rows: Tensor) -> Tensor:
        """The same for rows whose NaN cells are summed out."""
        summed = rows.isnan().to(rows.dtype) @ self._log_normalisers.T
        return self.log_joint_of_features(self.units.known_features(rows)) + summed

    def draw(self, logits: Tensor, counters: Tensor) -> Tensor:
        """A state for each stream, from a component drawn by these logits."""
        u = random.uniform(counters, self.units.size + 1)
        chosen = _choice(len(self)).draw(logits, None, u[:, -1:])[:, 0].long()
        return self.units.draw(self.fields.index_select(0, chosen), self.precision, u[:, :-1])
