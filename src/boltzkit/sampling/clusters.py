"""Cluster moves for a machine of bits and spins.

They keep any such machine's law. They speed it up where its couplings are not frustrated: a
critical lattice then mixes in tens of moves, where it would need millions of sweeps.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..backends import random
from ..backends.cpu import clusters as kernels
from ..backends.layout import Array
from ..couplings import Sparse
from ..models import graphs
from ..models.machine import Machine
from .gibbs import Chains


def satisfying_state(coupling: Sparse) -> Array | None:
    """Return which units are up in a state that satisfies every coupling; None if none does.

    A graph with a node for each unit's two states joins the states that a coupling favours
    together. Frustration is a path from a unit's one state to its other.
    """
    signs, size = coupling.weights.sign().cpu().numpy(), coupling.size
    (i, j), crosses = coupling.pairs[:, signs != 0], signs[signs != 0] < 0
    ends = np.concatenate([i, i + size]), np.concatenate([j + size * crosses, j + size * ~crosses])
    cover = coo_array((np.ones(2 * len(i), bool), ends), (2 * size, 2 * size))
    up, down = connected_components(cover, directed=False)[1].reshape(2, size)
    return None if (up == down).any() else up < down


class Clusters:
    """The machine's parameters must not change while this object lives."""

    def __init__(self, machine: Machine) -> None:
        if not graphs.is_ising(machine):
            raise ValueError(
                "Cluster moves need a BoltzmannMachine of bits and spins. Use sampler='auto'."
            )
        pairs, couplings, fields, _ = graphs.as_spins(machine)
        (first, second), lows = pairs.view(np.uint32), graphs.lower_states(machine.units)
        chances, is_negative = -np.expm1(-2 * np.abs(couplings)), (couplings < 0).view(np.uint8)
        self._bonds = kernels.Bonds(first, second, is_negative, chances, fields, lows)

    def flip(self, chains: Chains) -> None:
        """Make one Swendsen-Wang move. Only the CPU has a kernel for it."""
        assert chains.free is None
        states = chains.states.cpu()
        kernels.flip(self._bonds, states.numpy(), chains.counters.cpu().numpy())
        random.advance(chains.counters, kernels.DRAWS_A_MOVE)
        if not chains.states.is_cpu:
            chains.states.copy_(states)
