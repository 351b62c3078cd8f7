"""The course of a fit: from the user's rows to a source, through a run, to a fitted model."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError

from ..atomic import check_output
from ..backends import devices, random
from ..fitted.body import Body
from ..fitted.model import Fitted
from ..fitted.table import Tabular
from ..fitted.unfinished import Unfinished
from ..io.model_files import migrations
from ..learning import ranks
from ..learning.journal import Journal
from ..tables.alignments import sequence_weights
from ..tables.columns import Hints, Label
from ..tables.containers import (
    Table,
    as_table,
    spans,
    survey_table,
    without_weightless,
)
from ..tables.copies import are_lone_rows
from ..tables.families import Alignment
from ..tables.inference import infer_schema
from ..tables.order import RowOrder, check_weights
from ..tables.rows import Rows
from ..tables.schema import Schema
from ..tables.source import Source
from . import files, parameters
from .run import Run

if TYPE_CHECKING:
    from .base import Estimator

_MOST_DENSE_CELLS = 2**28  # A larger sparse matrix is hashed as it is stored.


class Inputs(NamedTuple):
    """What the user gave. Rows with a target come first."""

    X: Any
    sample_weight: Any
    y: np.ndarray | None = None
    target_names: tuple[Label, ...] = ()
    identity: float | None = None  # that the weights were found with

    @classmethod
    def of_density(cls, X: Any, sample_weight: Any) -> "Inputs":
        """An alignment brings its own rule for weights."""
        if sample_weight is not None or not isinstance(X, Alignment) or X.identity is None:
            return cls(X, sample_weight)
        return cls(X, sequence_weights(X, X.identity), identity=X.identity)


def weighted_rows(inputs: Inputs, seed: int, *purpose: int) -> tuple[Table, RowOrder]:
    table = as_table(inputs.X)
    table, weights = without_weightless(table, check_weights(inputs.sample_weight, table.shape[0]))
    weights = None if weights is None or (weights == 1).all() else weights
    return table, RowOrder(table.shape[0], weights, random.derive(seed, "order", *purpose))


def source_of(
    estimator: "Estimator", inputs: Inputs, seed: int, schema: Schema | None = None,
    is_first_chunk: bool = False, has_new_rules: bool = True,
) -> Source:  # fmt: skip
    """The training rows, under this schema or else under one that is found from them."""
    table, order = weighted_rows(inputs, seed)
    found = survey_table(table)
    if schema is None:
        hints = Hints(estimator.visible, is_first_chunk, estimator._TAKES_AMOUNTS, has_new_rules)
        schema = infer_schema(inputs.X, table, found, hints, order)
    is_complete = found is not None and not found.has_gaps
    rows = Rows(schema, schema.learnable(table), is_complete=is_complete)
    if schema.has_own_types:
        rows.check_for_training()
    return Source(rows, order, devices.resolve(estimator.device))


def fingerprint(source: Source, inputs: Inputs) -> str:
    """A hash of the training data, which every rank of a shared run must have alike."""
    rows, digest = source.rows, hashlib.sha256()
    if issparse(table := rows.table) and math.prod(table.shape) > _MOST_DENSE_CELLS:
        parts: Iterable[np.ndarray] = table.indptr, table.indices, table.data
    else:
        parts = map(rows.codes, spans(len(rows), len(rows.schema.places)))
    for part in parts:
        digest.update(np.nan_to_num(part.astype(float), nan=np.inf).tobytes())
    for extra in (source.order.weights, inputs.y, np.array(inputs.target_names, object)):
        if extra is not None:
            digest.update(pd.util.hash_array(np.ravel(extra)).tobytes())
    if len(set(ranks.gather(digest.hexdigest()))) > 1:
        raise ValueError(
            "The ranks were given different data. With distributed=True each needs all the rows, "
            "and takes its own share of every batch."
        )
    return digest.hexdigest()


def fit(estimator: "Estimator", inputs: Inputs, unfinished: Unfinished | None = None) -> None:
    """A fit that fails leaves a fitted estimator as it was."""
    estimator._check_parameters()
    path = estimator.checkpoint
    if path is not None:
        check_output(path)
    with ranks.sharing(estimator.distributed):
        source, journal = _start(estimator, inputs, unfinished)

        def write_checkpoint() -> None:
            if path is not None and ranks.mine() == 0:
                state = Unfinished(journal, source.rows.schema)
                files.write(estimator, estimator.get_params(deep=False), state, path)

        view = partial(estimator._view, source=source, seed=journal.seed)
        save = None if path is None else write_checkpoint
        run = Run(journal, estimator.verbose, save, estimator.callbacks or (), view)
        with run.saving_on_interrupt():
            model = estimator._train(source, run, inputs)
        _forget_lone_rows(model, source.rows)
        estimator._adopt(replace(model, fingerprint=journal.fingerprint, identity=inputs.identity))
        if path is not None and ranks.mine() == 0:
            estimator.save(path)


def resume(estimator: "Estimator", inputs: Inputs) -> None:
    if estimator.__sklearn_is_fitted__():
        model = estimator._model
        if model.fingerprint:
            source = source_of(estimator, inputs, model.seed, model.schema)
            _check_same_data(model.fingerprint, fingerprint(source, inputs))
        return
    stopped: files.Stopped | None = getattr(estimator, "_stopped", None)
    if stopped is None:
        raise NotFittedError("There is no run to resume. Use boltzkit.load(checkpoint).resume(X).")
    for name, before in stopped.parameters.items():
        if not parameters.are_equal(now := getattr(estimator, name), before):
            raise ValueError(
                f"The run began with {name}={before!r}, and cannot go on with {name}={now!r}. Set "
                "it back, or start afresh with fit."
            )
    fit(estimator, inputs, stopped.run)


def _start(
    estimator: "Estimator", inputs: Inputs, unfinished: Unfinished | None
) -> tuple[Source, Journal]:
    if unfinished is None:
        seed = ranks.agree(parameters.seed(estimator.random_state))
        source = source_of(estimator, inputs, seed)
        is_compared = estimator.checkpoint is not None or estimator.distributed
        return source, Journal(
            seed, fingerprint(source, inputs) if is_compared else "", ranks.count()
        )
    journal = unfinished.journal
    source = source_of(estimator, inputs, journal.seed, unfinished.schema, has_new_rules=False)
    _check_same_data(journal.fingerprint, fingerprint(source, inputs))
    if journal.n_ranks != ranks.count():
        raise ValueError(
            f"The checkpoint was made by {journal.n_ranks} processes. Resume with as many, and "
            "with distributed=True if they were several."
        )
    if unfinished.schema is None:
        journal = migrations.journal_for(journal, source.rows.schema)
    return source, journal


def _check_same_data(saved: str, found: str) -> None:
    if saved != found:
        raise ValueError(
            "The checkpoint was made from other data. Resume with the same rows, targets and "
            "weights, in the same order, or start afresh with fit."
        )


def _forget_lone_rows(model: Fitted[Body], rows: Rows) -> None:
    """Drop the chains that sit on a row which stands once, so that no file can hold it."""
    if isinstance(model.body, Tabular):  # It keeps no chains.
        return
    bottom, settings = model.body.bottom, model.settings[0]
    has_seen_all = settings.n_updates * settings.batch_size >= len(rows)
    if bottom.chains is not None and not model.schema.has_real and has_seen_all:
        kept = bottom.chains[~are_lone_rows(bottom.chains, rows)]
        bottom.chains = kept if len(kept) else None
