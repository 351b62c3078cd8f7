"""From rows to hidden means, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.cpu.survey import survey
from ..backends.devices import upload
from ..couplings import States
from ..models.machine import has_gaps
from ..tables import guesses, output, unseen
from ..tables.containers import as_table, dense, singles, spans
from .body import Body
from .chunks import collect
from .model import Fitted
from .stacks import FeedForward


def _cells_a_row(body: Body) -> int:
    return int(body.widest * body.ROOM) + 1


def map_states(
    model: Fitted[Body], X: Any, function: Callable[[States], Tensor], takes_sparse: bool = True,
    dtype: type | None = None,
) -> np.ndarray:  # fmt: skip
    """Join a function's results for the rows' states: float32 for float32 rows, else float64."""
    rows = model.rows(X, "clip")
    chunks = model.chunks(rows, _cells_a_row(model.body), takes_sparse)
    results = (function(model.states(codes)) for codes in chunks)
    return collect(len(rows), results, dtype or rows.result_dtype)


def encode(model: Fitted[Body], X: Any) -> np.ndarray:
    features = map_states(model, X, model.body.filled_features, False, np.float32)
    # A chunk that needed no change is a view of the user's own memory.
    return features if features.flags.owndata else features.copy()


def decode(model: Fitted[Body], H: Any) -> Any:
    """Rows in the user's form, from means of the top layer."""
    table, schema, size = as_table(H), model.schema, model.body.hidden_sizes[-1]
    hidden = singles(dense(table))
    found = survey(hidden)
    if hidden.shape[1] != size or found.has_gaps or max(-found.low, found.high) == np.inf:
        raise ValueError(f"H must have {size} columns of finite numbers, as transform gives.")

    def best_codes(span: slice) -> np.ndarray:
        means = model.body.visible_means(upload(torch.from_numpy(hidden[span]), model.device))
        return guesses.best_codes(schema, schema.summary(*means), soft=True)

    codes = collect(len(hidden), map(best_codes, spans(len(hidden), _cells_a_row(model.body))))
    return output.present(schema, codes, soft=True, like=table)


def reconstruction_errors(model: Fitted[FeedForward], X: Any) -> np.ndarray:
    rows, body = model.rows(X, "clip"), model.body

    def closeness(codes: Tensor) -> Tensor:
        states = model.states(codes)
        features = body.filled_features(states)
        means = body.network.output.mean(body.network.forward(features), overwrite=True)
        squares = means.sub_(features).square_()
        if has_gaps(states):
            squares *= model.schema.layer.per_column(~states.isnan())
        return -squares.sum(1).cpu()

    def error(codes: Tensor) -> Tensor:
        worst, margin = unseen.least_likely(model.schema, codes, closeness, body.widest)
        return margin - closeness(worst)

    chunks = rows.chunks(_cells_a_row(body), keeps_unseen=True)
    return collect(len(rows), map(error, chunks), rows.result_dtype)
