"""The deep Boltzmann machine."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from torch import Tensor

from ..backends import random
from ..fitted.machines import Deep, OneMachine
from ..fitted.model import Fitted
from ..learning.learner import MachineLearner
from ..learning.loop import Learner
from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES, Chosen, Settings
from ..learning.trained import Trained
from ..models import shapes
from ..models.machine import Machine
from ..recipes import deep_start, hidden_layers
from ..recipes.hidden_layers import UnitType
from ..tables.schema import Schema
from ..tables.source import Source
from ..units import Layer
from . import parameters
from .fitting import Inputs
from .isolation import isolated
from .run import Run
from .undirected import Undirected


@dataclass(eq=False, repr=False)
class DBM(Undirected):
    """A deep Boltzmann machine: undirected layers, each coupled to its neighbours.

    Args:
        hidden_sizes: The sizes of two or more hidden layers, from the bottom up.
        hidden: "auto" (binary), "binary" or "spin".
        pretrain: Start from a briefly trained stack of RBMs. Without that, the upper layers stay
            nearly idle, though the likelihood bound can be a little higher.
        rule: The pre-training rule, or one a layer. Joint training then uses persistent chains,
            unless the rule is "exact". Without pre-training, it is the joint rule.

    The training parameters, which all models share, are in docs/api.md.
    """

    hidden_sizes: Sequence[int] = (256, 128)
    _: KW_ONLY
    hidden: UnitType = "auto"
    pretrain: bool = True
    rule: str | Sequence[str] = "pcd"

    @property
    @isolated
    def weights_(self) -> list[np.ndarray]:
        """For each pair of neighbouring layers, lower by upper."""
        places, weights = self._model.body.places, self._machine.weights
        return self._arrays([shapes.deep_block(weights, places, i) for i in range(len(places) - 1)])

    @property
    @isolated
    def biases_(self) -> list[np.ndarray]:
        """For each layer, from the visible one up."""
        places, biases = self._model.body.places, self._machine.biases
        return self._arrays([biases[i % 2][place] for i, place in enumerate(places)])

    def _arrays(self, tensors: list[Tensor]) -> list[np.ndarray]:
        first, *rest = tensors
        return [self._model.in_users_order(first), *(x.cpu().numpy().copy() for x in rest)]

    def _hidden_layers(self) -> list[Layer]:
        kind = parameters.unit_type(self.hidden, ("auto", "binary", "spin"))
        return [hidden_layers.layer(size, kind) for size in parameters.sizes(self.hidden_sizes, 2)]

    def _rules(self) -> list[str]:
        options = LIKELIHOOD_RULES + (RECONSTRUCTION_RULES if self.pretrain else ())
        return parameters.rules(self.rule, options, len(self._hidden_layers()))

    def _choices(self) -> Chosen:
        parameters.one_of("pretrain", self.pretrain, (True, False))
        rules = self._rules()
        return self._chosen("pcd" if self.pretrain and set(rules) != {"exact"} else rules[0])

    def _untrained(self, schema: Schema, start: shapes.Start, seed: int) -> Machine:
        assert not isinstance(start, shapes.Given)
        seed = random.derive(seed, "weights")
        activities = hidden_layers.activity, hidden_layers.deep_activity()
        return shapes.deep(schema.layer, self._hidden_layers(), start, seed, *activities)

    def _body(self, trained: Trained, settings: Settings) -> Deep:
        return Deep(trained)

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[OneMachine]:
        start = self._untrained(source.rows.schema, source.means, run.seed)
        rules, hidden = self._rules() if self.pretrain else None, self._hidden_layers()
        chosen, seed = self._choices(), run.seed
        trained, settings = deep_start.fit_deep(start, hidden, chosen, rules, source, run, seed)
        return run.result(source, Deep(trained), [settings])

    def _view(self, learner: Learner, source: Source, seed: int) -> object:
        is_joint = isinstance(learner, MachineLearner) and learner.machine.n_latent
        return super()._view(learner, source, seed) if is_joint else learner.snapshot()
