"""Other ways to fill the gaps of a table and to draw its rows. Each takes and gives a frame."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import IterativeImputer, KNNImputer


def labels_of(frame):
    return frame.columns.difference(frame.select_dtypes("number").columns)


def as_categories(frame):
    return frame.astype(dict.fromkeys(labels_of(frame), "category"))


def column_mean(frame):
    numbers = frame.select_dtypes("number")
    return frame.fillna(frame.mode().iloc[0].to_dict() | numbers.mean().to_dict())


def _by_matrix(imputer, frame):
    """Standardise the numbers, one-hot the categories, impute, and map back."""
    numbers = frame.select_dtypes("number")
    parts = {
        name: pd.get_dummies(frame[name], dtype=float).mask(frame[name].isna(), axis=0)
        for name in labels_of(frame)
    }
    scales = numbers.std().replace(0, 1)
    # Without its first column: a full set would let the imputer predict each from its twins.
    matrix = np.hstack(
        [(numbers - numbers.mean()) / scales, *(x.iloc[:, 1:] for x in parts.values())]
    )
    with warnings.catch_warnings(action="ignore"):
        matrix = imputer.fit_transform(matrix)
    filled, at = frame.copy(), numbers.shape[1]
    filled[numbers.columns] = matrix[:, :at] * scales.to_numpy() + numbers.mean().to_numpy()
    for name, part in parts.items():
        shares = matrix[:, at : at + part.shape[1] - 1]
        filled[name] = part.columns[np.column_stack([1 - shares.sum(1), shares]).argmax(1)]
        at += shares.shape[1]
    return filled


def neighbours(frame):
    return _by_matrix(KNNImputer(), frame)


def iterative(frame):
    """Each dummy costs a regression, so among hundreds each takes only 30 predictors."""
    nearest = 30 if pd.get_dummies(frame).shape[1] > 100 else None
    return _by_matrix(IterativeImputer(n_nearest_features=nearest, random_state=0), frame)


def forest(frame, n_trees=30, n_rounds=3):
    """missForest (Stekhoven and Bühlmann 2012), from scikit-learn's forests at their defaults."""
    filled, gaps = as_categories(column_mean(frame)), frame.isna().to_numpy()
    labels = {name: filled[name].cat.categories for name in labels_of(frame)}
    codes = filled.assign(**{name: filled[name].cat.codes for name in labels}).to_numpy(
        float, copy=True
    )
    for j in np.tile(gaps.sum(0).argsort(kind="stable"), n_rounds):
        if gaps[:, j].any():
            kind = RandomForestClassifier if frame.columns[j] in labels else RandomForestRegressor
            others, known = np.delete(codes, j, 1), ~gaps[:, j]
            model = kind(n_trees, random_state=0).fit(others[known], codes[known, j])
            codes[~known, j] = model.predict(others[~known])
    filled = pd.DataFrame(codes, frame.index, frame.columns)
    return filled.assign(**{name: x[filled[name].astype(int)] for name, x in labels.items()})


def mice_forest(frame):
    """Three rounds of LightGBM, with predictions in place of mean matching, which adds noise."""
    import miceforest

    plain = as_categories(frame).reset_index(drop=True)
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(plain, mean_match_candidates=0, random_state=0)
        kernel.mice(3, num_threads=1)
    return kernel.complete_data().set_axis(frame.index).astype(frame.dtypes)


def copula(frame, n):
    """A Gaussian copula with each column's own law. A label is a stretch of the ranks."""
    rng, ordered, scores = np.random.default_rng(0), {}, []
    for name, cells in frame.items():
        keys = cells.factorize()[0] if name in labels_of(frame) else cells.to_numpy()
        order = np.lexsort([rng.random(len(cells)), keys])
        ordered[name] = cells.to_numpy()[order]
        scores.append(ndtri((order.argsort() + 0.5) / len(cells)))
    u = ndtr(rng.multivariate_normal(np.zeros(len(scores)), np.corrcoef(scores), n))
    ranks = (u * len(frame)).astype(int).clip(max=len(frame) - 1).T
    drawn = {name: x[own] for (name, x), own in zip(ordered.items(), ranks, strict=True)}
    return pd.DataFrame(drawn).astype(frame.dtypes)
