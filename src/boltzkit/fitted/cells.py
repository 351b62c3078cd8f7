"""The law of single cells, given the other known cells of their rows."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..tables import unseen
from ..tables.columns import DISCRETE_TYPES
from ..tables.ordered_schema import OrderedSchema
from ..tables.schema import Schema
from . import scores
from .body import Body, Law
from .chunks import collect
from .model import Fitted

_LEAST = float(np.finfo(np.float32).tiny)


def _has_states(schema: Schema, place: int) -> bool:
    return schema.modelled[place].type in (*DISCRETE_TYPES, "ordered")


def _law(model: Fitted[Body], codes: Tensor, place: int) -> np.ndarray:
    """Return the probability of each state of one column, were it missing in these rows."""
    schema, states = model.schema, model.states(codes).clone()
    states[:, place] = torch.nan
    columns, kind = slice(*schema.layer.starts[place : place + 2]), schema.modelled[place].type
    means = model.body.expect(states, lambda x: x[:, columns]).double().cpu().numpy()
    if kind in ("binary", "spin"):
        on = (means + 1) / 2 if kind == "spin" else means
        means = np.hstack([1 - on, on]).clip(0)
    return means / means.sum(1, keepdims=True)


def _one_hot(model: Fitted[Body], codes: Tensor, place: int) -> np.ndarray:
    """Return the known cells of a column as laws. A probability of a bit stays one."""
    own = model.schema.states(codes)[:, place].double().numpy().clip(0)
    count = int(model.schema.layer.n_states[place])
    return (1 - np.abs(own[:, None] - np.arange(count))).clip(0)


def _values(schema: Schema, place: int) -> list[Any]:
    if not isinstance(schema, OrderedSchema) or place not in schema.levels_at:
        return schema.modelled[place].values
    levels = schema.levels_at[place]
    ends = zip(levels.low.tolist(), levels.high.tolist(), strict=True)
    if (levels.low == levels.high).all():
        return [low for low, _ in ends]
    return [pd.Interval(low, high, "both") for low, high in ends]


def probabilities(model: Fitted[Body], X: Any, column: Any) -> pd.DataFrame:
    """Return a row for each of `X`, and a column for each value. A known cell is certain."""
    schema, rows = model.schema, model.rows(X)
    place = schema.place_named(column, "column")
    if not _has_states(schema, place):
        raise ValueError(
            f"Column {column!r} is {schema.modelled[place].type}, so its values cannot be listed. "
            "Fit with visible='ordered', or use impute(X, n_draws)."
        )

    def of_chunk(codes: Tensor) -> np.ndarray:
        laws, gaps = _one_hot(model, codes, place), codes[:, place].isnan()
        if gaps.any():
            laws[gaps.numpy()] = _law(model, codes[gaps], place)
        return laws

    laws = collect(len(rows), map(of_chunk, rows.chunks(model.body.bottom_width)), float)
    return pd.DataFrame(laws, getattr(rows.table, "index", None), _values(schema, place))


def _of_column(model: Fitted[Law], codes: Tensor, is_unseen: Tensor, place: int) -> np.ndarray:
    schema = model.schema
    if not _has_states(schema, place):  # p(cell | rest) = p(row) / p(rest)
        rest = codes.clone()
        rest[:, place] = torch.nan
        return scores.of_codes(model, codes) - scores.of_codes(model, rest)
    log_p = np.log(_law(model, codes, place).clip(_LEAST))
    found = (log_p * _one_hot(model, codes, place)).sum(1)
    if isinstance(schema, OrderedSchema) and place in schema.levels_at:
        found += schema.levels_at[place].log_within(codes[:, place].double().numpy())
    return np.where(is_unseen.numpy(), log_p.min(1) - unseen.MARGIN, found)


def log_probabilities(model: Fitted[Law], X: Any) -> Any:
    """Return log p(cell | its row's other known cells), shaped as `X`, with NaN at gaps."""
    schema, rows = model.schema, model.rows(X)

    def of_chunk(codes: Tensor) -> np.ndarray:
        found, known, odd = (
            np.full(codes.shape, np.nan),
            ~codes.isnan(),
            unseen.cells(schema, codes),
        )
        odd = torch.zeros_like(known) if odd is None else odd
        odd[:, schema.n_built_in :] = False
        codes = codes.masked_fill(odd, torch.nan)  # An unseen label says nothing of other cells.
        for place in known.any(0).nonzero()[:, 0].tolist():
            own = known[:, place]
            found[own.numpy(), place] = _of_column(model, codes[own], odd[own, place], place)
        return found

    chunks = rows.chunks(model.body.bottom_width, keeps_unseen=True)
    result = np.full(rows.table.shape, np.nan)
    result[:, schema.positions(rows.table)] = collect(len(rows), map(of_chunk, chunks), float)
    table = rows.table
    is_frame = isinstance(table, pd.DataFrame)
    return pd.DataFrame(result, table.index, table.columns) if is_frame else result
