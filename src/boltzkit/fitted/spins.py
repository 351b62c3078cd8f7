"""What physicists ask of a fully connected machine."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..couplings import Sparse
from ..likelihood.thermodynamics import QUANTITIES, at_temperatures
from ..models.machine import Machine
from ..sampling import external
from ..sampling.independent import EquilibriumWarning
from ..tables.columns import plain
from ..tables.schema import Schema
from .machines import Connected, OneMachine
from .model import Fitted


def in_users_order(model: Fitted[Connected], values: Tensor) -> np.ndarray | csr_array:
    """Return a symmetric matrix with a value for each weight. It is sparse if the coupling is."""
    coupling = model.body.machine.coupling
    if not isinstance(coupling, Sparse):
        return model.in_users_order(torch.from_numpy(model.in_users_order(values)).T)
    order = model.in_users_order(torch.arange(coupling.size))
    matrix = coupling.with_weights(values).matrix()[order][:, order]
    matrix.sort_indices()
    return matrix


def to_bqm(model: Fitted[OneMachine]) -> Any:
    """Variables are named as the columns are. Hidden units are numbered on, or else named."""
    machine, n_columns = model.body.machine, len(model.schema.columns)
    names = [column.name for column in model.schema.modelled]
    hidden = range(machine.units.size - machine.n_visible)
    is_numbered = all(isinstance(name, int) and name < n_columns for name in names)
    names += [n_columns + i if is_numbered else f"hidden {i}" for i in hidden]
    return external.as_bqm(machine, names)


def parameters_of_bqm(bqm: Any) -> tuple[list[Any], csr_array, np.ndarray, str]:
    """Return the variables, the couplings, the biases and the type of the units."""
    dimod = external.import_dimod()
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise ValueError(f"bqm must be a dimod.BinaryQuadraticModel, not a {type(bqm).__name__}.")
    size = bqm.num_variables
    labels = list(range(size) if set(bqm.variables) == set(range(size)) else bqm.variables)
    linear, (i, j, quadratic), _ = bqm.to_numpy_vectors(labels)
    half = csr_array((-np.asarray(quadratic, float), (i, j)), (size, size))
    return labels, half + half.T, -np.asarray(linear, float), bqm.vartype.name.lower()


def with_names(schema: Schema, labels: list[Any]) -> Schema:
    """Make a frame of the columns, unless the labels just count them."""

    def name(label: Any) -> Any:
        return tuple(map(name, label)) if isinstance(label, tuple) else plain(label)

    names = list(map(name, labels[: len(schema.columns)]))
    if names == list(range(len(names))):
        return schema
    if len(set(map(str, names))) < len(names):
        raise ValueError(
            "Some variables have labels that read alike, as 1 and '1' do. Relabel them."
        )
    columns = [replace(column, name=x) for column, x in zip(schema.columns, names, strict=True)]
    return replace(schema, container="frame", columns=columns)


def thermodynamics(machine: Machine, temperatures: Sequence[float], seed: int) -> pd.DataFrame:
    if not temperatures:
        raise ValueError("There are no temperatures. Give one or more.")
    points = at_temperatures(machine, temperatures, seed)
    frame = pd.DataFrame(index=pd.Index(temperatures, name="temperature"))
    for i, name in enumerate(QUANTITIES):
        frame[name] = [point.values[i] for point in points]
        frame[f"{name}_error"] = [point.errors[i] for point in points]
    frame["reliable"] = [point.is_settled for point in points]
    if not frame["reliable"].all():
        warnings.warn(
            f"The chains did not reach equilibrium at the temperatures "
            f"{frame.index[~frame['reliable']].tolist()}, so those rows may be wrong by more than "
            "their errors.", EquilibriumWarning, stacklevel=2,
        )  # fmt: skip
    return frame
