"""A penalty for each group of weights, by the evidence framework (MacKay 1992).

A weight with curvature h under the penalty l is determined by the data to the degree h / (h + l).
The best penalty for a group is the sum of those degrees over n times the sum of its squares. So
strong relations go free and noise is shrunk, with no held-out rows and no second fit.
"""

import numpy as np

from ..models.table_machine import Basis

# Each group is joined by a few imagined weights, which have these precisions.
_N_COUPLINGS, _COUPLING_PRECISION = 3, 300
_N_WEIGHTS, _WEIGHT_PRECISION = 1, 30


def _penalty(
    degrees: np.ndarray, squares: np.ndarray, count: float, precision: float
) -> np.ndarray:
    return (degrees + count) / (squares + count / precision)


def of_couplings(
    basis: Basis, values: np.ndarray, curvature: np.ndarray, penalties: np.ndarray, n_rows: float
) -> np.ndarray:
    """A group is a pair of columns. Each coupling stands twice in the matrix."""
    degrees = 2 * curvature / (2 * curvature + penalties)
    degrees, squares = (basis.by_column(basis.by_column(x).T) for x in (degrees, 2 * values**2))
    owners = basis.column_of_feature
    return (
        _penalty(degrees, squares, _N_COUPLINGS, _COUPLING_PRECISION)[np.ix_(owners, owners)]
        / n_rows
    )


def of_weights(
    basis: Basis, values: np.ndarray, curvature: np.ndarray, penalties: np.ndarray, n_rows: float
) -> np.ndarray:
    """A group joins one column to one hidden unit."""
    degrees, squares = map(basis.by_column, (curvature / (curvature + penalties), values**2))
    return (
        _penalty(degrees, squares, _N_WEIGHTS, _WEIGHT_PRECISION)[basis.column_of_feature] / n_rows
    )
