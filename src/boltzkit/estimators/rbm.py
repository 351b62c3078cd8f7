"""The restricted Boltzmann machine."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from ..backends import random
from ..fitted.machines import Restricted
from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES, Chosen, Settings
from ..learning.trained import Trained
from ..models import shapes
from ..models.machine import Machine
from ..recipes import defaults, hidden_layers, tables
from ..recipes.hidden_layers import UnitType
from ..tables.schema import Schema
from . import parameters
from .isolation import isolated
from .parameters import HIDDEN_TYPES, Activation
from .undirected import Undirected


@dataclass(eq=False, repr=False)
class RBM(Undirected):
    """A restricted Boltzmann machine: visible and hidden units, coupled only across the layers.

    Args:
        n_hidden: The number of hidden units. By default `fit` starts with plenty, and drops
            those that it leaves idle.
        hidden: "auto", "binary", "spin", "gaussian", "relu", "drelu", or your own `Units`.
        rule: "pcd", "cd" or "exact" for the likelihood; "cross_entropy" or "mse" for the
            reconstruction error. "auto" is "pcd", or pseudo-likelihood with ordered numbers.
        activation: For "mse": the hidden layer's, or a (visible, hidden) pair.
        mask: Columns by hidden units, 0 where there is no weight.

    The training parameters, which all models share, are in docs/api.md.
    """

    n_hidden: int | None = None
    _: KW_ONLY
    hidden: UnitType = "auto"
    rule: str = "auto"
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
        return model._adopt_given(
            model._two_valued_columns(len(a)), weights, np.concatenate([a, b])
        )

    @property
    @isolated
    def weights_(self) -> np.ndarray:
        """Visible by hidden. A categorical column has a row for each of its categories."""
        return self._model.in_users_order(self._machine.weights)

    @property
    @isolated
    def visible_bias_(self) -> np.ndarray:
        return self._model.in_users_order(self._machine.biases[0])

    @property
    def hidden_bias_(self) -> np.ndarray:
        return self._machine.biases[1].cpu().numpy().copy()

    def _choices(self) -> Chosen:
        parameters.unit_type(self.hidden, (*HIDDEN_TYPES, "drelu"))
        if self.n_hidden is not None:
            parameters.whole("n_hidden", self.n_hidden, 1, shapes.MOST_WEIGHTS)
        rules = "auto", *LIKELIHOOD_RULES, *RECONSTRUCTION_RULES
        rule = "pcd" if parameters.one_of("rule", self.rule, rules) == "auto" else self.rule
        if self.activation is not None and rule != "mse":
            raise ValueError(
                "activation is for rule='mse'. For other rules, choose the hidden units."
            )
        return self._chosen(rule) | {"activations": parameters.activations(self.activation)}

    def _has_free_size(self) -> bool:
        return self.n_hidden is None and self.mask is None

    def _table_shape(self, schema: Schema) -> tables.Shape | None:
        if tables.is_called_for(schema, vars(self)):
            return tables.Shape(int(self.n_hidden or tables.N_RESTRICTED), is_restricted=True)
        return None

    def _untrained(self, schema: Schema, start: shapes.Start, seed: int) -> Machine:
        visible, activation = schema.layer, parameters.activations(self.activation)[1]
        size = int(self.n_hidden or defaults.n_hidden(visible.width))
        shapes.check_size(visible.width, size)
        if self.hidden == "drelu" and not visible.is_discrete:
            raise ValueError(
                "hidden='drelu' needs discrete columns: beside real-valued ones, the model could "
                "not be normalised. Use hidden='relu', or visible='categorical' for codes."
            )
        # Beside units of unknown tails, Gaussian hidden ones could make Z infinite.
        pairs_real_units = self.rule in ("auto", "pcd") and not schema.has_own_types
        n_real = len(schema.numbers.low) if pairs_real_units and schema.numbers else 0
        hidden, mask = hidden_layers.layer(size, self.hidden, activation, n_real), None
        if self.mask is not None:
            mask = parameters.mask(self.mask, (len(schema.columns), size))[schema.place_of_feature]
        seed = random.derive(seed, "weights")
        return shapes.restricted(visible, hidden, start, mask, seed, hidden_layers.activity)

    def _body(self, trained: Trained, settings: Settings) -> Restricted:
        return Restricted(trained, settings.activations)
