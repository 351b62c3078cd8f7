"""What all estimators share: training parameters, the course of a fit, and files."""

import copy
import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..atomic import check_output
from ..data.columns import Hints, Label, Visible
from ..data.containers import (
    Table,
    as_table,
    holds_sequences,
    spans,
    survey_table,
    without_weightless,
)
from ..data.copies import are_lone_rows
from ..data.inference import infer_schema
from ..data.order import RowOrder, check_weights
from ..data.rows import Bits, Rows
from ..data.schema import Schema
from ..data.source import Source
from ..kernels import devices, random
from ..learning import ranks
from ..learning.trained import Trained
from ..storage import FilePath
from . import files, migrations, parameters
from .isolation import isolated
from .parameters import RandomState
from .run import Journal, Run, as_columns

# The parameters that say where and how a run goes on, and not what it learns.
_SURROUNDINGS = ("checkpoint", "device", "distributed", "verbose")


@dataclass(eq=False, repr=False, kw_only=True)
class Model(BaseEstimator, ABC):
    """Parameters left at None are chosen from the data, and shown in `settings_`."""

    visible: Visible = "auto"
    n_updates: int | None = None
    batch_size: int | None = None
    n_chains: int | None = None
    n_sweeps: int | None = None
    sampler: str = "auto"
    optimizer: str = "auto"
    learning_rate: float | None = None
    momentum: float | None = None
    centered: bool = True
    l1: float | None = None
    l2: float | None = None
    checkpoint: FilePath | None = None
    device: str = "auto"
    distributed: bool = False
    random_state: RandomState = None
    verbose: bool = False

    # The attributes that make up a fitted model, and so its file.
    _STATE: ClassVar[tuple[str, ...]] = (
        "_schema",
        "_seed",
        "_n_draws",
        "_history",
        "_fingerprint",
        "settings_",
    )
    _TAKES_AMOUNTS: ClassVar[bool] = True

    if TYPE_CHECKING:
        settings_: Any = field(init=False)
        _fingerprint: str = field(init=False)  # of the training data, if a checkpoint needed one
        _begun_with: dict[str, Any] = field(init=False)  # the parameters of an unfinished run

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train from scratch. NaN cells are missing, and `y` is ignored."""
        return self._fit(None, X, sample_weight)

    def resume(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finish the run in a loaded checkpoint. Give the data that `fit` was given."""
        return self._resume(X, sample_weight)

    @isolated
    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `boltzkit.load` opens."""
        check_output(path)
        given = self.get_params(deep=False)
        if hasattr(self, "_journal"):
            state = {name: x for name, x in vars(self).items() if name in ("_journal", "_schema")}
            files.save(type(self), given | self._begun_with, state, path)
        else:
            self._check_fitted()
            files.save(type(self), given | {"checkpoint": None}, self._state_to_save(), path)

    def _state_to_save(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._STATE}

    def __sklearn_clone__(self) -> Self:
        """A checkpoint belongs to one run. Those of a search or of folds would overwrite it."""
        twin: Self = super().__sklearn_clone__()
        twin.checkpoint = None
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Nor may a copy of a finished model, if it is fitted again, replace that model's file."""
        state: dict[str, Any] = super().__getstate__()
        return state | {"checkpoint": None} if self.__sklearn_is_fitted__() else state

    @isolated
    def to(self, device: str | torch.device) -> Self:
        """Move the model, and any further training, to "cpu" or "cuda"."""
        target = devices.resolve(device)
        state = {name: getattr(self, name) for name in self._STATE if hasattr(self, name)}
        self.__dict__.update(files.moved(state, target, {}), device=device)
        self.__dict__.pop("_learner", None)
        return self

    @property
    def history_(self) -> dict[str, list[Any]]:
        """Figures from training, a list each. `pandas.DataFrame(history_)` lays them out."""
        self._check_fitted()
        return as_columns(self._history)

    @property
    def column_types_(self) -> dict[Label, str]:
        self._check_fitted()
        return {column.name: column.type for column in self._schema.columns}

    @property
    def n_features_in_(self) -> int:
        return len(self.column_types_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = list(self.column_types_)
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The training columns had no names.")
        return np.array(names, object)

    @property
    @abstractmethod
    def _bottom(self) -> Trained:
        """The machine whose first layer holds the visible units."""

    @abstractmethod
    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        """Set the fitted attributes that the subclass adds to `_STATE`."""

    def _check_parameters(self) -> None:
        """Refuse bad parameters before any data is read."""
        parameters.chosen_settings(vars(self))
        parameters.one_of("distributed", self.distributed, (True, False))
        devices.resolve(self.device)

    def _chosen(self, rule: str) -> dict[str, Any]:
        return parameters.chosen_settings(vars(self)) | {"rule": rule}

    @isolated
    def _resume(self, X: Any, sample_weight: Any, **targets: Any) -> Self:
        if not self.__sklearn_is_fitted__():
            return self._fit(self._unfinished(), X, sample_weight, **targets)
        if self._fingerprint:
            source = self._source(X, sample_weight)
            _check_same_data(self._fingerprint, shared_fingerprint(source, targets))
        return self

    @isolated
    def _fit(self, journal: Journal | None, X: Any, sample_weight: Any, **targets: Any) -> Self:
        self._check_parameters()
        if self.checkpoint is not None:
            check_output(self.checkpoint)
        with ranks.sharing(self.distributed):
            return self._run(journal, X, sample_weight, targets)

    def _run(
        self, journal: Journal | None, X: Any, sample_weight: Any, targets: dict[str, Any]
    ) -> Self:
        # The work is done on a copy, so a fit that fails leaves a fitted model as it was.
        fresh = copy.copy(self)
        fresh.checkpoint, fresh._begun_with = self.checkpoint, self._learning_parameters()
        fresh._seed = journal.seed if journal else ranks.agree(parameters.seed(self.random_state))
        if journal and hasattr(self, "_schema"):
            source = fresh._source(X, sample_weight)
        else:
            source = fresh._first_source(X, sample_weight)
            journal = journal and migrations.journal_without_schema(journal, fresh._schema)
        is_compared = self.checkpoint is not None or self.distributed or journal is not None
        fingerprint = shared_fingerprint(source, targets) if is_compared else ""
        fresh._journal = journal or Journal(fresh._seed, fingerprint, ranks.count())
        fresh._n_draws, fresh._fingerprint = 0, fingerprint
        _check_resumable(fresh._journal, fingerprint)
        save = None if self.checkpoint is None else fresh._write_checkpoint
        run = Run(fresh._journal, self.verbose, save)
        with run.saving_on_interrupt():
            fresh._train(source, run, **targets)
        fresh._history = run.journal.history
        self._adopt(fresh)
        self._forget_lone_rows(source.rows)
        self._write_checkpoint()
        return self

    def _forget_lone_rows(self, rows: Rows) -> None:
        """Drop the chains that sit on a row which stands once, so that no file can hold it."""
        bottom, settings = self._bottom, np.ravel(self.settings_)[0]
        has_seen_all = settings.n_updates * settings.batch_size >= len(rows)
        if bottom.chains is not None and self._schema.numbers is None and has_seen_all:
            kept = bottom.chains[~are_lone_rows(bottom.chains, rows)]
            bottom.chains = kept if len(kept) else None

    def _write_checkpoint(self) -> None:
        if self.checkpoint is not None and ranks.mine() == 0:
            self.save(self.checkpoint)

    def _adopt(self, fresh: "Model") -> None:
        state = {name: getattr(fresh, name) for name in self._STATE}
        for name in ("_journal", "_learner"):
            self.__dict__.pop(name, None)
        self.__dict__.update(state)

    def _first_source(self, X: Any, sample_weight: Any, is_first_chunk: bool = False) -> Source:
        """The training rows, under a schema that is found from them."""
        table, order = self._weighted(X, sample_weight)
        found, hints = survey_table(table), Hints(self.visible, is_first_chunk, self._TAKES_AMOUNTS)
        self._schema: Schema = infer_schema(table, holds_sequences(X), found, hints, order)
        rows = Rows(self._schema, table, is_complete=found is not None and not found.has_gaps)
        return Source(rows, order, devices.resolve(self.device))

    def _source(self, X: Any, sample_weight: Any, *purpose: int) -> Source:
        table, order = self._weighted(X, sample_weight, *purpose)
        return Source(Rows(self._schema, table), order, devices.resolve(self.device))

    def _weighted(self, X: Any, sample_weight: Any, *purpose: int) -> tuple[Table, RowOrder]:
        table = as_table(X)
        table, weights = without_weightless(table, check_weights(sample_weight, table.shape[0]))
        weights = None if weights is None or (weights == 1).all() else weights
        return table, RowOrder(
            table.shape[0], weights, random.derive(self._seed, "order", *purpose)
        )

    def _rows(self, X: Any, bits: Bits = "soft") -> Rows:
        self._check_fitted()
        return Rows(self._schema, as_table(X), bits)

    def _fresh_seed(self, random_state: RandomState) -> int:
        """Each call gets new numbers. A seeded model repeats the whole series of calls."""
        if random_state is not None or self.random_state is None:
            return parameters.seed(random_state)
        self._n_draws += 1
        return random.derive(self._seed, "draw", self._n_draws)

    def _unfinished(self) -> Journal:
        if not hasattr(self, "_journal"):
            raise NotFittedError(
                "There is no run to resume. Use boltzkit.load(checkpoint).resume(X)."
            )
        for name, value in self._learning_parameters().items():
            if not parameters.are_equal(value, self._begun_with[name]):
                raise ValueError(
                    f"The run began with {name}={self._begun_with[name]!r}, and cannot go on with "
                    f"{name}={value!r}. Set it back, or start afresh with fit."
                )
        return self._journal

    def _learning_parameters(self) -> dict[str, Any]:
        given = self.get_params(deep=False)
        return {name: value for name, value in given.items() if name not in _SURROUNDINGS}

    def _restore(self, state: dict[str, Any], path: FilePath) -> None:
        self._fingerprint, self.checkpoint = "", None
        self.__dict__.update({name: state[name] for name in self._STATE if name in state})
        if "_journal" in state:  # The file may have been moved since it was written.
            self._journal, self.checkpoint = state["_journal"], path
            self._begun_with = self._learning_parameters()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_history")

    def _check_fitted(self) -> None:
        if self.__sklearn_is_fitted__():
            return
        if hasattr(self, "_journal"):
            raise NotFittedError(
                "This is a checkpoint of an unfinished run. Finish it with resume(X), or with "
                "`boltzkit fit --resume`."
            )
        raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def shared_fingerprint(source: Source, targets: dict[str, Any]) -> str:
    """A hash of the training data, which every rank of a shared run must have alike."""
    rows, digest = source.rows, hashlib.sha256()
    for span in spans(len(rows), len(rows.schema.places)):
        digest.update(np.nan_to_num(rows.codes(span).astype(float), nan=np.inf).tobytes())
    for extra in (source.order.weights, *targets.values()):
        if extra is not None:
            digest.update(pd.util.hash_array(np.ravel(extra)).tobytes())
    if len(set(ranks.gather(digest.hexdigest()))) > 1:
        raise ValueError(
            "The ranks were given different data. With distributed=True each needs all the rows, "
            "and takes its own share of every batch."
        )
    return digest.hexdigest()


def _check_same_data(saved: str, fingerprint: str) -> None:
    if saved != fingerprint:
        raise ValueError(
            "The checkpoint was made from other data. Resume with the same rows, targets and "
            "weights, in the same order, or start afresh with fit."
        )


def _check_resumable(journal: Journal, fingerprint: str) -> None:
    _check_same_data(journal.fingerprint, fingerprint)
    if journal.n_ranks != ranks.count():
        raise ValueError(
            f"The checkpoint was made by {journal.n_ranks} processes. Resume with as many."
        )
