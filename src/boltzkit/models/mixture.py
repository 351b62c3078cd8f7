"""A mixture of independent units: a rough map of where a machine's modes lie.

It is the hot end of the annealing path and the proposal for jumps between modes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from torch import Tensor

from ..backends import random
from ..backends.layout import Path
from ..backends.products import product
from ..units import Categorical, Layer


@lru_cache(maxsize=16)
def _choice(n_components: int) -> Layer:
    """The component is itself a unit, whose field is the logits."""
    return Layer((Categorical(1, n_components),))


@dataclass(eq=False)
class Mixture:
    units: Layer  # whose own parameters the components share
    log_shares: Tensor
    fields: Tensor  # [component, column]

    def __len__(self) -> int:
        return len(self.log_shares)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Mixture":
        return Mixture(
            self.units.mapped(function), function(self.log_shares), function(self.fields)
        )

    def marginal(self, n_units: int) -> "Mixture":
        """The law of the leading units alone."""
        first = self.units.split(n_units)[0]
        return Mixture(first, self.log_shares, self.fields[:, : first.width].contiguous())

    @cached_property
    def _log_normalisers(self) -> Tensor:
        return self.units.log_normaliser(self.fields)

    @cached_property
    def offsets(self) -> Tensor:
        """Each component's log share, less its log-normaliser."""
        return self.log_shares - self.units.total_log_normaliser(self.fields).to(self.fields.dtype)

    @cached_property
    def mean(self) -> Tensor:
        return self.log_shares.exp() @ self.units.mean(self.fields)

    def path(self, betas: Tensor) -> Path:
        """For the kernels."""
        betas = betas.reshape(len(betas), -1)
        return Path(betas, self.fields, self.units.kernel_precisions(), self.offsets)

    def log_joint(self, states: Tensor, features: Tensor | None = None) -> Tensor:
        """log q(state, component), as [row, component]. The caller may have the features."""
        features = self.units.features(states) if features is None else features
        logits = product(features, self.fields.T, self.offsets)
        return logits + self.units.log_base(states)[:, None] if self.units.has_base else logits

    def log_density(self, states: Tensor) -> Tensor:
        return _choice(len(self)).total_log_normaliser(self.log_joint(states))

    def log_joint_of_known(self, rows: Tensor) -> Tensor:
        """The same as `log_joint`, for rows whose NaN cells are summed out."""
        summed = rows.isnan().to(rows.dtype) @ self._log_normalisers.T
        return self.log_joint(rows, self.units.known_features(rows)) + summed

    def draw(self, logits: Tensor, counters: Tensor) -> Tensor:
        """A state for each stream, from a component drawn by these logits."""
        u = random.uniform(counters, self.units.size + 1)
        chosen = _choice(len(self)).draw(logits, u[:, -1:])[:, 0].long()
        return self.units.draw(self.fields.index_select(0, chosen), u[:, :-1])
