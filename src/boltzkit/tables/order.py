"""The order in which rows are visited: an endless series of shuffled passes.

A row's number is computed from its position, so nothing is stored for each row and a run can
resume anywhere. Weighted rows are visited in proportion to their weights.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..backends import random
from ..backends.cpu.shuffle import shuffled

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples spread most evenly over the unit interval.


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}: give one for each of {n_rows} rows."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("sample_weight must be finite, never negative, and not all zero.")
    return weights


def held_out_rows(clusters: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Mark the rows of random clusters, while they come to no more than `most`."""
    sizes = np.bincount(clusters)
    is_held_out = np.zeros(len(sizes), bool)
    for cluster in np.random.default_rng(seed).permutation(len(sizes)):
        if sizes[cluster] <= most:
            is_held_out[cluster], most = True, most - sizes[cluster]
    return is_held_out[clusters]


class RowOrder:
    def __init__(
        self, n_rows: int, weights: np.ndarray | None, seed: int, among: np.ndarray | None = None
    ) -> None:
        """`among` narrows the order to some rows: `n_rows` and `weights` are then theirs."""
        self.n_rows, self.weights, self.seed, self.among = n_rows, weights, seed, among
        self._cumulative = None if weights is None else np.cumsum(weights)

    @property
    def effective_rows(self) -> float:
        """The sum of the weights, or Kish's sample size (sum w)^2 / sum w^2 if that is more."""
        if self.weights is None:
            return self.n_rows
        shares = self.weights / self.weights.sum()
        return float(max(self.weights.sum(), 1 / np.square(shares).sum()))

    def numbers(self, first: int, count: int) -> np.ndarray:
        """Return the rows at `count` positions from `first` on."""
        numbers, shifts = shuffled(self.seed, first, count, self.n_rows)
        if self._cumulative is not None:  # Systematic resampling, shifted in each pass.
            points = (numbers + shifts) / self.n_rows
            numbers = np.searchsorted(self._cumulative, points * self._cumulative[-1], "right")
        return numbers if self.among is None else self.among[numbers]

    def typical(self, most: int) -> np.ndarray:
        """Return a random sample: all rows, if they are few and unweighted."""
        return self.numbers(0, min(most, max(self.n_rows, round(self.effective_rows))))

    def balanced(self, count: int) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
        """Return a function from a draw's number to about `count` distinct rows and their shares.

        Heavy rows are always taken. Light ones are drawn systematically, in order of weight, and
        stand for those left out (Fearnhead and Clifford 2003). Such sums have far less noise than
        those over rows drawn at random.
        """
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        rows = np.random.default_rng(random.derive(self.seed, "balanced")).permutation(self.n_rows)
        rows = rows[np.argsort(weights[rows], kind="stable")]
        shares, count = weights[rows] / weights.sum(), min(count, self.n_rows)
        # If the k heaviest rows are certain, each other draw stands for this much weight.
        thresholds = shares.cumsum()[::-1][:count] / (count - np.arange(count))
        chances = np.minimum(1, shares / thresholds.min())
        ends = np.concatenate([[0], chances.cumsum()])
        rows = rows if self.among is None else self.among[rows]

        def draw(number: int) -> tuple[np.ndarray, np.ndarray]:
            taken = np.flatnonzero(np.diff(np.floor(ends + (number + 1) * _GOLDEN_RATIO % 1)))
            return rows[taken], shares[taken] / chances[taken]

        return draw

    def first(self, count: int) -> "RowOrder":
        """Return the order of the first rows alone."""
        return RowOrder(count, None if self.weights is None else self.weights[:count], self.seed)

    def split(
        self, n_held_out: int, clusters: np.ndarray | None = None
    ) -> tuple["RowOrder", "RowOrder"]:
        """Return the orders of the kept rows and of some held-out ones.

        `clusters` stay whole, unless they are so large that too few rows could be held out.
        """
        n_held_out = min(n_held_out, max(1, self.n_rows // 4))
        seed = random.derive(self.seed, "split")
        if clusters is not None:
            is_out = held_out_rows(clusters[: self.n_rows], n_held_out, seed)
            if 2 * is_out.sum() >= n_held_out:
                return self._among(np.flatnonzero(~is_out)), self._among(np.flatnonzero(is_out))
        rows = np.random.default_rng(seed).permutation(self.n_rows)
        return self._among(rows[n_held_out:]), self._among(rows[:n_held_out])

    def _among(self, rows: np.ndarray) -> "RowOrder":
        weights = None if self.weights is None else self.weights[rows]
        return RowOrder(len(rows), weights, self.seed, rows)
