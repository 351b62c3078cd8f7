"""Search an Ising model for states of low energy, by simulated annealing."""

import math

import numpy as np

from ..backends import random
from ..backends.adjacency import Adjacency
from ..backends.cpu import metropolis
from ..backends.layout import Array

_LAST_EXCITATIONS = 0.01  # spins that the last sweep flips against the weakest terms
_WEAK_SHARE = 0.05


def beta_range(graph: Adjacency, couplings: Array, fields: Array) -> tuple[float, float]:
    """Return inverse temperatures at which the stiffest spin is loose, and a weak one frozen.

    Weak is a low quantile, since one stray tiny term would spend most sweeps in the cold.
    """
    units = np.concatenate([graph.pairs.ravel(), np.arange(graph.size)])
    sizes = np.abs(np.concatenate([couplings, couplings, fields]))
    if not sizes.any():
        return 1.0, 1.0
    stiffest = sizes.max() * math.sqrt(np.bincount(units, (sizes / sizes.max()) ** 2).max())
    weakest = np.full(graph.size, np.inf)
    np.minimum.at(weakest, units, np.where(sizes > 0, sizes, np.inf))
    weak = float(np.quantile(weakest[weakest < np.inf], _WEAK_SHARE, method="lower"))
    return math.log(2) / (2 * stiffest), math.log(graph.size / _LAST_EXCITATIONS) / (2 * weak)


def anneal(
    graph: Adjacency, couplings: Array, fields: Array, betas: Array, starts: Array, seed: int
) -> Array:
    """Return each run's spins after a Metropolis sweep at each beta, for E = -h.s - sum J s s."""
    if not graph.size:
        return starts
    counters = random.streams(random.derive(seed, "annealing"), len(starts)).numpy()
    return metropolis.anneal(graph, couplings, fields, betas, starts, counters)
