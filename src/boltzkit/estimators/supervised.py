"""What the stacks that predict a target share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..fitted import features
from ..fitted.model import Fitted, Targets
from ..fitted.stacks import FeedForward
from ..models import network as networks
from ..recipes.fine_tuning import FineTuning, backpropagate
from ..tables.columns import Label, plain
from ..tables.containers import as_table, stacked
from ..tables.order import check_weights
from ..tables.source import Source
from ..units import Layer
from . import fitting, parameters
from .isolation import isolated
from .run import Run
from .stack import Unrolled


def labelled(source: Source, targets: np.ndarray) -> Source:
    """The rows that have a target, which are the first ones."""
    tensor = torch.from_numpy(targets.astype(np.float32)).reshape(len(targets), -1)
    return replace(source, order=source.order.first(len(targets)), targets=tensor.to(source.device))


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(Unrolled):
    input_penalty: float | None = None

    @isolated
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        """Pre-train on `X` and on any `X_unlabeled`, then fine-tune on `X` and `y`."""
        fitting.fit(self, self._inputs(X, y, sample_weight, X_unlabeled))
        return self

    @isolated
    def resume(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        """Finish the run in a loaded checkpoint. Give the data that `fit` was given."""
        fitting.resume(self, self._inputs(X, y, sample_weight, X_unlabeled))
        return self

    @property
    def target_names_(self) -> list[Label]:
        return self._targets.names

    @abstractmethod
    def _checked_targets(self, y: Any) -> np.ndarray: ...

    @property
    def _targets(self) -> Targets:
        assert self._model.targets is not None
        return self._model.targets

    def _fine_tuning(self) -> FineTuning:
        penalty = self.input_penalty
        if penalty is not None:
            parameters.number("input_penalty", penalty)
        return replace(super()._fine_tuning(), input_penalty=penalty if self.fine_tune else 0.0)

    def _output_field(self, X: Any) -> np.ndarray:
        return features.map_states(self._model, X, self._model.body.output_field)

    def _inputs(self, X: Any, y: Any, sample_weight: Any, unlabelled: Any) -> fitting.Inputs:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        n_rows = as_table(X).shape[0]
        name = y.name if isinstance(y, pd.Series) else None
        names = y.columns if isinstance(y, pd.DataFrame) else [name]
        values = self._checked_targets(y.detach().cpu().numpy() if isinstance(y, Tensor) else y)
        if len(values) != n_rows:
            raise ValueError(
                f"X has {n_rows} rows but y has {len(values)}. Give a target for each row."
            )
        weights = check_weights(sample_weight, n_rows)
        X = X if unlabelled is None else stacked(X, unlabelled)
        if weights is not None:
            values, usual = values[weights > 0], weights[weights > 0].mean()
            weights = np.pad(weights, (0, as_table(X).shape[0] - n_rows), constant_values=usual)
        return fitting.Inputs(X, weights, values, tuple(plain(x) for x in names if x is not None))

    def _with_head(
        self, source: Source, examples: Source, run: Run, output: Layer, smoothing: float = 0.0
    ) -> Fitted[FeedForward]:
        """Pre-train on the source, and learn an output layer from the labelled examples."""
        assert examples.targets is not None
        totals = output.total(examples.targets) + output.uniform_mean().to(source.device)
        stack, settings = self._greedy(source, run)
        means, bottom = totals / (len(examples.targets) + 1), stack[0]
        network = networks.with_head(self._encoder(stack), output, means)
        job = bottom.machine, self._fine_tuning(), examples, run, smoothing
        if self.fine_tune:
            backpropagate(network, *job)
        else:  # The stack stays as it was pre-trained, and only the last layer learns.
            head = networks.Network(network.weights[-1:], network.biases[-1:], [], network.output)
            backpropagate(head, *job, front=partial(network.forward, last=len(stack)))
        return run.result(source, FeedForward(bottom, network, len(stack)), settings)
