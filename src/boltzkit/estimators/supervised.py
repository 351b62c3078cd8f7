"""Stacks that predict a target."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor, nn

from ..data.codes import label_numbers
from ..data.columns import MOST_STATED_CATEGORIES, plain
from ..data.containers import as_table, stacked
from ..data.order import check_weights
from ..data.rows import Source
from ..kernels import random
from ..learning import layerwise, tuning
from ..learning.mixture import N_ROWS
from ..learning.trained import Trained, belief_sampler
from ..models import network as networks
from ..models import shapes
from ..models.belief_net import BeliefNet
from ..models.machine import pad_missing
from ..models.network import Network
from ..units import Categorical, Gaussian, Layer
from . import parameters
from .inference import Sampler
from .parameters import RandomState
from .run import Journal, Run
from .unrolled import Unrolled

_LABEL_SMOOTHING = 0.02


class Supervised(Unrolled):
    _STATE: ClassVar[tuple[str, ...]] = (*Unrolled._STATE, "target_names_")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        """Pre-train on `X` and on any `X_unlabeled`, then fine-tune on `X` and `y`."""
        return self._fit_labelled(None, X, y, sample_weight, X_unlabeled)

    def resume(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        if self.__sklearn_is_fitted__():
            return self
        return self._fit_labelled(self._unfinished(), X, y, sample_weight, X_unlabeled)

    @abstractmethod
    def _checked_targets(self, y: Any) -> np.ndarray: ...

    def _fit_labelled(
        self, journal: Journal | None, X: Any, y: Any, sample_weight: Any, unlabelled: Any
    ) -> Self:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        n_rows = as_table(X).shape[0]
        names = (
            y.columns
            if isinstance(y, pd.DataFrame)
            else [y.name]
            if isinstance(y, pd.Series)
            else []
        )
        values = self._checked_targets(y.detach().cpu().numpy() if isinstance(y, Tensor) else y)
        if len(values) != n_rows:
            raise ValueError(
                f"X has {n_rows} rows but y has {len(values)}. Give a target for each row."
            )
        weights = check_weights(sample_weight, n_rows)
        if unlabelled is not None:
            X = stacked(X, unlabelled)
            if weights is not None:
                weights = np.pad(
                    weights, (0, as_table(X).shape[0] - n_rows), constant_values=weights.mean()
                )
        names = np.array([plain(name) for name in names if name is not None], object)
        return self._fit(journal, X, weights, y=values, names=names)

    def _labelled(self, source: Source, targets: np.ndarray, names: np.ndarray) -> Source:
        self.target_names_ = names.tolist()
        tensor = torch.from_numpy(targets.astype(np.float32)).reshape(len(targets), -1)
        return replace(
            source, order=source.order.first(len(targets)), targets=tensor.to(source.device)
        )

    def _with_head(
        self, source: Source, labelled: Source, run: Run, output: Layer, smoothing: float = 0.0
    ) -> None:
        assert labelled.targets is not None
        means = (output.total(labelled.targets) + output.uniform_mean().to(source.device)) / (
            len(labelled.targets) + 1
        )
        network = self._network = networks.with_head(
            self._encoder(self._greedy(source, run)), output, means
        )
        if self.fine_tune:
            self._backpropagate(network, labelled, run, smoothing)
        else:  # The stack stays as it was pre-trained, and only the last layer learns.
            head = Network(network.weights[-1:], network.biases[-1:], [], output)
            self._backpropagate(
                head, labelled, run, smoothing, partial(network.forward, last=self._depth)
            )

    def _field(self, states: Tensor) -> Tensor:
        return self._network.forward(self._filled_features(states))


@dataclass(eq=False, repr=False, kw_only=True)
class DBNRegressor(RegressorMixin, Supervised):
    """A pre-trained stack that predicts one or many numbers.

    Args:
        hidden_sizes: The size of each hidden layer, from the bottom up.
        hidden: "auto" (binary), "binary", "spin", "gaussian" or "relu"; or one a layer.
        rule: The pre-training rule: any rule of the RBM, or one a layer.
        activation: "sigmoid", "tanh", "relu" or "linear". By default, the units' mean.
        fine_tune: "backprop", or None to train only the output layer.
        n_fine_tune_updates: By default 50 passes, within 2,000 to 25,000 updates.
        fine_tune_optimizer: "adam", or "sgd" with momentum.
        dropout: The share of hidden units that each update leaves out.
        early_stopping: Hold out a tenth of the rows, and keep the weights that suit them best.

    The pre-training parameters, which all models share, are in docs/api.md.
    """

    score_name: ClassVar[str] = "r_squared"
    _STATE: ClassVar[tuple[str, ...]] = (*Supervised._STATE, "_target_mean", "_target_scale")

    def _checked_targets(self, y: Any) -> np.ndarray:
        return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        y = targets["y"]
        # A column of targets keeps its axis, so that predictions have the shape of `y`.
        self._target_mean, self._target_scale = np.asarray(y.mean(0)), np.asarray(y.std(0))
        standard = (y - self._target_mean) / np.where(self._target_scale > 0, self._target_scale, 1)
        labelled = self._labelled(source, standard, targets["names"])
        self._with_head(source, labelled, run, Layer((Gaussian(self._target_mean.size),)))

    def predict(self, X: Any) -> np.ndarray:
        standard = self._map_states(X, self._field).reshape(-1, *self._target_mean.shape)
        return np.asarray(standard * self._target_scale + self._target_mean)

    def to_torch(self) -> nn.Sequential:
        """A copy of the network, which maps `encode(X)` to the targets in their own units."""
        self._check_fitted()
        *modules, head = self._network.modules()
        assert isinstance(head, nn.Linear)
        scale, mean = (
            torch.tensor(x.ravel()).to(head.bias) for x in (self._target_scale, self._target_mean)
        )
        head.weight.data *= scale[:, None]
        head.bias.data = head.bias.data * scale + mean
        return nn.Sequential(*modules, head)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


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
        field, precision = (
            torch.addmm(self.hidden_bias, x, self.weights),
            torch.ones_like(self.hidden_bias),
        )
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
        labelled, label = (
            self._labelled(source, numbers, targets["names"]),
            Layer((Categorical(1, len(classes)),)),
        )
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
        make = partial(shapes.restricted, below + label, above, data.means(), None, seed)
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
            return head.to(below.dtype).forward(below)

        return torch.from_numpy(self._map_states(X, logits))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._logits(X).double().softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        best = self._logits(X).argmax(1).numpy()
        return np.asarray(self.classes_[best])

    def to_torch(self) -> nn.Sequential:
        """A copy of the network, which maps `encode(X)` to a logit for each of `classes_`."""
        self._check_fitted()
        modules = self._network.modules()
        return nn.Sequential(
            *(modules if self._top is None else [*modules[:-2], _FreeEnergies(self._top)])
        )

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
