"""The law of some of a machine's units, with the others clamped or independent of them."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..couplings import Sparse
from ..units import Layer
from .machine import Machine
from .mixture import Mixture


def _selected(layer: Layer, kept: Tensor) -> Layer:
    blocks = []
    for block, units, _ in layer.spans:
        if size := int((own := kept[units]).sum()):
            blocks.append(block.with_parameters({x: y[own] for x, y in block.parameters.items()}))
            blocks[-1].size = size
    return Layer(tuple(blocks))


def _connected_sets(i: np.ndarray, j: np.ndarray, free: Tensor) -> list[Tensor]:
    graph = sparse.coo_array((np.ones(len(i), bool), (i, j)), (len(free),) * 2)
    labels = connected_components(graph, directed=False)[1]
    shared = np.flatnonzero(np.bincount(labels) > 1)
    return [torch.from_numpy(labels == label).to(free.device) for label in shared]


def independent_parts(machine: Machine, free: Tensor) -> list[Tensor]:
    """A mask over the units for each connected set of two or more free ones."""
    first, last = machine.layers[0], machine.layers[-1]
    free_on_host, is_coupled = free.cpu().numpy(), (machine.weights != 0).cpu().numpy()
    if isinstance(machine.coupling, Sparse):
        i, j = machine.coupling.pairs
        is_coupled &= free_on_host[i] & free_on_host[j]
        return _connected_sets(i[is_coupled], j[is_coupled], free)
    offset = machine.units.size - last.size
    rows, columns = first.unit_of_column.numpy(), last.unit_of_column.numpy() + offset
    is_coupled = is_coupled[free_on_host[rows]][:, free_on_host[columns]]
    rows, columns = rows[free_on_host[rows]], columns[free_on_host[columns]]
    if not is_coupled.any():
        return []
    # In a trained machine, the first unit reaches every other in a step or two.
    if (is_coupled[0] | (columns == rows[0])).all() and is_coupled.any(1).all():
        return [free]
    i, j = is_coupled.nonzero()
    return _connected_sets(rows[i], columns[j], free)


def clamped_bias(machine: Machine, clamps: Tensor) -> Tensor:
    """Each unit's bias, with the field of the known units of one row of all units."""
    if clamps.isnan().all():
        return machine.bias
    fields = [
        machine.field_of_features(side, layer.known_features(clamps[:, machine.span(side)]))[0]
        for side, layer in enumerate(machine.layers)
    ]
    return torch.cat(fields[::-1])


def machine_of(machine: Machine, kept: Tensor, bias: Tensor) -> Machine:
    """The machine over the kept units, whose biases are taken from `bias`."""
    if kept.all():
        return machine
    layers = tuple(_selected(x, kept[machine.span(side)]) for side, x in enumerate(machine.layers))
    if isinstance(machine.coupling, Sparse):
        return Machine(layers, layers[0].size, machine.coupling.among(kept), bias[kept])
    columns = machine.units.per_column(kept)
    rows, others = (columns[machine.columns(side)] for side in (0, machine.opposite(0)))
    coupling = type(machine.coupling)(machine.weights[rows][:, others].contiguous())
    return Machine(layers, layers[0].size, coupling, bias[columns])


def mixture_of(mixture: Mixture, kept: Tensor, clamps: Tensor) -> Mixture:
    """The mixture over the kept units, given the known ones of one row."""
    if kept.all():
        return mixture
    log_shares = mixture.log_joint_of_known(clamps)[0].log_softmax(0)
    fields = mixture.fields[:, mixture.units.per_column(kept)].contiguous()
    return Mixture(_selected(mixture.units, kept), log_shares, fields)
