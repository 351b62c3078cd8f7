"""What needs no log Z: free energies, pseudo-likelihoods and the effects of mutations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..couplings import States
from ..likelihood import pseudo
from ..models.machine import Machine, has_gaps
from ..tables import unseen
from ..tables.columns import DISCRETE_TYPES
from ..tables.containers import as_table, holds_sequences
from ..tables.rows import Bits
from .chunks import collect
from .machines import OneMachine
from .model import Fitted

Formula = Callable[[Machine, States], Tensor]  # It gives log densities of complete states.


def require_closed_form(what: str, machine: Machine) -> None:
    if machine.n_latent:
        raise ValueError(
            f"{what} has no closed form for this model's hidden units. Use score_samples."
        )


def _require_discrete(what: str, model: Fitted[OneMachine]) -> None:
    if any(column.type not in DISCRETE_TYPES for column in model.schema.modelled):
        raise ValueError(f"{what} has no closed form for real-valued columns. Use score_samples.")


def _apply(what: str, model: Fitted[OneMachine], formula: Formula, codes: States) -> Tensor:
    require_closed_form(what, model.body.machine)
    if has_gaps(codes):
        raise ValueError(
            f"{what} has no closed form for rows with missing values, or unseen ones. Use "
            "score_samples."
        )
    states = model.states(codes)
    values = formula(model.body.machine, states).cpu()
    return values + model.schema.log_scale(codes, states.cpu()) if model.schema.has_real else values


def _for_each_row(
    what: str, model: Fitted[OneMachine], X: Any, formula: Formula, bits: Bits
) -> np.ndarray:
    """A formula that takes soft bits also takes CSR matrices."""
    rows, widest = model.rows(X, bits), model.body.widest

    def of_seen(codes: States) -> Tensor:
        return _apply(what, model, formula, codes)

    def of_chunk(codes: States) -> Tensor:
        worst, margin = unseen.least_likely(model.schema, codes, of_seen, widest)
        return of_seen(worst) - margin

    chunks = model.chunks(rows, widest // 2, bits == "soft", keeps_unseen=True)
    return collect(len(rows), map(of_chunk, chunks), float)


def free_energy(model: Fitted[OneMachine], X: Any) -> np.ndarray:
    values = _for_each_row("free_energy", model, X, Machine.log_marginal, "soft")
    return np.negative(values, out=values)


def pseudo_log_likelihood(model: Fitted[OneMachine], X: Any) -> np.ndarray:
    _require_discrete("pseudo_log_likelihood", model)
    return _for_each_row("pseudo_log_likelihood", model, X, pseudo.pseudo_log_likelihood, "whole")


def mutation_scores(model: Fitted[OneMachine], row: Any) -> pd.DataFrame:
    _require_discrete("mutation_scores", model)
    if isinstance(row, pd.Series):
        row = pd.DataFrame([row])
    is_table = np.ndim(row) == 2 or (holds_sequences(row) and len(row) == 1)
    table = as_table(row if is_table else [row])
    if table.shape[0] != 1:
        raise ValueError(f"mutation_scores takes one row, but got {table.shape[0]}.")

    def changes(machine: Machine, states: Tensor) -> Tensor:
        return torch.cat([x.flatten(1) for x in pseudo.single_changes(machine, states)], 1)

    (codes,), schema = model.rows(table, "whole").chunks(1), model.schema
    changed = _apply("mutation_scores", model, changes, codes)[0].double().numpy()
    names = [column.name for column in schema.modelled]
    if schema.is_uniform:
        return pd.DataFrame(changed.reshape(len(names), -1), names, schema.columns[0].values)
    values = iter(changed)
    scores = [{label: next(values) for label in column.values} for column in schema.modelled]
    return pd.DataFrame(scores, names).iloc[schema.in_users_order]
