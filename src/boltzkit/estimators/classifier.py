"""A stack that predicts a class, by backpropagation or generatively."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d
from torch import nn

from ..backends import random
from ..fitted.model import Fitted, Targets
from ..fitted.stacks import Belief, FeedForward, LabelledBelief
from ..learning import layerwise
from ..learning.mixture import N_ROWS
from ..models import shapes
from ..models.belief_net import BeliefNet
from ..recipes import fine_tuning, tuning
from ..recipes.hidden_layers import activity
from ..tables.codes import label_numbers
from ..tables.columns import MOST_STATED_CATEGORIES, plain
from ..tables.source import Source
from ..units import Categorical, Layer
from . import parameters
from .density import checked_sample
from .fitting import Inputs
from .isolation import isolated
from .parameters import RandomState
from .run import Run
from .supervised import Supervised, labelled


@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(ClassifierMixin, Supervised):
    """A pre-trained stack that predicts a class.

    With `fine_tune="wake_sleep"` the model is generative: the label is a unit of the top RBM,
    and `sample` draws rows of a class. That RBM then learns from log p(features) +
    `label_weight` log p(label | features): 1 is the joint likelihood, and more favours accuracy.
    The other parameters are those of `DBNRegressor`.
    """

    dropout: float = 0.2
    label_weight: float = 10.0

    score_name: ClassVar[str] = "accuracy"
    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("backprop", "wake_sleep", None)

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._targets.classes, self._targets.dtype)

    @isolated
    def predict_proba(self, X: Any) -> np.ndarray:
        return torch.from_numpy(self._output_field(X)).double().softmax(1).numpy()

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        best = self._output_field(X).argmax(1)
        return np.asarray(self.classes_[best])

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the network, which maps `encode(X)` to a logit for each of `classes_`."""
        return nn.Sequential(*self._model.body.modules())

    @isolated
    def sample(
        self, n: int = 1, given: Mapping[Any, Any] | None = None, temperature: float = 1.0,
        random_state: RandomState = None, n_sweeps: int = 1000, label: Any = None,
    ) -> Any:  # fmt: skip
        """Independent rows of one class, or of all. The class may also be in `given`."""
        body, classes = self._model.body, self._targets.classes or []
        if not isinstance(body, LabelledBelief):
            raise ValueError("Only a classifier with fine_tune='wake_sleep' can draw samples.")
        given = dict(given or {})
        label = given.pop(self.target_names_[0] if self.target_names_ else "y", label)
        number = None if label is None else int(label_numbers(classes, [label])[0])
        if number == -1:
            raise ValueError(f"{label!r} is not one of the classes, {classes[:20]}.")
        sampler = partial(body.sampler, number)
        return checked_sample(self, sampler, n, given, temperature, random_state, n_sweeps)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        parameters.number("label_weight", self.label_weight, zero=False)
        if self.fine_tune == "wake_sleep" and len(self._hidden_layers()) < 2:
            raise ValueError("fine_tune='wake_sleep' needs two or more hidden_sizes.")

    def _checked_targets(self, y: Any) -> np.ndarray:
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise ValueError("y has missing labels (NaN). Give those rows as X_unlabeled.")
        check_classification_targets(y)
        return np.asarray(y)

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[FeedForward]:
        assert inputs.y is not None
        classes, numbers = np.unique(inputs.y, return_inverse=True)
        if len(classes) > MOST_STATED_CATEGORIES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {MOST_STATED_CATEGORIES:,}. For "
                "numbers, use DBNRegressor."
            )
        examples, label = labelled(source, numbers), Layer((Categorical(1, len(classes)),))
        if self.fine_tune == "wake_sleep":
            model = self._train_generative(source, examples, run, label)
        else:
            model = self._with_head(source, examples, run, label, fine_tuning.LABEL_SMOOTHING)
        targets = Targets([*inputs.target_names], [*map(plain, classes)], str(classes.dtype))
        return replace(model, targets=targets)

    def _train_generative(
        self, source: Source, examples: Source, run: Run, label: Layer
    ) -> Fitted[FeedForward]:
        assert examples.targets is not None
        stack, settings = self._greedy(source, run, depth=-1)
        lower, labels = [x.machine for x in stack], examples.targets[examples.order.typical(N_ROWS)]
        data = layerwise.Labelled(layerwise.lifted(examples, lower, settings), labels, label.width)
        seed, (*_, below, above) = random.derive(run.seed, "top"), self._hidden_layers()
        make = partial(shapes.restricted, below + label, above, data.means, None, seed, activity)
        own = {"activations": (None, None), "label_weight": float(self.label_weight)}
        chosen = self._layer_choices()[-1] | own
        top, used = tuning.fit_machine("Top layer", make, chosen, data, run, seed)
        net, top = fine_tuning.wake_sleep(
            BeliefNet(lower, lower), top, used, lower[0], self._fine_tuning(), data, examples, run,
            run.seed,
        )  # fmt: skip
        settings.append(used)
        belief = Belief(stack[0], net, top, [x.activations for x in settings])
        return run.result(source, LabelledBelief.of(belief), settings)
