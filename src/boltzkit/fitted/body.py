"""The part of a fitted model that works on unit states, and knows nothing of users' columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..couplings import States
from ..learning.trained import Trained
from ..likelihood.marginal import Marginals, Region
from ..models.machine import has_gaps
from ..sampling.independent import Draw as Draw
from ..units import Layer


class VisibleMeans(NamedTuple):
    means: Tensor  # of features that begin with the visible ones
    units: Layer | None  # whose variances go with the means; None for a point estimate


class Body(ABC):
    ROOM: ClassVar[float] = 0.25  # that a row's hidden means need, in units of `widest`
    TAKES_SPARSE: ClassVar[bool] = True
    STAYS_ON_HOST: ClassVar[bool] = False

    bottom: Trained  # the machine whose first layer holds the visible units, and which fills gaps

    @property
    @abstractmethod
    def hidden_sizes(self) -> list[int]:
        """From the bottom up."""

    @property
    @abstractmethod
    def widest(self) -> int:
        """The cells that one row needs on its way through the model."""

    @abstractmethod
    def hidden_means(self, states: States) -> Tensor:
        """The means of the top layer, from visible states with gaps."""

    @abstractmethod
    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        """The way back, from the top layer."""

    @property
    def device(self) -> torch.device:
        return self.bottom.machine.device

    @property
    def visible(self) -> Layer:
        return self.bottom.machine.visible

    @property
    def bottom_width(self) -> int:
        """The cells that one row needs while its gaps are inferred."""
        return self.bottom.machine.units.width

    def expect(self, states: Tensor, statistic: Callable[[Tensor], Tensor]) -> Tensor:
        """The conditional mean of a function of the visible units' mean features, at the gaps."""
        return self.bottom.conditional.expect(self.bottom.machine.with_latent(states), 0, statistic)

    def completions(self, states: Tensor, counters: Tensor, each: int, seed: int) -> Tensor:
        """Independent draws of the gaps, `each` in a row for every row of visible states.

        `seed` is the same for all of a table's chunks, for what a draw's rows have in common.
        """
        rows = self.bottom.machine.with_latent(states)
        return self.bottom.conditional.draws(rows, counters, each).flatten(0, 1)[
            :, : states.shape[1]
        ]

    def filled_features(self, states: States) -> States:
        """The visible features, with conditional means in the gaps."""
        layer = self.visible
        if not has_gaps(states):
            return layer.features(states)
        gappy = states.isnan().any(1)
        features, missing = layer.known_features(states), layer.per_column(states[gappy].isnan())
        means = self.expect(states[gappy], lambda x: x[:, : layer.width])
        features[gappy] += missing * means.to(states.dtype)
        return features


class Law(Body):
    """A body with a likelihood."""

    N_SWEEPS: ClassVar[int] = 1000  # for a sample, by default

    top: Trained  # the undirected machine that has the normaliser, and whose chains make samples

    @property
    def has_closed_form(self) -> bool:
        """Whether a complete row's likelihood needs no inference."""
        return False

    @abstractmethod
    def log_marginals(self, states: States, region: Region | None, seed: int) -> Marginals:
        """For each row, its log probability plus log Z."""

    @abstractmethod
    def sampler(self, given: Tensor, temperature: float, n_sweeps: int) -> Draw:
        """For independent rows that agree with the known cells of one row of states."""
