"""A stack that predicts numbers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array
from torch import nn

from ..data.source import Source
from ..units import Gaussian, Layer
from .isolation import isolated
from .run import Run
from .supervised import Supervised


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

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        standard = self._map_states(X, self._field).reshape(-1, *self._target_mean.shape)
        return np.asarray(standard * self._target_scale + self._target_mean)

    @isolated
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
