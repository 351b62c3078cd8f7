"""Numbers as *levels*: a few dozen ranges of a column's values, which are the states of one unit.

A column with few distinct values has a level for each. Another is cut evenly in the normal score
of its ranks, so that the tails are fine, and a frequent value stands alone. Within a level, every
value on the column's grid is as likely as any other.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

MOST_LEVELS = 64
_FEWEST_ROWS_ALONE = 5
_MOST_NEW_VALUES = (
    0.02  # A column has a fixed set of values if fewer of its rows are one of a kind.
)
_MOST_DECIMALS = 8
_LOG_STRAY = -7.0  # how much less likely a value is than its level, if it lies outside it


@dataclass(eq=False)
class Levels:
    """Those of one column, from the lowest up."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray  # of the training values in each
    step: float  # of the grid that the values lie on; 0 if there is none
    decimals: int

    def __len__(self) -> int:
        return len(self.low)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the level that holds each value, or else the nearest. Gaps stay."""
        found = np.searchsorted((self.high[:-1] + self.low[1:]) / 2, values)
        return np.where(np.isnan(values), np.nan, found)

    def log_within(self, values: np.ndarray) -> np.ndarray:
        """Return log p(value | its level), which is a density if the column has no grid."""
        level = np.nan_to_num(self.of(values)).astype(int)
        low, high = self.low[level], self.high[level]
        size = (high - low) / self.step + 1 if self.step else np.where(high > low, high - low, 1)
        spacing = (self.high[-1] - self.low[0]) / len(self) or 1.0
        distance = np.maximum(low - values, values - high) / spacing
        stray = np.where(distance > 1e-4, _LOG_STRAY - 2 * np.log1p(np.abs(distance)), 0)
        return np.where(np.isnan(values), 0, stray - np.log(size))

    def _ends(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(self.low, low), np.minimum(self.high, high)

    def shares(self, low: float, high: float) -> np.ndarray:
        """Return the share of each level's values that lies in a closed interval."""
        first, last = self._ends(low, high)
        whole = self.high - self.low + self.step
        part = np.divide(last - first + self.step, whole, np.ones(len(self)), where=whole > 0)
        return np.where(first <= last, part, 0)

    def draw(
        self, levels: np.ndarray, u: np.ndarray, low: float = -np.inf, high: float = np.inf
    ) -> np.ndarray:
        """Draw a value from each of these levels, within an interval whose ends are on the grid."""
        first, last = (x[levels] for x in self._ends(low, high))
        values = first + u * (last - first + self.step) - self.step / 2
        return self.on_grid(values).clip(first, last)

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        if not self.step:
            return values
        steps = np.round((values - self.low[0]) / self.step)
        return np.round(self.low[0] + steps * self.step, self.decimals) + 0.0


def _grid(distinct: np.ndarray) -> tuple[float, int]:
    """Return the step between the values that the column could hold, and their decimals."""
    is_single = bool((distinct.astype(np.float32) == distinct).all())
    largest = np.abs(distinct).max()
    for decimals in range(_MOST_DECIMALS + 1):
        if largest * 10**decimals > (1e6 if is_single and decimals else 1e14):
            break
        rounded = distinct.round(decimals)
        if ((rounded.astype(np.float32) if is_single else rounded) == distinct).all() or (
            rounded == distinct
        ).all():
            steps = np.diff(np.round(distinct * 10**decimals).astype(np.int64))
            return max(1, int(np.gcd.reduce(steps))) / 10**decimals, decimals
    return 0.0, 0


def _cuts(counts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first distinct value of each level, and whether each value stands alone."""
    n = counts.sum()
    if len(counts) <= most and (counts == 1).sum() <= _MOST_NEW_VALUES * n:
        return np.arange(len(counts)), np.ones(len(counts), bool)
    is_alone = counts >= max(_FEWEST_ROWS_ALONE, 2 * n / most)
    if is_alone.all():
        return np.arange(len(counts)), is_alone
    rest = np.where(is_alone, 0, counts)
    scores = ndtri((rest.cumsum() - rest / 2).clip(0.5, rest.sum() - 0.5) / rest.sum())
    places = (scores - scores[0]) / (np.ptp(scores) or 1)
    # Ties leave some cuts unused, so the finest division that fits is found by trial.
    for count in range(2 * most, 0, -2):
        bins = np.minimum(places * count, count - 1).astype(int)
        firsts = np.flatnonzero([True, *((np.diff(bins) > 0) | is_alone[1:] | is_alone[:-1])])
        if len(firsts) <= most:
            break
    return firsts, is_alone


def fit_levels(values: np.ndarray, low: float, high: float, most: int = MOST_LEVELS) -> Levels:
    """Cut a column, from typical values and the ends of all its values."""
    values = values[~np.isnan(values)]
    ends = [end for end in np.unique(np.nan_to_num([low, high])) if end not in values]
    distinct, counts = np.unique(np.append(values, ends), return_counts=True)
    step, decimals = _grid(distinct)
    distinct = distinct.round(decimals) if step else distinct
    firsts, is_alone = _cuts(counts, most)
    lasts = np.append(firsts[1:], len(distinct)) - 1
    mean = np.add.reduceat(distinct * counts, firsts) / np.add.reduceat(counts, firsts)
    levels = Levels(distinct[firsts], distinct[lasts], mean, step, decimals)
    levels.mean = mean.clip(levels.low, levels.high)
    # Two ranges share the room between them. A value that stands alone takes none.
    meet = ~is_alone[firsts[1:]] & ~is_alone[lasts[:-1]]
    middle = levels.on_grid((levels.high[:-1] + levels.low[1:] - step) / 2)
    levels.high[:-1][meet], levels.low[1:][meet] = middle[meet], levels.on_grid(middle + step)[meet]
    return levels
