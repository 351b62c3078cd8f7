"""The bodies that are one undirected machine."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..couplings import States
from ..learning.settings import Activations
from ..learning.trained import Trained
from ..likelihood.marginal import Marginals, Region, log_marginals
from ..models import shapes
from ..models.activation import activate
from ..models.machine import Machine, has_gaps, pad_missing
from ..sampling import mean_field
from .body import Draw, Law, VisibleMeans
from .decoder import Decoder


@dataclass(eq=False)
class OneMachine(Law):
    bottom: Trained

    def __post_init__(self) -> None:
        self.top = self.bottom

    @property
    def machine(self) -> Machine:
        return self.bottom.machine

    @property
    def widest(self) -> int:
        return self.machine.units.width

    @property
    def has_closed_form(self) -> bool:
        return not self.machine.n_latent

    def log_marginals(self, states: States, region: Region | None, seed: int) -> Marginals:
        return log_marginals(self.bottom.conditional, states, region)

    def sampler(self, given: Tensor, temperature: float, n_sweeps: int) -> Draw:
        return self.bottom.sampler(given, temperature, n_sweeps)


@dataclass(eq=False)
class Restricted(OneMachine):
    activations: Activations = (None, None)

    @property
    def hidden_sizes(self) -> list[int]:
        return [self.machine.layers[1].size]

    def hidden_means(self, states: States) -> Tensor:
        machine, name = self.machine, self.activations[1]
        if not has_gaps(states):
            return activate(machine, 1, name, machine.field(0, states), overwrite=True)
        if name is not None:
            field = machine.field_of_features(0, self.filled_features(states))
            return activate(machine, 1, name, field)
        means, gappy = machine.mean(1, machine.field(0, states.nan_to_num())), states.isnan().any(1)
        means[gappy] = self.bottom.conditional.expect(states[gappy], 1, torch.clone).float()
        return means

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        machine = self.machine
        field = machine.field_of_features(1, hidden)
        return VisibleMeans(activate(machine, 0, self.activations[0], field, True), machine.visible)


class Connected(OneMachine):
    TAKES_SPARSE = False  # Inference here needs dense rows.

    @property
    def hidden_sizes(self) -> list[int]:
        return [self.machine.n_latent]

    def hidden_means(self, states: States) -> Tensor:
        n_hidden, rows = self.machine.n_latent, self.machine.with_latent(states)
        if not n_hidden:
            raise ValueError("A machine with no hidden units has no features. Set n_hidden.")
        return self.bottom.conditional.expect(rows, 0, lambda x: x[:, -n_hidden:]).float()

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        rows = torch.cat([pad_missing(hidden[:, :0], self.machine.n_visible), hidden], 1)
        return VisibleMeans(self.bottom.conditional.expect(rows, 0, torch.clone), None)


class Deep(OneMachine):
    """Even layers lie on the machine's first side and odd ones on its second, a block each."""

    ROOM = 4  # for the fields, means and clamps of mean-field inference

    @property
    def hidden_sizes(self) -> list[int]:
        return shapes.deep_sizes(self.machine)

    @property
    def places(self) -> list[slice]:
        """Each layer's columns within its side."""
        return shapes.deep_columns([self.machine.visible.width, *self.hidden_sizes])

    def hidden_means(self, states: States) -> Tensor:
        sizes, start = self.hidden_sizes, self.bottom.find_base().mean
        return mean_field.infer(self.machine, states, start).means[len(sizes) % 2][:, -sizes[-1] :]

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder.fit(self.bottom, self.hidden_sizes[-1], self.hidden_means)

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        return VisibleMeans(self._decoder(hidden), self.machine.visible)
