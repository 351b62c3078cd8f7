"""A stack that predicts a class, by backpropagation or generatively."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d
from torch import Tensor, nn

from ..data.codes import label_numbers
from ..data.columns import MOST_STATED_CATEGORIES, plain
from ..data.source import Source
from ..kernels import random
from ..learning import layerwise, tuning
from ..learning.mixture import N_ROWS
from ..learning.trained import Trained, belief_sampler
from ..models import network as networks
from ..models import shapes
from ..models.belief_net import BeliefNet
from ..models.machine import pad_missing
from ..units import Categorical, Layer
from . import parameters
from .isolation import isolated
from .parameters import RandomState
from .run import Run
from .sampler import Sampler
from .supervised import Supervised

_LABEL_SMOOTHING = 0.02


class _FreeEnergies(nn.Module):
    """Minus the top RBM's free energy for each label, given the layer below it."""

    def __init__(self, top: Trained) -> None:
        super().__init__()
        machine, n_classes = top.machine, top.machine.layers[0].blocks[-1].n_states
        self.hidden, visible = machine.layers[1], machine.layers[0].width
        self.weights, self.label_weights = (
            nn.Parameter(x.clone()) for x in machine.weights.split([visible - n_classes, n_classes])
        )
        self.label_bias, self.hidden_bias = (
            nn.Parameter(x.clone())
            for x in machine.bias[visible - n_classes :].tensor_split([n_classes])
        )

    def forward(self, x: Tensor) -> Tensor:
        field = torch.addmm(self.hidden_bias, x, self.weights)
        precision = torch.ones_like(self.hidden_bias)
        each = [
            self.hidden.log_normaliser(field + row, precision).sum(1) for row in self.label_weights
        ]
        return torch.stack(each, 1) + self.label_bias


@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(ClassifierMixin, Supervised, Sampler):
    """A pre-trained stack that predicts a class.

    With `fine_tune="wake_sleep"` the model is generative: the label is a unit of the top RBM,
    and `sample` draws rows of a class. That RBM then learns from log p(features) +
    `label_weight` log p(label | features): 1 is the joint likelihood, and more favours accuracy.
    The other parameters are those of `DBNRegressor`.
    """

    dropout: float = 0.2
    label_weight: float = 10.0

    score_name: ClassVar[str] = "accuracy"
    _STATE: ClassVar[tuple[str, ...]] = (*Supervised._STATE, "_classes", "_net", "_top")
    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("backprop", "wake_sleep", None)

    @property
    def classes_(self) -> np.ndarray:
        self._check_fitted()
        return np.array(*self._classes)

    def _checked_targets(self, y: Any) -> np.ndarray:
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise ValueError("y has missing labels (NaN). Give those rows as X_unlabeled.")
        check_classification_targets(y)
        return np.asarray(y)

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        classes, numbers = np.unique(targets["y"], return_inverse=True)
        if len(classes) > MOST_STATED_CATEGORIES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {MOST_STATED_CATEGORIES:,}. For "
                "numbers, use DBNRegressor."
            )
        self._classes = [plain(label) for label in classes], str(classes.dtype)
        labelled = self._labelled(source, numbers, targets["names"])
        label = Layer((Categorical(1, len(classes)),))
        self._net: BeliefNet | None = None
        self._top: Trained | None = None
        if self.fine_tune == "wake_sleep":
            self._train_generative(source, labelled, run, label)
        else:
            self._with_head(source, labelled, run, label, _LABEL_SMOOTHING)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        parameters.number("label_weight", self.label_weight, zero=False)
        if self.fine_tune == "wake_sleep" and len(self._hidden_layers()) < 2:
            raise ValueError("fine_tune='wake_sleep' needs two or more hidden_sizes.")

    def _train_generative(self, source: Source, labelled: Source, run: Run, label: Layer) -> None:
        assert labelled.targets is not None
        lower = [trained.machine for trained in self._greedy(source, run, depth=-1)]
        typical = labelled.targets[labelled.order.typical(N_ROWS)]
        data = layerwise.Labelled(
            layerwise.lifted(labelled, lower, self.settings_), typical, label.width
        )
        seed, (*_, below, above) = random.derive(self._seed, "top"), self._hidden_layers()
        make = partial(shapes.restricted, below + label, above, data.means, None, seed)
        chosen = self._layer_choices()[-1] | {
            "activations": (None, None),
            "label_weight": float(self.label_weight),
        }
        top, settings = tuning.fit_machine("Top layer", make, chosen, data, run, seed)
        self.settings_.append(settings)
        self._adopt_net(*self._wake_sleep(BeliefNet(lower, lower), top, data, labelled, run))

    def _adopt_net(self, net: BeliefNet, top: Trained) -> None:
        self._net, self._top = net, top
        stack = [*self._net.up, self._top.machine]
        self._network = networks.encoder(
            stack, list(map(networks.hidden_activation, stack, self._activations))
        )
        self._network.weights[-1] = self._network.weights[-1][: -len(self._classes[0])].clone()

    def _logits(self, X: Any) -> Tensor:
        self._check_fitted()
        if self._top is None:
            return torch.from_numpy(self._map_states(X, self._field))
        head = _FreeEnergies(self._top).requires_grad_(False)

        def logits(states: Tensor) -> Tensor:
            below = self._network.forward(self._filled_features(states), last=self._depth - 1)
            return head.forward(below)

        return torch.from_numpy(self._map_states(X, logits))

    @isolated
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._logits(X).double().softmax(1).numpy()

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        best = self._logits(X).argmax(1).numpy()
        return np.asarray(self.classes_[best])

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the network, which maps `encode(X)` to a logit for each of `classes_`."""
        self._check_fitted()
        modules = self._network.modules()
        return nn.Sequential(
            *(modules if self._top is None else [*modules[:-2], _FreeEnergies(self._top)])
        )

    @isolated
    def sample(
        self, n: int = 1, given: Mapping[Any, Any] | None = None, temperature: float = 1.0,
        random_state: RandomState = None, n_sweeps: int = 1000, label: Any = None,
    ) -> Any:  # fmt: skip
        """Independent rows of one class, or of all. The class may also be in `given`."""
        self._check_fitted()
        given = dict(given or {})
        label = given.pop(self.target_names_[0] if self.target_names_ else "y", label)
        return self._sample(n, given, temperature, random_state, n_sweeps, label=label)

    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        if self._top is None or self._net is None:
            raise ValueError("Only a classifier with fine_tune='wake_sleep' can draw samples.")
        clamps = pad_missing(given[:, :0], self._top.machine.n_visible)
        if (label := condition["label"]) is not None:
            number = label_numbers(self._classes[0], [label])[0]
            if number < 0:
                raise ValueError(f"{label!r} is not one of the classes, {self._classes[0][:20]}.")
            clamps[0, -1] = int(number)
        return belief_sampler(
            self._net, self._top, self._first, given, clamps, temperature, n_sweeps
        )
