"""Choose the edges that the data supports, by stepwise logistic regressions.

An edge's evidence is the deviance that it explains, averaged over the regressions of its two units.
It stays if it is likelier to be real than noise. Unlike a lasso, this shrinks no true coupling, so
no false one is needed to make up for that.
"""

import math

import numpy as np

from ..likelihood import regressions
from ..likelihood.regressions import RIDGE, Patterns

_WINDOW = 2.5  # the range of roots in which weak edges are counted
_IMAGINED_WEAK = 0.25  # It is added to that count, which may be zero.
_MOST_ROUNDS, _MOST_TRIES = 100, 2  # An edge that was dropped so often stays out.
_MOST_STEPS, _LONGEST_STEP, _CLOSE = 40, 2.0, 0.02  # The last is a deviance.
_CELLS_AT_ONCE = 2**22


def _deviances(data: Patterns, unit: int, logits: np.ndarray) -> np.ndarray:
    wrong = logits * (1.0 - 2.0 * data.bits[unit])
    return np.asarray(2 * (np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong)))) @ data.counts)


class _Regression:
    """One unit's, on the neighbours that are chosen from its candidates."""

    def __init__(self, data: Patterns, unit: int, candidates: np.ndarray) -> None:
        self.data, self.unit, self.candidates = data, unit, candidates
        share = (data.bits[unit] @ data.counts + 0.5) / (data.counts.sum() + 1)
        # There is one for each candidate, and then the intercept.
        self._coefficients = np.append(np.zeros(len(candidates)), math.log(share / (1 - share)))

    def evidence(self, is_chosen: np.ndarray) -> np.ndarray:
        """Return the root of the deviance that each candidate explains, with its effect's sign."""
        data, kept = self.data, np.append(is_chosen, True)
        inputs, own = data.inputs(self.candidates[is_chosen]), self._coefficients[kept]
        for _ in range(_MOST_STEPS):
            p = regressions.chances(inputs, own)
            misses, variances = data.counts * (data.bits[self.unit] - p), data.counts * p * (1 - p)
            covariance = regressions.covariance(inputs, variances)
            slope = inputs @ misses - RIDGE * np.append(own[:-1], 0)
            step = covariance @ slope
            if step @ slope < _CLOSE:
                break
            own += step * _LONGEST_STEP / max(_LONGEST_STEP, np.abs(step).max())
        self._coefficients[:], self._coefficients[kept] = 0, own
        result, stride = np.empty(len(is_chosen)), max(16, _CELLS_AT_ONCE // len(misses))

        # For a neighbour, the others make up for its loss to first order.
        without = own - (covariance * (own / covariance.diagonal())[:, None])[:-1]
        parts = np.array_split(np.vstack([without, own]), len(own) // stride + 1)
        deviances = np.concatenate([_deviances(data, self.unit, x @ inputs) for x in parts])
        result[is_chosen] = np.sign(own[:-1]) * np.sqrt((deviances[:-1] - deviances[-1]).clip(0))

        # For any other unit, this is Rao's score test.
        outside, weighted = np.flatnonzero(~is_chosen), inputs * variances
        for some in np.array_split(outside, len(outside) // stride + 1):
            bits = data.bits[self.candidates[some]].astype(float)
            shared = bits @ weighted.T
            left = shared[:, -1] - (shared @ covariance * shared).sum(1)
            result[some] = (bits @ misses - shared @ step) / np.sqrt(left.clip(0) + RIDGE)
        return result


def _least_evidence(chosen: np.ndarray, n_candidates: int, n_rows: float) -> float:
    """Return the evidence at which real edges are as dense as those of noise, or the BIC's if more.

    For noise, the root of the evidence is half-normal. The density of real edges is counted just
    beyond the reach of noise. So where all edges are strong, a weak one is not believed.
    """
    noise_at_zero = max(1, (n_candidates - len(chosen)) * math.sqrt(2 / math.pi))
    beyond = np.sqrt(chosen) - math.sqrt(2 * math.log(2 * noise_at_zero))
    density = (np.count_nonzero((beyond > 0) & (beyond < _WINDOW)) + _IMAGINED_WEAK) / _WINDOW
    return max(2 * math.log(noise_at_zero / density), math.log(n_rows))


def _first_few(pairs: np.ndarray, edges: np.ndarray, room: np.ndarray) -> list[int]:
    """Take edges in turn while both their units have room. Those of one unit affect each other."""
    taken, left = [], room.tolist()
    for edge, i, j in zip(edges.tolist(), *pairs[:, edges].tolist(), strict=True):
        if left[i] > 0 and left[j] > 0:
            taken.append(edge)
        left[i], left[j] = left[i] - 1, left[j] - 1
    return taken


def select(data: Patterns, pairs: np.ndarray) -> np.ndarray:
    """Return which of the candidate pairs [2, edge] are kept."""
    size, n_candidates = len(data.bits), pairs.shape[1]
    neighbours = regressions.neighbours_of(pairs, size)
    fits = [_Regression(data, unit, others) for unit, (others, _) in enumerate(neighbours)]
    is_chosen, n_drops = np.zeros(n_candidates, bool), np.zeros(n_candidates, int)
    roots, changed = np.zeros((2, n_candidates)), np.arange(size)
    for _ in range(_MOST_ROUNDS):
        for unit in changed:
            others, edges = neighbours[unit]
            roots[(others < unit).astype(int), edges] = fits[unit].evidence(is_chosen[edges])
        evidence = roots.mean(0) ** 2
        is_supported = evidence > _least_evidence(
            evidence[is_chosen], n_candidates, data.counts.sum()
        )
        order = np.argsort(evidence, kind="stable")
        room = 1 + np.bincount(pairs[:, is_chosen].ravel(), minlength=size) // 2
        dropped = _first_few(pairs, order[(is_chosen & ~is_supported)[order]], room)
        is_wanted = is_supported & ~is_chosen & (n_drops < _MOST_TRIES)
        added = _first_few(pairs, order[is_wanted[order]][::-1], room)
        if not (dropped or added):
            break
        is_chosen[dropped], is_chosen[added] = False, True
        n_drops[dropped] += 1
        changed = np.unique(pairs[:, dropped + added])
    return is_chosen
