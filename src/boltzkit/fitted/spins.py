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
from ..likelihood import errors
from ..likelihood.moments import MOST_UNITS
from ..likelihood.regressions import Patterns
from ..likelihood.thermodynamics import QUANTITIES, at_temperatures
from ..models import graphs
from ..models.machine import Machine
from ..recipes import edges
from ..sampling import external
from ..sampling.independent import EquilibriumWarning
from ..tables.columns import plain
from ..tables.schema import Schema
from ..tables.source import Source
from .machines import Connected, OneMachine
from .model import Fitted

_MOST_UNITS_TO_PAIR = 2**12
_LAST_SHARE = 0.2  # of a run's updates, over which its last steps average


def in_users_order(model: Fitted[Connected], values: Tensor) -> np.ndarray | csr_array:
    """Return a symmetric matrix with a value for each weight. It is sparse if the coupling is."""
    coupling = model.body.machine.coupling
    if not isinstance(coupling, Sparse):
        return model.in_users_order(torch.from_numpy(model.in_users_order(values)).T)
    order = model.in_users_order(torch.arange(coupling.size))
    matrix = coupling.with_weights(values).matrix()[order][:, order]
    matrix.sort_indices()
    return matrix


def require_no_hidden(what: str, n_hidden: int) -> None:
    if n_hidden:
        raise ValueError(
            f"{what} needs n_hidden=0, since the data does not fix a hidden unit's couplings."
        )


def _patterns(what: str, source: Source) -> Patterns:
    schema = source.rows.schema
    if not graphs.is_two_valued(schema.layer) or schema.has_fractions:
        raise ValueError(
            f"{what} needs columns of two values, and some hold categories, numbers or "
            "probabilities. Recode them as bits."
        )
    if source.gaps_a_row is not None:
        raise ValueError(
            f"{what} needs complete rows, and {np.count_nonzero(source.gaps_a_row):,} have gaps. "
            "Leave those out."
        )
    return Patterns.of(source.weighted_chunks(), source.effective_rows)


def supported_edges(source: Source, mask: csr_array | None) -> csr_array:
    """Return the mask over units that the rows support, within the user's own."""
    data, size = _patterns("select_edges", source), source.rows.schema.layer.size
    if mask is None and size > _MOST_UNITS_TO_PAIR:
        raise ValueError(
            f"select_edges would test all pairs of {size:,} columns, and the limit is "
            f"{_MOST_UNITS_TO_PAIR:,}. Give a mask of the candidates."
        )
    pairs = np.array(np.triu_indices(size, 1)) if mask is None else graphs.edges_of(mask)[0]
    i, j = pairs[:, edges.select(data, pairs)]
    half = csr_array((np.ones(len(i), bool), (i, j)), (size, size))
    return half + half.T


def coupling_errors(model: Fitted[Connected], source: Source) -> Tensor:
    """Return a value for each of the machine's weights."""
    machine, settings = model.body.machine, model.settings[0]
    data, pairs = _patterns("coupling_errors", source), graphs.free_pairs(machine)
    weights = machine.weights.cpu().numpy()
    couplings = weights if isinstance(machine.coupling, Sparse) else weights[*pairs]
    if machine.units.size <= MOST_UNITS and settings.rule != "pseudo_likelihood":
        n_rows = source.effective_rows
        found = errors.by_information(machine, pairs, couplings, n_rows, settings.fit_bias)
    else:
        found = errors.by_regressions(machine, pairs, couplings, data)
    if settings.n_updates and settings.optimizer != "newton":
        # The fit rests on the draws of its last updates, which are a sample too.
        each = min(settings.batch_size, settings.n_chains)
        found *= np.sqrt(1 + source.effective_rows / (_LAST_SHARE * settings.n_updates * each))
    if isinstance(machine.coupling, Sparse):
        return torch.from_numpy(found).float()
    matrix = np.zeros_like(weights)
    matrix[*pairs] = found
    return torch.from_numpy(matrix + matrix.T)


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
