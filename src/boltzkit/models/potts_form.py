"""A table machine as an ordinary one, which has a weight for each level of each column."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..couplings import Dense, Symmetric
from ..units import Binary, Categorical, Layer, Units
from .machine import Machine
from .shapes import check_size
from .table_machine import TableMachine


def levels_of(states: Tensor) -> np.ndarray:
    """Number the states from 0, with -1 at gaps."""
    numbers = states.cpu().numpy().clip(0).round()
    return np.nan_to_num(numbers, nan=-1).astype(np.int16, order="C")


def _by_block(
    visible: Layer, of_pair: list[list[float]], of_spin: list[list[float]]
) -> sparse.sparray:
    def matrix(block: Units) -> sparse.sparray:
        if isinstance(block, Categorical):
            return sparse.eye_array(block.width)
        own = of_spin if block.name == "spin" else of_pair
        return sparse.kron(sparse.eye_array(block.size), np.array(own))

    return sparse.csr_array(sparse.block_diag([matrix(x) for x in visible.blocks]))


def features_of_levels(visible: Layer) -> sparse.sparray:
    """[level, feature of the layer]"""
    return _by_block(visible, [[0], [1]], [[-1], [1]]).astype(np.float32)


def _affine(visible: Layer) -> tuple[sparse.sparray, np.ndarray]:
    """A row's one-hot levels are its layer's features times this matrix, plus this vector."""
    constants = {"binary": [1.0, 0.0], "spin": [0.5, 0.5]}
    parts = [np.tile(constants.get(x.name, [0.0] * x.n_states), x.size) for x in visible.blocks]
    return _by_block(visible, [[-1, 1]], [[-0.5, 0.5]]), np.concatenate(parts)


def log_offset(table: TableMachine, visible: Layer) -> float:
    """Return the constant of the table's log weights that the ordinary machine leaves out."""
    constant = _affine(visible)[1]
    origin = constant @ table.basis.matrix
    pairs = 0 if table.couplings is None else origin @ table.couplings @ origin / 2
    return float(constant @ table.bias + pairs)


def expanded(table: TableMachine, visible: Layer) -> Machine:
    is_restricted = table.couplings is None
    n_hidden, (slopes, constant) = len(table.hidden_bias), _affine(visible)
    check_size(visible.width, n_hidden + (0 if is_restricted else visible.width))
    basis, origin = slopes @ table.basis.matrix, constant @ table.basis.matrix
    bias, weights = slopes @ table.bias, torch.from_numpy(basis @ table.weights).float()
    if table.couplings is not None:
        bias = bias + basis @ (table.couplings @ origin)
    biases = torch.from_numpy(np.append(bias, table.hidden_bias + origin @ table.weights)).float()
    hidden = Layer((Binary(n_hidden),) if n_hidden else ())
    if is_restricted:
        return Machine((visible, hidden), visible.size, Dense(weights), biases)
    layer, width = visible + hidden, visible.width
    couplings = torch.zeros(layer.width, layer.width)
    if table.couplings is not None:
        couplings[:width, :width] = torch.from_numpy(basis @ (basis @ table.couplings).T / 2)
    couplings[:width, width:] = weights
    allowed = layer.unit_of_column[:, None] != layer.unit_of_column
    return Machine((layer,), visible.size, Symmetric(couplings + couplings.T, allowed), biases)
