"""The parameters of a stack of RBMs, and of one that is unrolled into a network."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES, Chosen, Settings
from ..learning.trained import Trained
from ..models import network as networks
from ..models import shapes
from ..recipes import hidden_layers
from ..recipes.fine_tuning import RATES, FineTuning
from ..recipes.greedy import fit_stack
from ..recipes.hidden_layers import UnitType
from ..tables.source import Source
from ..units import Layer
from . import parameters
from .base import Estimator
from .isolation import isolated
from .parameters import HIDDEN_TYPES, Activation
from .run import Run


@dataclass(eq=False, repr=False)
class Stack(Estimator):
    hidden_sizes: Sequence[int] = (256, 256)
    _: KW_ONLY
    hidden: UnitType | Sequence[UnitType] = "auto"
    rule: str | Sequence[str] = "cd"
    activation: Activation = None
    fine_tune: str | None = "backprop"
    n_fine_tune_updates: int | None = None
    fine_tune_learning_rate: float | None = None

    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("backprop", None)

    @property
    def settings_(self) -> list[Settings]:
        """One for each layer."""
        return self._model.settings

    @property
    @isolated
    def weights_(self) -> list[np.ndarray]:
        """The weights of the upward pass, each lower by upper."""
        first, *rest = self._model.body.upward_weights
        return [self._model.in_users_order(first), *(x.cpu().numpy().copy() for x in rest)]

    def _layer_choices(self) -> list[Chosen]:
        n_layers = len(parameters.sizes(self.hidden_sizes, 1))
        rules = parameters.rules(self.rule, LIKELIHOOD_RULES + RECONSTRUCTION_RULES, n_layers)
        visible, hidden = parameters.activations(self.activation)
        # A layer's visible side is the hidden side of the one below.
        pairs = [(visible, hidden), *[(hidden, hidden)] * (n_layers - 1)]
        return [
            self._chosen(rule) | ({"activations": pair} if rule == "mse" else {})
            for rule, pair in zip(rules, pairs, strict=True)
        ]

    def _hidden_layers(self) -> list[Layer]:
        sizes = parameters.sizes(self.hidden_sizes, 1)
        kinds = parameters.for_each_layer("hidden", self.hidden, len(sizes))
        activation = parameters.activations(self.activation)[1]
        return [
            hidden_layers.layer(size, parameters.unit_type(kind, HIDDEN_TYPES), activation)
            for size, kind in zip(sizes, kinds, strict=True)
        ]

    def _fine_tuning(self) -> FineTuning:
        n_updates, rate = self.n_fine_tune_updates, self.fine_tune_learning_rate
        parameters.one_of("fine_tune", self.fine_tune, self._FINE_TUNES)
        if n_updates is not None:
            parameters.whole("n_fine_tune_updates", n_updates, 0)
        if rate is not None:
            parameters.number("fine_tune_learning_rate", rate, zero=False)
        return FineTuning(n_updates, rate, self.batch_size, self.n_sweeps)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._layer_choices()
        self._fine_tuning()
        for below, above in itertools.pairwise(self._hidden_layers()):
            shapes.check_size(below.size, above.size)

    def _greedy(
        self, source: Source, run: Run, depth: int | None = None, top_samples: bool = False
    ) -> tuple[list[Trained], list[Settings]]:
        """Train the first `depth` layers, or all. The first one will fill gaps."""
        hidden, chosen = self._hidden_layers()[:depth], self._layer_choices()[:depth]
        visible, samplers = source.rows.schema.layer, (0, len(hidden) - 1 if top_samples else 0)
        return fit_stack(visible, hidden, chosen, source, run, run.seed, samplers, search=source)


@dataclass(eq=False, repr=False, kw_only=True)
class Unrolled(Stack):
    fine_tune_optimizer: str = "adam"
    dropout: float = 0.0
    early_stopping: bool = False

    def _fine_tuning(self) -> FineTuning:
        return replace(
            super()._fine_tuning(),
            optimizer=parameters.one_of("fine_tune_optimizer", self.fine_tune_optimizer, RATES),
            dropout=parameters.number("dropout", self.dropout, below=1),
            early_stopping=parameters.one_of("early_stopping", self.early_stopping, (True, False)),
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._activations()

    def _activations(self) -> list[str]:
        chosen = parameters.activations(self.activation)[1]
        return [networks.hidden_activation(layer, chosen) for layer in self._hidden_layers()]

    def _encoder(self, stack: list[Trained]) -> networks.Network:
        return networks.encoder([trained.machine for trained in stack], self._activations())
