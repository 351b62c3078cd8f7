"""The logistic regression of each two-valued unit on its neighbours.

Its coefficients are the unit's couplings, so it tells how well the data fixes them, with no log Z.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from torch import Tensor

# The precision of a wide prior on each log odds ratio. Without it, two units that are never on
# together would have no finite coupling.
RIDGE = 0.1


class Patterns(NamedTuple):
    """The distinct rows, as bits [unit, pattern], and how often each stands."""

    bits: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, chunks: Iterable[tuple[Tensor, Tensor]], n_rows: float) -> "Patterns":
        """Take states with their weights, which count as `n_rows` in all."""
        packed, weights = [], []
        for states, own in chunks:
            packed.append(np.packbits((states > 0).numpy(), 1))
            weights.append(own.numpy())
        rows = np.concatenate(packed)
        keys = rows.view(f"V{rows.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(which, np.concatenate(weights))
        bits = np.unpackbits(rows[first], 1, states.shape[1]).T.copy()
        return cls(bits, counts * (n_rows / counts.sum()))

    def inputs(self, units: np.ndarray) -> np.ndarray:
        """Return these units' bits, and last a row of ones for the intercept."""
        inputs = np.ones((len(units) + 1, len(self.counts)))
        inputs[:-1] = self.bits[units]
        return inputs


def covariance(inputs: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return that of the coefficients, from each pattern's count times its variance."""
    scaled = inputs * np.sqrt(variances)
    ridge = np.append(np.full(len(inputs) - 1, RIDGE), 1e-6)
    return np.linalg.inv(scaled @ scaled.T + np.diag(ridge))


def neighbours_of(pairs: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each unit's neighbours, and the numbers of the edges to them."""
    order = np.argsort(pairs.ravel(), kind="stable")
    ends = np.bincount(pairs.ravel(), minlength=size).cumsum()[:-1]
    others, edges = pairs[::-1].ravel()[order], order % max(1, pairs.shape[1])
    return list(zip(np.split(others, ends), np.split(edges, ends), strict=True))


def chances(inputs: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return np.asarray(expit(coefficients @ inputs))
