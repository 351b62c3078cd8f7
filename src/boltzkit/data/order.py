"""The order in which rows are visited: an endless series of shuffled passes.

A row's number is computed from its position, so nothing is stored for each row and a run can
resume anywhere. Weighted rows are visited in proportion to their weights.
"""

from typing import Any

import numpy as np

from ..kernels import random

_BLOCK = 2**15
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _scramble(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(29))) * _MULTIPLIER
    return (x ^ (x >> np.uint64(32))) * _MULTIPLIER


def _shuffle(places: np.ndarray, keys: np.ndarray, n_rows: int) -> np.ndarray:
    """A keyed permutation of range(n_rows): a Feistel network, repeated while out of range."""
    half = np.uint64(max(1, ((n_rows - 1).bit_length() + 1) // 2))
    places, pending = places.copy(), np.arange(len(places))
    while len(pending):
        left, key = places[pending] >> half, keys[pending]
        right = places[pending] - (left << half)
        for turn in range(4):
            mixed = _scramble(right + key + (np.uint64(turn) << np.uint64(40)))
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        places[pending] = (left << half) + right
        pending = pending[places[pending] >= n_rows]
    return places


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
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


class RowOrder:
    def __init__(
        self, n_rows: int, weights: np.ndarray | None, seed: int, among: np.ndarray | None = None
    ) -> None:
        """`among` narrows the order to some rows: `n_rows` and `weights` are then theirs."""
        self.n_rows, self.weights, self.seed, self.among = n_rows, weights, seed, among
        self._cumulative = None if weights is None else np.cumsum(weights)
        self._first, self._block = 0, np.empty(0, np.int64)

    def skip_first_shuffle(self) -> None:
        """For a pass of one batch, whose order does not matter."""
        if self.weights is None and self.among is None:
            self._first, self._block = 0, np.arange(self.n_rows)

    @property
    def evidence(self) -> float:
        """How many rows the data is worth: counts add up, and other weights keep their ratios."""
        if self.weights is None:
            return self.n_rows
        shares = self.weights / self.weights.sum()
        return float(max(self.weights.sum(), 1 / np.square(shares).sum()))

    def _compute(self, first: int, count: int) -> np.ndarray:
        passes, places = np.divmod(
            np.arange(first, first + count, dtype=np.uint64), np.uint64(self.n_rows)
        )
        keys = _scramble(passes + np.uint64(self.seed))
        numbers = _shuffle(places, keys, self.n_rows).astype(np.int64)
        if self._cumulative is not None:  # Systematic resampling, shifted in each pass.
            points = (numbers + (keys >> np.uint64(40)) / 2**24) / self.n_rows
            numbers = np.searchsorted(self._cumulative, points * self._cumulative[-1], "right")
        return numbers if self.among is None else self.among[numbers]

    def numbers(self, first: int, count: int) -> np.ndarray:
        """The rows at `count` positions from `first` on."""
        at = first - self._first
        if at < 0 or at + count > len(self._block):
            size = max(count, min(_BLOCK, first))  # Short runs should not pay for a whole block.
            self._first, self._block, at = first, self._compute(first, size), 0
        return self._block[at : at + count]

    def typical(self, most: int) -> np.ndarray:
        """A random sample: all rows, if they are few and unweighted."""
        return self._compute(0, min(most, max(self.n_rows, round(self.evidence))))

    def first(self, count: int) -> "RowOrder":
        """The order of the first rows alone."""
        return RowOrder(count, None if self.weights is None else self.weights[:count], self.seed)

    def split(self, n_held_out: int) -> tuple["RowOrder", "RowOrder"]:
        """The orders of the kept rows and of some held-out ones."""
        rows = np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)
        n_held_out = min(n_held_out, max(1, len(rows) // 4))
        rows = np.random.default_rng(random.derive(self.seed, "split")).permutation(rows)
        kept, held_out = (
            RowOrder(
                len(part), None if self.weights is None else self.weights[part], self.seed, part
            )
            for part in (rows[n_held_out:], rows[:n_held_out])
        )
        return kept, held_out
