"""Machines of bits and spins on a sparse graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..backends import random
from ..backends.devices import check_room
from ..couplings import Sparse
from ..couplings.sparse import is_faster_sparse
from ..units import Layer
from .machine import Machine
from .mixture import Mixture
from .shapes import MOST_WEIGHTS

_LARGE = 2**11  # Mapping the modes of more units would take minutes.
_BYTES_AN_EDGE, _START_DEVIATION = 64, 0.01


def is_two_valued(layer: Layer) -> bool:
    return all(block.name in ("binary", "spin") for block in layer.blocks)


def is_ising(machine: Machine) -> bool:
    return machine.is_lateral and is_two_valued(machine.units)


def lower_states(layer: Layer) -> np.ndarray:
    """Return -1 for each spin and 0 for each bit."""
    return layer.nth_state(torch.zeros(layer.size, dtype=torch.float32)).numpy()


def is_large(machine: Machine) -> bool:
    """Tell whether it is a sparse graph whose modes are not mapped."""
    return machine.units.size > _LARGE and on_graph(machine) is not None


def independent_units(machine: Machine) -> Mixture:
    """Return a mixture of one, with the fields that the units feel while all are undecided."""
    fields = machine.field(0, machine.units.uniform_mean()[None].to(machine.bias))
    return Mixture(machine.units, fields.new_zeros(1), fields)


def edges_of(matrix: sparse.sparray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs [2, edge] and the values of the entries above the diagonal, in order."""
    upper = sparse.csr_array(sparse.triu(matrix, 1))
    upper.sum_duplicates()
    entries = upper.tocoo()
    return np.array([entries.row, entries.col], np.int32), entries.data


def on_edges(
    couplings: sparse.csr_array, device: torch.device, mask: sparse.csr_array | None = None
) -> Sparse:
    """The edges are those of the mask, or else the stored entries."""
    pairs, values = edges_of(couplings)
    if mask is not None:
        n_given, pairs = np.count_nonzero(values), edges_of(mask)[0]
        values = couplings[pairs[0], pairs[1]] if pairs.size else values[:0]
        if np.count_nonzero(values) < n_given:
            raise ValueError("The mask forbids some nonzero weights. Set them to zero.")
    return Sparse(torch.from_numpy(values.astype(np.float32)).to(device), pairs, couplings.shape[0])


def untrained(
    visible: Layer, hidden: Layer, find_means: Callable[[], Tensor], mask: sparse.sparray, seed: int
) -> Machine:
    """Return nearly independent units with the data's means, on the edges of the mask."""
    layer, pairs, means = visible + hidden, edges_of(mask)[0], find_means()
    check_room("Training", _BYTES_AN_EDGE * pairs.shape[1], means.device)
    bias = torch.cat([visible.field_for(means), means.new_zeros(hidden.size)])
    noise = random.normal(random.streams(seed, pairs.shape[1], device=means.device), 1)[:, 0]
    reaches_hidden = torch.from_numpy(pairs[1] >= visible.size).to(means.device)
    coupling = Sparse(noise * _START_DEVIATION * reaches_hidden, pairs, layer.size)
    bias -= coupling.product(layer.mean(bias[None]), bias.new_zeros(()))[0]  # The means stay.
    return Machine((layer,), visible.size, coupling, bias)


def edges_in(machine: Machine) -> Sparse:
    """Return the couplings as edges among all units, however they are stored."""
    if isinstance(machine.coupling, Sparse):
        return machine.coupling
    matrix, size = sparse.coo_array(machine.weights.cpu().numpy()), machine.units.size
    ends = matrix.row, matrix.col + size - machine.layers[-1].size
    return on_edges(sparse.csr_array((matrix.data, ends), (size, size)), machine.device)


class Ising(NamedTuple):
    """The energy is -offset - fields . s - sum_e couplings_e s_i s_j, with (i, j) = pairs[:, e]."""

    pairs: np.ndarray
    couplings: np.ndarray
    fields: np.ndarray
    offset: float


def as_spins(machine: Machine) -> Ising:
    """Write each unit as centre + half_range * spin."""
    edges, lows, bias = edges_in(machine), lower_states(machine.units), machine.bias.cpu().numpy()
    centres, half_ranges = (1 + lows) / 2, (1 - lows) / 2
    fields = edges.product(machine.bias.new_tensor(centres[None]), machine.bias)[0].cpu().numpy()
    couplings = edges.weights.cpu().numpy() * half_ranges[edges.pairs].prod(0)
    offset = float((centres * (bias + fields)).sum(dtype=float) / 2)
    return Ising(edges.pairs, couplings, fields * half_ranges, offset)


def dense_weights(machine: Machine) -> Tensor:
    if not isinstance(machine.coupling, Sparse):
        return machine.weights
    if machine.units.size**2 > MOST_WEIGHTS:
        raise ValueError(
            f"This needs a value for every pair of {machine.units.size:,} units, and the limit is "
            f"{MOST_WEIGHTS:,} values. Use couplings_, which has only the edges."
        )
    return torch.from_numpy(machine.coupling.matrix().toarray())


def free_pairs(machine: Machine) -> np.ndarray:
    """Return the pairs [2, edge] of bits and spins whose couplings are learned."""
    coupling = machine.coupling
    if isinstance(coupling, Sparse):
        return coupling.pairs
    assert coupling.mask is not None
    return np.array(np.triu(coupling.mask.cpu().numpy()).nonzero(), np.int32)


def on_graph(machine: Machine) -> Machine | None:
    """Return the same law with a sparse coupling, if it has one or would be faster with one."""
    if isinstance(machine.coupling, Sparse):
        return machine
    if not is_ising(machine):
        return None
    if not is_faster_sparse(machine.units.size, int(machine.weights.count_nonzero()) // 2):
        return None
    return replace(machine, coupling=edges_in(machine))
