"""Checks of a table's model, in the terms of those who use tables."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..tables.columns import NUMBER_TYPES, Label
from ..tables.containers import Table
from . import filling
from .body import Law
from .model import Fitted

_MOST_ROWS, _ROWS_AT_ONCE, _HIDDEN_SHARE = 1_000, 250, 0.2
_FEWEST_ROWS, _MOST_CATEGORIES = 30, 250  # for the classifier


@dataclass(frozen=True)
class TableChecks:
    """They use the validation rows if there are any. Training rows flatter a model.

    Attributes:
        column_errors: For each column, how far the samples' law lies from the data's, from 0 to 1:
            the Kolmogorov distance for numbers, and the total variation for labels.
        imputation_error: With a fifth of the known cells hidden, the mean over columns of numbers
            of the root mean square error, in the column's deviations.
        mean_imputation_error: The same if each column's mean fills its gaps.
        wrong_share: The share of the hidden labels that are filled wrongly.
        mode_wrong_share: The same if each column's commonest label fills its gaps.
        detection_auc: How well boosted trees tell samples from rows. 0.5 means not at all.
    """

    column_errors: dict[Label, float]
    imputation_error: float
    mean_imputation_error: float
    wrong_share: float
    mode_wrong_share: float
    detection_auc: float


def _distance(drawn: np.ndarray, data: np.ndarray, is_number: bool) -> float:
    data = data[~np.isnan(data)]
    if not len(data):
        return math.nan
    values, places = np.unique(np.concatenate([drawn, data]), return_inverse=True)
    shares = (
        np.bincount(x, minlength=len(values)) / len(x) for x in np.split(places, [len(drawn)])
    )
    excess = np.subtract(*shares)
    return float(np.abs(excess.cumsum()).max() if is_number else np.abs(excess).sum() / 2)


def _filling_errors(
    guesses: np.ndarray, data: np.ndarray, hidden: np.ndarray, is_number: np.ndarray
) -> tuple[float, float]:
    errors, labels = [], hidden & ~is_number
    for j in np.flatnonzero(is_number & hidden.any(0)):
        if deviation := np.nanstd(data[:, j]):
            errors.append(np.sqrt(np.mean((guesses - data)[hidden[:, j], j] ** 2)) / deviation)
    wrong = float((guesses != data)[labels].mean()) if labels.any() else math.nan
    return float(np.mean(errors)) if errors else math.nan, wrong


def _typical(column: np.ndarray, is_number: bool) -> float:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if not len(values):
        return math.nan
    return float(np.average(values, weights=counts) if is_number else values[counts.argmax()])


def _detection(drawn: np.ndarray, data: np.ndarray, is_category: np.ndarray, seed: int) -> float:
    # Loaded late, since that takes half a second.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score

    count = min(len(drawn), len(data))
    if count < _FEWEST_ROWS:
        return math.nan
    # Samples get the data's gaps, or those alone would tell the two apart.
    rows = np.vstack([np.where(np.isnan(data[:count]), np.nan, drawn[:count]), data[:count]])
    classifier = HistGradientBoostingClassifier(
        max_iter=60, categorical_features=is_category, random_state=seed % 2**32
    )
    return float(
        cross_val_score(
            classifier, rows, np.arange(2 * count) < count, cv=3, scoring="roc_auc"
        ).mean()
    )


def check_table(
    model: Fitted[Law], sampled: Any, table: Table, weights: np.ndarray | None, seed: int
) -> TableChecks:
    schema, rng = model.schema, np.random.default_rng(seed)

    def codes(X: Any) -> np.ndarray:
        return np.vstack([x.double().numpy() for x in model.rows(X).chunks(1)])

    drawn, data = codes(sampled), codes(table)
    if weights is not None:  # Each row is kept by its weight, since copies would be easy to detect.
        data = data[rng.random(len(data)) * weights.max() <= weights]
    is_number = np.array([x.type in NUMBER_TYPES or x.fractions for x in schema.modelled])
    distances = {
        schema.modelled[j].name: _distance(drawn[:, j], data[:, j], is_number[j])
        for j in schema.in_users_order
    }
    data = rng.permutation(data)[:_MOST_ROWS]
    hidden = ~np.isnan(data) & (rng.random(data.shape) < _HIDDEN_SHARE)
    gappy = np.where(hidden, np.nan, data)
    parts = torch.from_numpy(schema.floats(gappy)).split(_ROWS_AT_ONCE)
    guesses = np.vstack([filling.best_codes(model, part) for part in parts])
    typical = np.array(list(map(_typical, gappy.T, is_number)))
    ours, plain = (_filling_errors(x, data, hidden, is_number) for x in (guesses, typical))
    is_category = np.array(
        [x.type == "categorical" and len(x.values) <= _MOST_CATEGORIES for x in schema.modelled]
    )
    auc = _detection(drawn, data, is_category, seed)
    return TableChecks(distances, ours[0], plain[0], ours[1], plain[1], auc)
