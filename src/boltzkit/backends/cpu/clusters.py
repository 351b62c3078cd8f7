"""The cluster move of Swendsen and Wang (1987), for couplings of either sign and any fields.

Each satisfied coupling becomes a bond with probability 1 - exp(-2 |J|). Each connected cluster of
bonds is then redrawn as one spin, under the sum of its units' fields.
"""

from typing import NamedTuple

import numpy as np

from ..layout import Array
from . import draws
from .launch import Kernel, count_tasks, inline, share
from .random import key_at, uniforms
from .simd import LANES, bits, load, store

DRAWS_A_MOVE = 2
_EDGES_AT_ONCE = 1024


class Bonds(NamedTuple):
    """An Ising model, with an entry in the first four arrays for each edge."""

    first: Array  # uint32, as is the next
    second: Array
    is_negative: Array  # uint8
    chances: Array
    fields: Array
    lows: Array  # the state of each unit that stands for spin -1


@inline
def _join(parents: Array, i: np.uint32, j: np.uint32) -> None:
    """Rem's union with splicing. A unit's parent never comes after it."""
    a, b = parents[i], parents[j]
    while a != b:
        if a < b:
            i, j, a, b = j, i, b, a
        parents[i] = b
        if i == a:
            break
        i, a = a, parents[a]


@inline
def _find_clusters(
    bonds: Bonds, key: np.uint64, is_up: Array, listed: Array, parents: Array
) -> None:
    n_edges = len(bonds.first)
    for unit in range(len(is_up)):
        parents[unit] = unit
    for lead in range(0, n_edges, _EDGES_AT_ONCE):
        # The bonds are listed first: a branch for each edge would stall the core.
        count = np.uint64(0)
        for at in range(lead, min(lead + _EDGES_AT_ONCE, n_edges), LANES):
            lucky = bits(uniforms(key, at) < load(bonds.chances, at, n_edges - at))
            for edge in range(np.uint64(at), np.uint64(min(at + LANES, n_edges))):
                differ = is_up[bonds.first[edge]] ^ is_up[bonds.second[edge]]
                listed[count] = edge
                count += np.uint64(lucky & 1 & (differ == bonds.is_negative[edge]))
                lucky >>= 1
        for edge in listed[:count]:
            _join(parents, bonds.first[edge], bonds.second[edge])
    for unit in range(len(is_up)):
        parents[unit] = parents[parents[unit]]


@Kernel
def _flip_clusters(
    task: int, n_tasks: int, bonds: Bonds, states: Array, counters: Array, has_fields: bool,
    all_up: Array, all_listed: Array, all_roots: Array, all_totals: Array,
) -> None:  # fmt: skip
    is_up, roots, totals, n_units = all_up[task], all_roots[task], all_totals[task], len(bonds.lows)
    for chain in range(*share(task, n_tasks, len(states))):
        state = states[chain]
        for unit in range(n_units):
            is_up[unit], totals[unit] = state[unit] > 0, 0
        _find_clusters(bonds, key_at(counters[chain], 0), is_up, all_listed[task], roots)
        for unit in range(n_units if has_fields else 0):
            totals[roots[unit]] += bonds.fields[unit] * np.float32(2 * is_up[unit] - 1)
        key = key_at(counters[chain], 1)
        for at in range(0, n_units, LANES):
            keeps = draws.two_valued(load(totals, at, n_units - at), uniforms(key, at), -1)
            store(totals, at, n_units - at, keeps)
        for unit in range(n_units):
            is_on = np.float32((totals[roots[unit]] > 0) == is_up[unit])
            state[unit] = bonds.lows[unit] + (np.float32(1) - bonds.lows[unit]) * is_on


def flip(bonds: Bonds, states: Array, counters: Array) -> None:
    """Move each chain once, in place. The caller advances the counters."""
    n_chains, n_units = states.shape
    n_tasks = count_tasks(64 * n_chains * (n_units + len(bonds.first)), n_chains)
    _flip_clusters(
        n_tasks, bonds, states, counters, bool(bonds.fields.any()),
        np.empty((n_tasks, n_units), np.uint8), np.empty((n_tasks, 2 * _EDGES_AT_ONCE), np.uint32),
        np.empty((n_tasks, n_units), np.uint32), np.empty((n_tasks, n_units), np.float32),
    )  # fmt: skip
