"""What the RBM, the fully connected machine and the deep machine share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from ..backends import devices
from ..fitted import contacts, energies, samples, spins
from ..fitted.body import Law
from ..fitted.machines import OneMachine
from ..fitted.model import Fitted
from ..fitted.table import Tabular
from ..learning import ranks
from ..learning.journal import Journal
from ..learning.learner import MachineLearner
from ..learning.loop import DivergenceError, Learner
from ..learning.potts import PottsLearner
from ..learning.settings import Settings
from ..learning.table_learner import TableLearner
from ..learning.trained import Trained
from ..models import shapes
from ..models.machine import Machine
from ..models.modules import FreeEnergy
from ..recipes import defaults, streams, tables, tuning
from ..tables.inference import widened
from ..tables.ordered_schema import OrderedSchema
from ..tables.rows import Rows
from ..tables.schema import Schema
from ..tables.source import Source
from . import fitting, parameters
from .density import Density
from .isolation import isolated
from .parameters import RandomState
from .run import Run, tell


class Undirected(Density):
    @property
    def settings_(self) -> Settings:
        return self._model.settings[0]

    @isolated
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows at a constant rate. The first call fixes the column types."""
        self._check_parameters()
        inputs = fitting.Inputs(X, sample_weight)
        with ranks.sharing(self.distributed):
            if self.__sklearn_is_fitted__():
                self._check_streams(self._model.schema)
                self._later_pass(inputs)
            else:
                seed = ranks.agree(parameters.seed(self.random_state))
                source = fitting.source_of(self, inputs, seed, is_first_chunk=True)
                self._check_streams(source.rows.schema)
                machine = self._untrained(source.rows.schema, source.means, seed)
                self._one_pass(
                    self._before_training(source.rows.schema, machine, seed), source, inputs
                )
        return self

    @isolated
    def gibbs(self, X: Any, n_sweeps: int = 1, random_state: RandomState = None) -> Any:
        """The visible states after that many Gibbs sweeps from each row of `X`."""
        n_sweeps = parameters.whole("n_sweeps", n_sweeps, 0)
        return samples.after_sweeps(self._model, X, n_sweeps, self._fresh_seed(random_state))

    @isolated
    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the unnormalised log-likelihood of each row."""
        return energies.free_energy(self._model, X)

    @isolated
    def pseudo_log_likelihood(self, X: Any) -> np.ndarray:
        """For each row, the sum over all columns of log p(its value | the other columns)."""
        return energies.pseudo_log_likelihood(self._model, X)

    @isolated
    def mutation_scores(self, row: Any) -> pd.DataFrame:
        """The change of one row's log-likelihood if a single column took another value.

        The result has a row for each column, and a column for each value.
        """
        return energies.mutation_scores(self._model, row)

    @isolated
    def contacts(self, separation: int = 1, support: bool = True) -> pd.DataFrame:
        """Pairs of residues at least `separation` apart, best first: `i`, `j` and `score`.

        With `support`, a pair of a sequence's sites gains from strong pairs beside it. Without it,
        the score is the corrected Frobenius norm that plmc and EVcouplings give.
        """
        return contacts.ranked(self._model, parameters.whole("separation", separation, 1), support)

    @isolated
    def to_torch(self) -> nn.Module:
        """A module from `encode(X)` to `free_energy(X)`, with its own copy of the parameters."""
        numbers = self._model.schema.numbers
        if isinstance(self._model.schema, OrderedSchema):
            raise ValueError(
                "to_torch needs numbers that can be differentiated, and ordered ones are levels. "
                "Fit an RBM with visible='gaussian'."
            )
        energies.require_closed_form("to_torch", self._machine)
        return FreeEnergy(self._machine, None if numbers is None else numbers.log_scale_of_features)

    @isolated
    def to_bqm(self) -> Any:
        """A `dimod.BinaryQuadraticModel` with the same energy over all units, hidden ones last."""
        return spins.to_bqm(self._model)

    @abstractmethod
    def _untrained(self, schema: Schema, start: shapes.Start, seed: int) -> Machine: ...

    @abstractmethod
    def _body(self, trained: Trained, settings: Settings) -> OneMachine: ...

    @abstractmethod
    def _choices(self) -> dict[str, Any]:
        """The user's settings, checked, with the rule."""

    def _table_shape(self, schema: Schema) -> tables.Shape | None:
        """The machine of features that serves these columns, if one is called for."""
        return None

    def _has_free_size(self) -> bool:
        """Whether the data decides how many hidden units there are."""
        return False

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._choices()

    @property
    def _machine(self) -> Machine:
        machine: Machine = self._model.body.machine
        return machine

    def _starter(self, source: Source, seed: int) -> Callable[[], Machine]:
        """Each call of the result makes a machine to train on these rows."""
        return partial(self._untrained, source.rows.schema, source.means, seed)

    def _train(self, source: Source, run: Run, inputs: fitting.Inputs) -> Fitted[Law]:
        if (shape := self._table_shape(source.rows.schema)) is not None:
            table, settings = tables.fit_table(source, shape, self._choices(), run, run.seed)
            body = Tabular(table, source.rows.schema.layer, run.seed)
            return run.result(source, body, [settings])
        make, chosen = self._starter(source, run.seed), self._choices()
        job = make, chosen, source, run, run.seed
        found = tuning.fit_machine("Training", *job, source, may_shrink=self._has_free_size())
        return run.result(source, self._body(*found), [found[1]])

    def _before_training(self, schema: Schema, machine: Machine, seed: int) -> Fitted[OneMachine]:
        settings = defaults.settings(machine, 1, self._choices() | {"n_updates": 0})
        return Fitted(schema, self._body(Trained(machine, seed), settings), seed, [settings], [])

    def _view(self, learner: Learner, source: Source, seed: int) -> object:
        if isinstance(learner, TableLearner):
            body: Law = Tabular(learner.snapshot(), source.rows.schema.layer, seed)
        else:
            assert isinstance(learner, MachineLearner | PottsLearner)
            trained = Trained(learner.snapshot(), seed, chains=learner.chains)
            body = self._body(trained, learner.settings)
        twin = copy.copy(self).set_params(checkpoint=None, callbacks=None)
        twin._adopt(Fitted(source.rows.schema, body, seed, [learner.settings], []))
        return twin

    def _check_streams(self, schema: Schema) -> None:
        if isinstance(schema, OrderedSchema) or self._table_shape(schema):
            raise ValueError(
                "partial_fit cannot learn ordered numbers or a table's features, which are cut "
                "from all the rows. Use fit, or an RBM with visible='gaussian'."
            )

    def _later_pass(self, inputs: fitting.Inputs) -> None:
        model = self._model
        table, order = fitting.weighted_rows(inputs, model.seed, len(model.history))
        rows = Rows(widened(model.schema, table, order), model.schema.learnable(table))
        rows.check_for_training()  # before any of them changes the model
        try:
            self._one_pass(model, Source(rows, order, model.device), inputs)
        except DivergenceError:
            if model.schema.numbers is None or self.learning_rate is not None:
                raise
            raise DivergenceError(
                "These rows lie far outside the scale that the first call gave the real-valued "
                "columns, and were not learned. Start again with 50 or more typical rows."
            ) from None

    def _one_pass(self, model: Fitted[OneMachine], source: Source, inputs: fitting.Inputs) -> None:
        if self.distributed:
            fitting.fingerprint(source, inputs)
        before, history = model.body.bottom, model.history
        run = Run(Journal(model.seed, "", ranks.count()), self.verbose)
        learner = vars(self).get("_learner")
        learner = streams.one_pass(before, learner, self._choices(), source, history, run)
        history.append(run.journal.history[-1] | {"rows_seen": streams.rows_seen(source, history)})
        trained = Trained(learner.machine, before.seed, chains=learner.chains)
        body, settings = self._body(trained, learner.settings), [learner.settings]
        schema = source.rows.schema
        self._adopt(replace(model, schema=schema, body=body, settings=settings, fingerprint=""))
        self._learner = learner
        tell(self.callbacks or (), history[-1], partial(self._view, learner, source, model.seed))

    def _two_valued_columns(self, count: int) -> Schema:
        """The schema of a model that is made from its parameters."""
        self._check_parameters()
        kind = parameters.one_of("visible", self.visible, ("auto", "binary", "spin"))
        return Schema.of_like_columns("spin" if kind == "spin" else "binary", count)

    def _adopt_given(self, schema: Schema, weights: np.ndarray, bias: np.ndarray) -> Self:
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise ValueError("The parameters must be finite numbers.")
        seed = parameters.seed(0 if self.random_state is None else self.random_state)
        device = devices.resolve(self.device)
        given = shapes.Given(
            *(devices.upload(torch.from_numpy(x), device) for x in (weights, bias))
        )
        self._adopt(self._before_training(schema, self._untrained(schema, given, seed), seed))
        return self
