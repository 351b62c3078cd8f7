"""From rows to hidden means, and back."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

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
from .isolation import isolated


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Imputer):
    _ROOM: ClassVar[float] = 0.25  # that a row's means need, in units of `_widest`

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

    @isolated
    def transform(self, X: Any) -> Any:
        """The means of the top hidden layer: float32 for float32 input, else float64."""
        return self._map_states(X, self._hidden_means)

    @isolated
    def encode(self, X: Any) -> np.ndarray:
        """The rows as the first layer sees them: scaled, one-hot, and with gaps filled."""
        features = self._map_states(X, self._filled_features, sparse=False, dtype=np.float32)
        # A chunk that needed no change is a view of the user's own memory.
        return features if features.flags.owndata else features.copy()

    def _sparse_states(self, rows: Rows) -> Iterator[States] | None:
        if not issparse(rows.table) or self._bottom.machine.device != CPU:
            return None
        return rows.sparse_chunks(2 * max(self.hidden_sizes_) or self._widest)

    def _map_states(
        self, X: Any, function: Callable[[States], Tensor], sparse: bool = True,
        dtype: type | None = None,
    ) -> np.ndarray:  # fmt: skip
        rows = self._rows(X, "clip")

        def of_codes(codes: Any) -> Tensor:
            return function(upload(self._schema.states(codes), self._bottom.machine.device))

        dtype = dtype or (np.float32 if rows.is_single_precision else np.float64)
        chunks = (sparse and self._sparse_states(rows)) or rows.chunks(
            int(self._widest * self._ROOM)
        )
        return collect(len(rows), map(of_codes, chunks), dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Decoder(Transformer):
    @abstractmethod
    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The mean features, and the precisions that go with them."""

    @isolated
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

        def decode(part: Tensor) -> np.ndarray:
            means = self._visible_means(upload(part, device))
            return schema.best_codes(schema.summary(*means), soft=True)

        parts = (hidden[span] for span in spans(len(hidden), int(self._widest * self._ROOM) + 1))
        codes = collect(len(hidden), map(decode, map(torch.from_numpy, parts)))
        return output.present(schema, codes, soft=True, like=table)
