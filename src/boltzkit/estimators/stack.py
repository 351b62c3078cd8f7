"""What the deep models share: a stack of RBMs, trained greedily."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from ..data.source import Source
from ..kernels import random
from ..learning import layerwise
from ..learning.learner import Data, MachineLearner
from ..learning.loop import Stage
from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES
from ..learning.trained import Trained, finish
from ..learning.wake_sleep import WakeSleep
from ..models import shapes
from ..models.belief_net import BeliefNet
from ..models.machine import Machine
from ..units import Layer
from . import hidden as hidden_layers
from . import parameters
from .isolation import isolated
from .parameters import HIDDEN_TYPES, Activation
from .run import Run
from .transformer import Transformer

_WAKE_SLEEP_SLOWER = 5  # than greedy training, whose result it must not wash away


@dataclass(eq=False, repr=False)
class Stack(Transformer):
    hidden_sizes: Sequence[int] = (256, 256)
    _: KW_ONLY
    hidden: str | Sequence[str] = "auto"
    rule: str | Sequence[str] = "cd"
    activation: Activation = None
    fine_tune: str | None = "backprop"
    n_fine_tune_updates: int | None = None
    fine_tune_learning_rate: float | None = None

    _STATE: ClassVar[tuple[str, ...]] = (*Transformer._STATE, "_first")
    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("backprop", None)

    def _layer_choices(self) -> list[dict[str, Any]]:
        n_layers = len(parameters.sizes(self.hidden_sizes, 1))
        rules = parameters.for_each_layer(
            "rule", self.rule, LIKELIHOOD_RULES + RECONSTRUCTION_RULES, n_layers
        )
        visible, hidden = parameters.activations(self.activation)
        # A layer's visible side is the hidden side of the one below.
        pairs = [(visible, hidden), *[(hidden, hidden)] * (n_layers - 1)]
        return [
            self._chosen(rule) | ({"activations": pair} if rule == "mse" else {})
            for rule, pair in zip(rules, pairs, strict=True)
        ]

    def _hidden_layers(self) -> list[Layer]:
        sizes = parameters.sizes(self.hidden_sizes, 1)
        kinds = parameters.for_each_layer("hidden", self.hidden, HIDDEN_TYPES, len(sizes))
        activation = parameters.activations(self.activation)[1]
        return [
            hidden_layers.layer(size, kind, activation)
            for size, kind in zip(sizes, kinds, strict=True)
        ]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._layer_choices()
        sizes = [layer.size for layer in self._hidden_layers()]
        for below, above in itertools.pairwise(sizes):
            shapes.check_size(below, above)
        parameters.one_of("fine_tune", self.fine_tune, self._FINE_TUNES)
        if self.n_fine_tune_updates is not None:
            parameters.whole("n_fine_tune_updates", self.n_fine_tune_updates, 0)
        if self.fine_tune_learning_rate is not None:
            parameters.number("fine_tune_learning_rate", self.fine_tune_learning_rate, zero=False)

    def _greedy(
        self, source: Source, run: Run, depth: int | None = None, top_samples: bool = False
    ) -> list[Trained]:
        """Train the first `depth` layers, or all. The first one will fill gaps."""
        hidden, chosen = self._hidden_layers()[:depth], self._layer_choices()[:depth]
        stack, settings = layerwise.fit_stack(
            self._schema.layer,
            hidden,
            chosen,
            source,
            run,
            self._seed,
            (0, top_samples * (len(hidden) - 1)),
        )
        self.settings_ = settings
        if stack:
            self._first: Trained = stack[0]
        return stack

    def _wake_sleep(
        self, net: BeliefNet, top: Trained, top_data: Data, source: Source, run: Run
    ) -> tuple[BeliefNet, Trained]:
        greedy = self.settings_[-1]
        n_updates = self.n_fine_tune_updates
        n_updates = -(-greedy.n_updates // 3) if n_updates is None else n_updates
        rate = self.fine_tune_learning_rate or greedy.learning_rate / _WAKE_SLEEP_SLOWER
        rule = "cd" if greedy.rule in ("cd", *RECONSTRUCTION_RULES) else "pcd"
        settings = replace(
            greedy,
            rule=rule,
            learning_rate=rate,
            n_updates=greedy.n_updates + n_updates,
            activations=(None, None),
            n_sweeps=self.n_sweeps or 10,
        )
        seed = random.derive(self._seed, "wake-sleep")
        top_learner = MachineLearner(top.machine.copy(), settings, top_data, seed)
        top_learner.start_chains_at(top.chains)
        net = BeliefNet([x.copy() for x in net.up], [x.copy() for x in net.down])
        bottom = self._first.machine if source.gaps_a_row is not None and net.up else None
        learner = WakeSleep(net, top_learner, bottom, seed)
        run.train(
            Stage("Wake-sleep", learner, source.batches(settings.batch_size), n_updates, rate)
        )
        return net, finish(top_learner, top_data, seed)

    @property
    def _bottom(self) -> Trained:
        self._check_fitted()
        return self._first

    @property
    @abstractmethod
    def _upward_weights(self) -> list[Tensor]: ...

    @property
    @isolated
    def weights_(self) -> list[np.ndarray]:
        """The weights of the upward pass, each lower by upper."""
        self._check_fitted()
        first, *rest = (weights.cpu().numpy().copy() for weights in self._upward_weights)
        return [first[self._schema.feature_order], *rest]

    @property
    def hidden_sizes_(self) -> list[int]:
        self._check_fitted()
        return [weights.shape[1] for weights in self._upward_weights]

    @property
    def _n_features_out(self) -> int:
        return self.hidden_sizes_[-1]

    @property
    def _activations(self) -> list[str | None]:
        return [settings.activations[1] for settings in self.settings_]

    @staticmethod
    def _widest_of(machines: Sequence[Machine]) -> int:
        return max(machine.units.width for machine in machines)
