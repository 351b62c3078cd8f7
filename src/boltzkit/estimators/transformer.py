"""From rows to hidden means, and back."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from ..data import output
from ..data.containers import as_table, dense, singles, spans
from ..data.rows import Rows
from ..kernels.cpu.survey import survey
from ..kernels.devices import CPU, upload
from ..models.machine import States
from .chunks import collect
from .imputer import Imputer


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Imputer):
    @property
    @abstractmethod
    def _n_features_out(self) -> int: ...

    @property
    @abstractmethod
    def _widest(self) -> int:
        """The room that one row needs on its way through the model."""

    @abstractmethod
    def _hidden_means(self, states: States) -> Tensor:
        """From visible states, with gaps."""

    def transform(self, X: Any) -> Any:
        """The means of the top hidden layer: float32 for float32 input, else float64."""
        return self._map_states(X, self._hidden_means)

    def encode(self, X: Any) -> np.ndarray:
        """The rows as the first layer sees them: scaled, one-hot, and with gaps filled."""
        rows = self._rows(X)
        features = collect(len(rows), map(self._filled_features, self._states(rows, clip=True)))
        # A chunk that needed no change is a view of the user's own memory.
        return features if features.flags.owndata else features.copy()

    def _states(self, rows: Rows, clip: bool = False) -> Iterator[Tensor]:
        device = self._bottom.machine.device
        chunks = rows.chunks(self._widest // 4, clip)
        return (upload(self._schema.states(codes), device) for codes in chunks)

    def _sparse_states(self, rows: Rows) -> Iterator[States] | None:
        if not issparse(rows.table) or self._bottom.machine.device != CPU:
            return None
        return rows.sparse_chunks(2 * max(self.hidden_sizes_) or self._widest)

    def _map_states(
        self, X: Any, function: Callable[[States], Tensor], sparse: bool = True
    ) -> np.ndarray:
        """With `sparse`, the function also takes CSR matrices."""
        rows = self._rows(X)
        chunks = (sparse and self._sparse_states(rows)) or self._states(rows, clip=True)
        dtype = np.float32 if rows.is_single_precision else np.float64
        return collect(len(rows), map(function, chunks), dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Decoder(Transformer):
    @abstractmethod
    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The mean features, and the precisions that go with them."""

    def inverse_transform(self, H: Any) -> Any:
        """The mean of each visible column, or its likeliest category, given the top layer."""
        self._check_fitted()
        table, schema = as_table(H), self._schema
        hidden, device = singles(dense(table)), self._bottom.machine.device
        found = survey(hidden)
        is_finite = not found.has_gaps and max(-found.low, found.high) < np.inf
        if hidden.shape[1] != self._n_features_out or not is_finite:
            raise ValueError(
                f"H must have {self._n_features_out} columns of finite numbers, as transform gives."
            )
        parts = (
            upload(torch.from_numpy(hidden[span]), device)
            for span in spans(len(hidden), self._widest // 4 + 1)
        )
        codes = (
            schema.best_codes(schema.summary(*self._visible_means(x)), soft=True) for x in parts
        )
        return output.present(schema, collect(len(hidden), codes), soft=True, like=table)
