"""The restricted Boltzmann machine."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..kernels import random
from ..learning import defaults
from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES
from ..models import shapes
from ..models.activation import activate
from ..models.machine import Machine, States, has_gaps
from . import hidden as hidden_layers
from . import parameters
from .isolation import isolated
from .parameters import HIDDEN_TYPES, Activation
from .undirected import Undirected


@dataclass(eq=False, repr=False)
class RBM(Undirected):
    """A restricted Boltzmann machine: visible and hidden units, coupled only across the layers.

    Args:
        n_hidden: The number of hidden units. By default it follows the number of columns.
        hidden: "auto", "binary", "spin", "gaussian" or "relu".
        rule: "pcd", "cd" or "exact" for the likelihood; "cross_entropy" or "mse" for the
            reconstruction error.
        activation: For "mse": the hidden layer's, or a (visible, hidden) pair.
        mask: Columns by hidden units, 0 where there is no weight.

    The training parameters, which all models share, are in docs/api.md.
    """

    n_hidden: int | None = None
    _: KW_ONLY
    hidden: str = "auto"
    rule: str = "pcd"
    activation: Activation = None
    mask: Any = None

    @classmethod
    @isolated
    def from_parameters(
        cls, weights: Any, visible_bias: Any, hidden_bias: Any, **params: Any
    ) -> Self:
        """A fitted model with energy -a.v - b.h - v'Wh. The units are binary by default."""
        weights, a, b = (parameters.array(x) for x in (weights, visible_bias, hidden_bias))
        if weights.ndim != 2 or not weights.size or (a.shape + b.shape) != weights.shape:
            raise ValueError(
                f"weights must be visible by hidden, with a bias for each unit, but the shapes "
                f"are {weights.shape}, {a.shape} and {b.shape}."
            )
        params["n_hidden"] = len(b)
        model = cls(**params)
        return model._adopt_parameters(len(a), weights, np.concatenate([a, b]))

    @property
    @isolated
    def weights_(self) -> np.ndarray:
        """Visible by hidden. A categorical column has a row for each of its categories."""
        return self._public(self._machine.weights)

    @property
    @isolated
    def visible_bias_(self) -> np.ndarray:
        return self._public(self._machine.biases[0])

    @property
    def hidden_bias_(self) -> np.ndarray:
        return self._machine.biases[1].cpu().numpy().copy()

    def _choices(self) -> dict[str, Any]:
        parameters.one_of("hidden", self.hidden, HIDDEN_TYPES)
        if self.n_hidden is not None:
            parameters.whole("n_hidden", self.n_hidden, 1, shapes.MOST_WEIGHTS)
        rule = parameters.one_of("rule", self.rule, LIKELIHOOD_RULES + RECONSTRUCTION_RULES)
        if self.activation is not None and rule != "mse":
            raise ValueError(
                "activation is for rule='mse'. For other rules, choose the hidden units."
            )
        return self._chosen(rule) | {"activations": parameters.activations(self.activation)}

    def _untrained(self, start: shapes.Start) -> Machine:
        schema, visible = self._schema, self._schema.layer
        size = int(self.n_hidden or defaults.n_hidden(visible.width))
        shapes.check_size(visible.width, size)
        n_real = len(schema.places) - schema.n_discrete if self.rule == "pcd" else 0
        hidden = hidden_layers.layer(
            size, self.hidden, parameters.activations(self.activation)[1], n_real
        )
        mask = None
        if self.mask is not None:
            mask = hidden_layers.checked_mask(self.mask, (len(schema.columns), size))
            mask = mask[schema.place_of_unit][visible.unit_of_column]
        return shapes.restricted(visible, hidden, start, mask, random.derive(self._seed, "weights"))

    @property
    def _n_features_out(self) -> int:
        return self._machine.layers[1].size

    def _hidden_means(self, states: States) -> Tensor:
        machine, name = self._machine, self.settings_.activations[1]
        if not has_gaps(states):
            return activate(machine, 1, name, machine.field(0, states), overwrite=True)
        if name is not None:
            field = machine.field_of_features(0, self._filled_features(states))
            return activate(machine, 1, name, field)
        means, gappy = machine.mean(1, machine.field(0, states.nan_to_num())), states.isnan().any(1)
        means[gappy] = self._trained.conditional.expect(states[gappy], 1, torch.clone).float()
        return means

    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        machine = self._machine
        field = machine.field_of_features(1, hidden)
        return activate(machine, 0, self.settings_.activations[0], field, True), machine.precision
