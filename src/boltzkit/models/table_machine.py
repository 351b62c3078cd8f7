"""A machine over the columns of a table, which are coupled through a few features each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ..backends.cpu.cells import IMPOSSIBLE, STRONGEST, Cells
from ..backends.cpu.simd import LANES

_TIGHT = 3.0  # the norm of two columns' couplings
_MOST_PAIR_LEVELS = 2**15


def _padded(count: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(count) // LANES) * LANES


@dataclass(eq=False)
class Basis:
    """The features of every level. Levels and features are numbered across all columns."""

    n_levels: np.ndarray
    n_features: np.ndarray
    is_ordered: np.ndarray
    values: np.ndarray  # [feature of its column, level], padded with zeros
    log_shares: np.ndarray  # of each level in its column

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.n_levels.cumsum()])

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.concatenate([[0], self.n_features.cumsum()])

    @cached_property
    def column_of_level(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.n_levels)), self.n_levels)

    @cached_property
    def column_of_feature(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.n_levels)), self.n_features)

    def levels(self, column: int) -> slice:
        return slice(*self.starts[column : column + 2])

    def features(self, column: int) -> slice:
        return slice(*self.firsts[column : column + 2])

    def of_column(self, column: int) -> np.ndarray:
        return self.values[: self.n_features[column], self.levels(column)]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """[level, feature]"""
        own, level = self.values.nonzero()
        feature = self.firsts[self.column_of_level[level]] + own
        shape = self.starts[-1], self.firsts[-1]
        return sparse.csr_array((self.values[own, level], (level, feature)), shape)

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.matrix.T)

    def by_column(self, by_feature: np.ndarray) -> np.ndarray:
        """Add up the rows that belong to each column's features."""
        totals = np.pad(by_feature.cumsum(0, float), ((1, 0), (0, 0)))
        return np.diff(totals[self.firsts], axis=0)

    def of_states(self, states: np.ndarray) -> np.ndarray:
        """Return the features of rows. Those of a negative state are 0, which is their mean."""
        column = self.column_of_feature
        own, levels = np.arange(len(column)) - self.firsts[column], states[:, column]
        return self.values[own, self.starts[column] + levels] * (levels >= 0)

    @cached_property
    def within_columns(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The flat places of the couplings within columns, and what each adds to each level."""
        owners, parts = self.column_of_feature, []
        for column in range(len(self.n_levels)):
            own = self.of_column(column).T
            parts.append(
                sparse.coo_array((own[:, :, None] * own[:, None]).reshape(len(own), -1) / 2)
            )
        return np.flatnonzero(owners[:, None] == owners), sparse.csr_array(sparse.block_diag(parts))

    def folded(self, couplings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move the couplings within columns, in place, into the biases that they amount to."""
        entries, to_levels = self.within_columns
        bias = to_levels @ couplings.take(entries)
        couplings.put(entries, 0)
        return couplings, bias

    def unfolded(self, by_coupling: np.ndarray, by_bias: np.ndarray) -> np.ndarray:
        """Complete a gradient, in place, with that of the couplings which `folded` moves."""
        by_coupling.put(self.within_columns[0], self._to_entries @ by_bias)
        return by_coupling

    @cached_property
    def _to_entries(self) -> sparse.csr_array:
        return sparse.csr_array(self.within_columns[1].T)

    # The kernels' layout.

    @cached_property
    def padded_starts(self) -> np.ndarray:
        return np.concatenate([[0], _padded(self.n_levels).cumsum()])

    @cached_property
    def places(self) -> np.ndarray:
        """Where the kernels keep each level."""
        return np.arange(self.starts[-1]) + (self.padded_starts - self.starts)[self.column_of_level]

    def spread(self, by_level: np.ndarray, padding: float = 0) -> np.ndarray:
        result = np.full((self.padded_starts[-1], *by_level.shape[1:]), padding, np.float32)
        result[self.places] = by_level
        return result

    @cached_property
    def for_kernels(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.ascontiguousarray(self.spread(self.values.T).T)
        return values, self.spread(self.log_shares, IMPOSSIBLE)


@dataclass(eq=False)
class Doubt:
    """How far the training rows leave the linear relations open.

    In features whitened by `spread`, each coupling and field has a variance of 1 / `n_rows`.
    """

    spread: np.ndarray  # [feature, whitened feature]
    n_rows: float


@dataclass(eq=False)
class TableMachine:
    """Its law is log p(x, h) = sum_j bias[x_j] + f'Wf / 2 + f'Uh + c.h - log Z.

    Each x_j is a level of its column, f holds the levels' features, and h is binary. With the
    identity for a basis it would be a Potts model with hidden units.
    """

    basis: Basis
    bias: np.ndarray
    couplings: np.ndarray | None  # W, which is 0 within a column. None for a restricted machine.
    weights: np.ndarray  # U
    hidden_bias: np.ndarray  # c
    draws_gaps: bool = True  # If not, a gap acts on the other cells as its column's mean would.
    # Columns that are so tightly coupled that they are also redrawn together.
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    doubt: Doubt | None = None
    # For jumps. Its couplings lead only to later columns, so one pass draws a row from it.
    proposal: "TableMachine | None" = None

    def perturbed(self, rng: np.random.Generator) -> "TableMachine":
        """Draw a machine that the training rows support about as well, for multiple imputation."""
        if self.doubt is None or self.couplings is None:
            return self
        basis, spread = self.basis, self.doubt.spread
        noise = rng.standard_normal((len(spread) + 1, len(spread))) / np.sqrt(self.doubt.n_rows)
        change = (noise[1:] + noise[1:].T) / np.sqrt(2)
        change.put(basis.within_columns[0], 0)  # The fields stand for these.
        change, bias = basis.folded(spread @ change @ spread.T)
        bias += self.bias + basis.matrix @ (spread @ noise[0])
        return replace(self, bias=bias, couplings=self.couplings + change)

    def at_temperature(self, temperature: float) -> "TableMachine":
        names = "bias", "couplings", "weights", "hidden_bias"
        given = {name: x for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **{name: x / temperature for name, x in given.items()})

    def within(self, shares: Mapping[int, np.ndarray]) -> "TableMachine":
        """Return the law under conditions, which allow a share of each level of some columns."""
        bias = self.bias.copy()
        for column, own in shares.items():
            bias[self.basis.levels(column)] += np.log(
                own, np.full(len(own), IMPOSSIBLE), where=own > 0
            )
        return replace(self, bias=bias, proposal=self.proposal and self.proposal.within(shares))

    def hidden_field(self, states: np.ndarray) -> np.ndarray:
        return self.basis.of_states(states) @ self.weights + self.hidden_bias

    def log_marginal(self, states: np.ndarray) -> np.ndarray:
        """Return log p + log Z of complete rows, with the hidden units summed out."""
        total = self.bias[self.basis.starts[:-1] + states].sum(1, dtype=float)
        if self.couplings is not None:
            features = self.basis.of_states(states)
            total += (features @ self.couplings * features).sum(1) / 2
        return total + np.logaddexp(0, self.hidden_field(states)).sum(1)

    def tight_pairs(self) -> np.ndarray:
        """Find the most strongly coupled pairs of columns, at most as many as there are columns."""
        if self.couplings is None:
            return self.pairs
        basis = self.basis
        sizes = np.triu(np.sqrt(basis.by_column(basis.by_column(self.couplings**2).T)))
        sizes *= np.outer(basis.n_levels, basis.n_levels) <= _MOST_PAIR_LEVELS
        best = np.argsort(-sizes, None, kind="stable")[: min(len(sizes), (sizes > _TIGHT).sum())]
        return np.column_stack(np.unravel_index(best, sizes.shape))

    def pair_table(self, one: int, other: int) -> np.ndarray:
        assert self.couplings is not None
        block = self.couplings[self.basis.features(one), self.basis.features(other)]
        return self.basis.of_column(one).T @ block @ self.basis.of_column(other)

    @cached_property
    def cells(self) -> Cells:
        basis, (n_features, n_hidden) = self.basis, self.weights.shape
        n_lateral = 0 if self.couplings is None else int(_padded(n_features))
        weights = np.zeros((n_features, n_lateral + _padded(n_hidden)), np.float32)
        weights[:, n_lateral : n_lateral + n_hidden] = self.weights
        if self.couplings is not None:
            weights[:, :n_features] = self.couplings
        hidden_bias = np.zeros(_padded(n_hidden), np.float32)
        hidden_bias[:n_hidden] = self.hidden_bias
        effects = basis.spread(basis.matrix @ weights[:, n_lateral:])
        factors = np.exp(effects.clip(-STRONGEST, STRONGEST))
        sizes = basis.n_levels[self.pairs[:, 0]] * _padded(basis.n_levels[self.pairs[:, 1]])
        tables, starts = np.zeros(sizes.sum(), np.float32), sizes.cumsum() - sizes
        for (one, other), start, size in zip(self.pairs, starts, sizes, strict=True):
            table = tables[start : start + size].reshape(basis.n_levels[one], -1)
            table[:, : basis.n_levels[other]] = self.pair_table(one, other)
        values, base = basis.for_kernels
        return Cells(
            basis.n_levels, basis.is_ordered, basis.padded_starts, basis.firsts, values, base,
            basis.spread(self.bias, IMPOSSIBLE), weights, hidden_bias, effects, factors,
            np.ascontiguousarray(factors.T), np.column_stack([self.pairs, starts]), tables,
        )  # fmt: skip
