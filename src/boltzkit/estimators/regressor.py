"""A stack that predicts numbers."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array
from torch import nn

from ..fitted.model import Fitted, Targets
from ..fitted.stacks import FeedForward
from ..tables.source import Source
from ..units import Gaussian, Layer
from .fitting import Inputs
from .isolation import isolated
from .run import Run
from .supervised import Supervised, labelled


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
        input_penalty: On the norm of each input's weights, which silences inputs that do not help.
            By default it is chosen on held-out rows, if under 10,000 have labels.

    The pre-training parameters, which all models share, are in docs/api.md.
    """

    dropout: float = 0.1

    score_name: ClassVar[str] = "r_squared"

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        mean, scale = self._standardisation()
        return np.asarray(self._output_field(X).reshape(-1, *mean.shape) * scale + mean)

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the network, which maps `encode(X)` to the targets in their own units."""
        *modules, head = self._model.body.modules()
        mean, scale = (torch.tensor(x.ravel()).to(head.bias) for x in self._standardisation())
        head.weight.data *= scale[:, None]
        head.bias.data = head.bias.data * scale + mean
        return nn.Sequential(*modules, head)

    def _standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        targets = self._targets
        assert targets.mean is not None and targets.scale is not None
        return targets.mean, targets.scale

    def _checked_targets(self, y: Any) -> np.ndarray:
        return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[FeedForward]:
        assert inputs.y is not None
        # A column of targets keeps its axis, so that predictions have the shape of `y`.
        mean, scale = np.asarray(inputs.y.mean(0)), np.asarray(inputs.y.std(0))
        examples = labelled(source, (inputs.y - mean) / np.where(scale > 0, scale, 1))
        model = self._with_head(source, examples, run, Layer((Gaussian(mean.size),)))
        return replace(model, targets=Targets([*inputs.target_names], mean=mean, scale=scale))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
