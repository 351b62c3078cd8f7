"""Every moment of a few bits and spins at once, by a fast Walsh-Hadamard or subset transform.

A product of units is named by a number with a bit for each of them, and so is a state.
"""

from functools import reduce

import numpy as np
from scipy.special import logsumexp

MOST_UNITS = 20
_UNITS_A_PASS = 5


class Terms:
    """The features of an energy: a product for each of `pairs`, and then each of the `singles`.

    `lows` has -1 for each spin and 0 for each bit.
    """

    def __init__(self, lows: np.ndarray, pairs: np.ndarray, singles: np.ndarray) -> None:
        self._names = np.concatenate([(1 << pairs).sum(0), 1 << singles])
        self._n_states, one, other = 2 ** len(lows), self._names[:, None], self._names
        # A bit's square is itself, and a spin's is 1.
        self._products = (one ^ other) | (one & other & (1 << np.flatnonzero(lows == 0)).sum())
        values = [np.array([[1.0, 1.0], [low, 1.0]]) for low in lows[::-1]]  # [power, state]
        self._passes = [
            reduce(np.kron, values[i : i + _UNITS_A_PASS])
            for i in range(0, len(values), _UNITS_A_PASS)
        ]

    def _transform(self, vector: np.ndarray, to_states: bool) -> np.ndarray:
        for matrix in self._passes:  # Each pass also moves its units to the back.
            vector = vector.reshape(len(matrix), -1).T @ (matrix if to_states else matrix.T)
        return vector.ravel()

    def _log_weights(self, parameters: np.ndarray) -> np.ndarray:
        return self._transform(np.bincount(self._names, parameters, self._n_states), True)

    def log_partition(self, parameters: np.ndarray) -> float:
        return float(logsumexp(self._log_weights(parameters)))

    def moments(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features' means and covariance: the gradient and the Hessian of log Z."""
        log_weights = self._log_weights(parameters)
        # The floor keeps out subnormal numbers, which are slow.
        weights = np.exp((log_weights - log_weights.max()).clip(-200))
        every = self._transform(weights / weights.sum(), False)
        means = every[self._names]
        return means, every[self._products] - np.outer(means, means)
