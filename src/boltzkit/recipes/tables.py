"""Fit a machine to a table: its features, its start, its settings and its training."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..backends import random
from ..backends.devices import CPU
from ..learning.loop import Stage, Trainer
from ..learning.settings import Chosen, Settings
from ..learning.table_learner import TableLearner
from ..models.potts_form import levels_of
from ..models.table_machine import TableMachine
from ..tables.ordered_schema import OrderedSchema
from ..tables.schema import Schema
from ..tables.source import Source
from . import calibration, copula
from .table_basis import choose_basis

N_HIDDEN, N_RESTRICTED = 32, 64  # hidden units, beside couplings and without them
WIDE = 300  # columns, beyond which couplings cost more than they gain
_MOST_COUPLED = 1_000  # columns; an update costs the cube of their number
_MOST_ROWS, _MOST_DRAWN_GAPS = 2**15, 0.5


class Shape(NamedTuple):
    n_hidden: int
    is_restricted: bool


def is_called_for(schema: Schema, parameters: Mapping[str, Any], is_only_way: bool = False) -> bool:
    """Whether an estimator with these parameters couples these columns through features.

    It does for ordered numbers, and if it `is_only_way` to the pseudo-likelihood that was asked
    for. Settings that it lacks call for an ordinary machine, which takes levels as categories.
    """
    is_asked = parameters["rule"] == "pseudo_likelihood"
    is_plain = (
        parameters["mask"] is None and parameters["hidden"] in ("auto", "binary")
        and not parameters["l1"] and parameters["sampler"] in ("auto", "gibbs")
        and parameters.get("fit_bias", True) and not parameters.get("select_edges")
        and parameters["optimizer"] != "newton"
        and not schema.has_own_types and not schema.has_fractions
    )  # fmt: skip
    if is_asked and is_only_way and not is_plain:
        raise ValueError(
            "With hidden units, rule='pseudo_likelihood' takes only whole values of the built-in "
            "types, and no mask, l1, sampler or other option of a plain machine. "
            "Set n_hidden=0, or use rule='pcd'."
        )
    is_ordered = isinstance(schema, OrderedSchema) and (is_asked or parameters["rule"] == "auto")
    return is_plain and (is_ordered or (is_asked and is_only_way))


def settings(n_rows: float, chosen: Chosen) -> Settings:
    def pick[T](name: str, default: T) -> T:
        return cast(T, chosen.get(name, default))

    return Settings(
        rule="pseudo_likelihood",
        n_updates=pick("n_updates", 50 * round(np.clip(12 * math.sqrt(n_rows), 400, 3000) / 50)),
        batch_size=pick("batch_size", min(math.ceil(n_rows), 128 if n_rows < 10_000 else 256)),
        n_chains=pick("n_chains", 16 * round(np.clip(2 * math.sqrt(n_rows), 64, 256) / 16)),
        n_sweeps=pick("n_sweeps", 2),
        sampler="gibbs",
        optimizer=pick("optimizer", "adam"),
        learning_rate=pick("learning_rate", 0.018),
        momentum=pick("momentum", 0.9),
        centered=True,
        l1=0.0,
        l2=pick("l2", 10 / n_rows),
        bias_l2=1 / n_rows,
    )


def fit_table(
    source: Source, shape: Shape, chosen: Chosen, trainer: Trainer, seed: int
) -> tuple[TableMachine, Settings]:
    source, schema, n_rows = replace(source, device=CPU), source.rows.schema, source.effective_rows
    if not shape.is_restricted and schema.layer.size > _MOST_COUPLED:
        raise ValueError(
            f"The table has {schema.layer.size:,} columns, and at most {_MOST_COUPLED:,} can be "
            "coupled through features. Use RBM(visible='ordered')."
        )
    states, own = (
        levels_of(source.typical(_MOST_ROWS, width=schema.layer.size)),
        settings(n_rows, chosen),
    )
    means = [None] * schema.n_discrete + [x.mean for x in getattr(schema, "levels", ())]
    basis, scales = choose_basis(states, schema.layer.n_states.numpy().astype(np.int64), means)
    coupled = partial(copula.start, basis, scales, states, n_rows, random.derive(seed, "start"))
    if shape.is_restricted:
        draws_gaps = bool((states < 0).mean() <= _MOST_DRAWN_GAPS)
        start, doubt = copula.without_couplings(basis, scales, n_rows, draws_gaps), None
        if draws_gaps and schema.layer.size <= WIDE:
            start.regressions = coupled()[0].regressions
    else:
        start, doubt = coupled()
    own = own if start.draws_gaps else replace(own, n_chains=0)
    n_gappy = source.n_rows if start.draws_gaps and source.gaps_a_row is not None else 0
    learner = TableLearner(start, shape.n_hidden, own, seed, n_gappy, "l2" not in chosen)
    batches = source.batches(own.batch_size, n_updates=own.n_updates)
    trainer.train(Stage("Training", learner, batches, own.n_updates, own.learning_rate))
    machine = replace(learner.snapshot(), doubt=doubt)
    if own.n_chains >= calibration.FEWEST_CHAINS and own.n_updates and not trainer.is_stopped:
        machine = calibration.calibrated(machine, states, own.n_chains, seed)
    return machine, own
