"""What the stacks that predict a target share."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.columns import plain
from ..data.containers import as_table, stacked
from ..data.order import check_weights
from ..data.source import Source
from ..models import network as networks
from ..models.network import Network
from ..units import Layer
from .run import Run
from .unrolled import Unrolled


class Supervised(Unrolled):
    _STATE: ClassVar[tuple[str, ...]] = (*Unrolled._STATE, "target_names_")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        """Pre-train on `X` and on any `X_unlabeled`, then fine-tune on `X` and `y`."""
        X, weights, targets = self._with_targets(X, y, sample_weight, X_unlabeled)
        return self._fit(None, X, weights, **targets)

    def resume(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> Self:
        if self.__sklearn_is_fitted__() and not self._fingerprint:
            return self
        X, weights, targets = self._with_targets(X, y, sample_weight, X_unlabeled)
        return self._resume(X, weights, **targets)

    @abstractmethod
    def _checked_targets(self, y: Any) -> np.ndarray: ...

    def _with_targets(
        self, X: Any, y: Any, sample_weight: Any, unlabelled: Any
    ) -> tuple[Any, np.ndarray | None, dict[str, np.ndarray]]:
        """All rows and their weights, and the targets of the labelled ones, which come first."""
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
        values = values if weights is None else values[weights > 0]
        if unlabelled is not None:
            X = stacked(X, unlabelled)
            if weights is not None:
                weights = np.pad(
                    weights,
                    (0, as_table(X).shape[0] - n_rows),
                    constant_values=weights[weights > 0].mean(),
                )
        names = np.array([plain(name) for name in names if name is not None], object)
        return X, weights, {"y": values, "names": names}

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
