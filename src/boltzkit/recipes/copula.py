"""Start a table machine at the Gaussian law of its normal scores, which is a Gaussian copula."""

import numpy as np
from scipy import sparse

from ..learning.proposal import Regressions
from ..learning.table_learner import Start
from ..models.table_machine import Basis, Doubt

_PRIOR_ROWS, _LEAST_VARIANCE = 4, 1e-3  # of independent columns
_LEAST_HIDDEN_VARIANCE = 0.05  # Hidden weights must stay within the kernels' range.
_CHANCE = 30
_N_ROUNDS = 16
_FEWEST_ROWS, _MOST_ROWS = 600, 5000  # Fewer are repeated, which averages out their draws' noise.


def _covariance(basis: Basis, states: np.ndarray, ridge: float, seed: int) -> np.ndarray:
    """Estimate it by stochastic EM: each round redraws the gaps' features, a column at a time."""
    states = np.tile(states[:_MOST_ROWS], (-(-_FEWEST_ROWS // len(states)), 1))
    features, rng, found = basis.of_states(states), np.random.default_rng(seed), []
    gappy = np.flatnonzero((states < 0).any(0) & (basis.n_features > 0))
    blocks = [(np.flatnonzero(states[:, j] < 0), basis.features(j)) for j in gappy.tolist()]
    precision = identity = np.eye(features.shape[1], dtype=np.float32)
    for _ in range(_N_ROUNDS if blocks else 1):
        for rows, own in blocks:
            spread = np.linalg.inv(precision[own, own])
            noise = rng.standard_normal((len(rows), len(spread))) @ np.linalg.cholesky(spread).T
            features[rows, own] += noise - features[rows] @ (precision[:, own] @ spread)
        found.append((features.T @ features).astype(float) / len(features))
        precision = np.linalg.inv(found[-1] + ridge * identity).astype(np.float32)
    return np.mean(found[len(found) // 2 :], 0)


def _inverse_root(covariance: np.ndarray, ridge: np.ndarray | float) -> np.ndarray:
    sizes, directions = np.linalg.eigh(covariance + np.eye(len(covariance)) * ridge)
    return directions / np.sqrt(sizes) @ directions.T


def _triangular_root(covariance: np.ndarray, ridge: np.ndarray | float) -> np.ndarray:
    """Return the matrix that whitens each feature given the earlier ones."""
    lower = np.linalg.cholesky(covariance + np.eye(len(covariance)) * ridge)
    return np.tril(np.linalg.inv(lower)).astype(np.float32)


def start(
    basis: Basis, scales: np.ndarray, states: np.ndarray, n_rows: float, seed: int
) -> tuple[Start, Doubt]:
    """All features are whitened, but only normal scores and contrasts start with couplings.

    A Gaussian law of heavy-tailed features has modes in their far corners. So a number's other
    features stay out, and a contrast is shrunk by its kurtosis.
    """
    owners, ridge = basis.column_of_feature, _PRIOR_ROWS / n_rows + _LEAST_VARIANCE
    covariance, is_contrast = _covariance(basis, states, ridge, seed), ~basis.is_ordered[owners]
    leading = np.flatnonzero(is_contrast | (np.diff(owners, prepend=-1) > 0))
    block, own = np.ix_(leading, leading), ridge / scales[leading] ** 2
    kurtosis = np.exp(basis.log_shares) @ basis.matrix.power(4)
    shrunk = own + (is_contrast * (kurtosis - 2).clip(1))[leading]
    couplings, spread = np.zeros((2, *covariance.shape), np.float32)
    couplings[block] = np.diag(1 / (1 + shrunk)) - np.linalg.inv(
        covariance[block] + np.diag(shrunk)
    )
    known = (states >= 0).mean(0).clip(1 / len(states))[owners]
    spread[block] = _inverse_root(covariance[block], own) * (scales / np.sqrt(known))[leading]
    # With many features for its rows, a covariance has narrow directions by chance alone.
    noise = _CHANCE * (len(scales) / n_rows) ** 3
    whitening, for_hidden = (
        (_inverse_root(covariance, x) * scales).astype(np.float32)
        for x in (ridge + noise, _LEAST_HIDDEN_VARIANCE + noise)
    )
    found = Start(basis, couplings, whitening, for_hidden, n_rows)
    if len(scales):  # The proposal starts at the same law, as one regression for each column.
        directed, root = np.zeros_like(couplings), _triangular_root(covariance[block], shrunk)
        is_within = owners[leading, None] == owners[leading]
        directed[block] = np.diag(1 / (1 + shrunk)) - (root * is_within).T @ root
        steps = _triangular_root(covariance, ridge + noise) * scales[:, None].astype(np.float32)
        found.regressions = Regressions(directed, steps)
    return found, Doubt(spread, n_rows)


def without_couplings(basis: Basis, scales: np.ndarray, n_rows: float, draws_gaps: bool) -> Start:
    empty, whitening = np.zeros((0, 0), np.float32), sparse.diags_array(scales.astype(np.float32))
    return Start(basis, empty, empty, whitening.tocsr(), n_rows, draws_gaps)
