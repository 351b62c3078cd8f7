"""What the RBM, the fully connected machine and the deep machine share."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data import output, unseen
from ..data.containers import as_table, holds_sequences
from ..data.inference import widened
from ..data.rows import Bits, Rows
from ..data.schema import Schema
from ..data.source import Source
from ..kernels import devices, random
from ..kernels.devices import upload
from ..learning import defaults, ranks, tuning
from ..learning.learner import MachineLearner
from ..learning.loop import DivergenceError
from ..learning.trained import Trained
from ..likelihood import pseudo
from ..likelihood.estimate import Estimate
from ..likelihood.marginal import Marginals, Region, log_marginals
from ..models import shapes
from ..models.machine import Machine, States, has_gaps
from ..sampling import gibbs
from . import parameters
from .chunks import collect
from .density import Density
from .isolation import isolated
from .model import shared_fingerprint
from .parameters import RandomState
from .passes import one_pass
from .run import Run


class Undirected(Density):
    _STATE: ClassVar[tuple[str, ...]] = (*Density._STATE, "_trained")
    _trained: Trained
    _history: list[dict[str, Any]]

    @abstractmethod
    def _untrained(self, start: shapes.Start) -> Machine:
        """A machine for `_schema`."""

    @abstractmethod
    def _choices(self) -> dict[str, Any]:
        """The user's settings, with the rule."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._choices()

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        self._trained, self.settings_ = tuning.fit_machine(
            "Training",
            lambda: self._untrained(source.means),
            self._choices(),
            source,
            run,
            self._seed,
            source,
        )

    @property
    def _bottom(self) -> Trained:
        self._check_fitted()
        return self._trained

    @property
    def _machine(self) -> Machine:
        return self._bottom.machine

    @property
    def hidden_sizes_(self) -> list[int]:
        return [self._n_features_out]

    @property
    def _widest(self) -> int:
        return self._machine.units.width

    @isolated
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows at a constant rate. The first call fixes the column types."""
        self._check_parameters()
        with ranks.sharing(self.distributed):
            return self._partial_fit(X, sample_weight)

    def _partial_fit(self, X: Any, sample_weight: Any) -> Self:
        if not self.__sklearn_is_fitted__():
            fresh = copy.copy(self)
            fresh._seed, fresh._history = ranks.agree(parameters.seed(self.random_state)), []
            source = fresh._first_source(X, sample_weight, is_first_chunk=True)
            fresh._n_draws, fresh._fingerprint = 0, ""
            fresh._trained = Trained(fresh._untrained(source.means), fresh._seed)
            fresh._one_pass(source)
            self._adopt(fresh)
            self._learner: MachineLearner = fresh._learner
            return self
        table, order = self._weighted(X, sample_weight, len(self._history))
        rows = Rows(widened(self._schema, table, order), table)
        rows.check_for_training()  # before any of them changes the model
        try:
            self._one_pass(Source(rows, order, self._machine.device))
        except DivergenceError:
            if self._schema.numbers is None or self.learning_rate is not None:
                raise
            raise DivergenceError(
                "These rows lie far outside the scale that the first call gave the real-valued "
                "columns, and were not learned. Start again with 50 or more typical rows."
            ) from None
        self._schema, self._fingerprint = rows.schema, ""
        return self

    def _state_to_save(self) -> dict[str, Any]:
        state = super()._state_to_save()
        if "_learner" in vars(self):  # A stream's rows are gone, so a chain may be sitting on one.
            state["_trained"] = replace(self._trained, chains=None)
        return state

    def _one_pass(self, source: Source) -> None:
        if self.distributed:
            shared_fingerprint(source, {})
        learner = one_pass(
            self._trained, self.__dict__.get("_learner"), self._choices(), source, self._history,
            self.verbose,
        )  # fmt: skip
        self._learner, self.settings_ = learner, learner.settings
        self._trained = Trained(learner.machine, self._trained.seed, chains=learner.chains)

    @isolated
    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again."""
        return self._bottom.log_partition()

    @property
    def _has_closed_form(self) -> bool:
        return not self._machine.n_latent

    def _log_marginals(self, states: States, region: Region | None) -> Marginals:
        return log_marginals(self._trained.conditional, states, region)

    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        return self._trained.sampler(given, temperature, n_sweeps)

    @isolated
    def gibbs(self, X: Any, n_sweeps: int = 1, random_state: RandomState = None) -> Any:
        """The visible states after that many Gibbs sweeps from each row of `X`."""
        rows, machine, schema = self._rows(X), self._machine, self._schema
        n_sweeps = parameters.whole("n_sweeps", n_sweeps, 0)
        counters = random.streams(self._fresh_seed(random_state), len(rows))

        def sweep(codes: Tensor, own: Tensor) -> np.ndarray:
            start, own = (upload(x, machine.device) for x in (schema.states(codes, own), own))
            if machine.n_latent or has_gaps(start):  # What the row lacks must first suit it.
                chains = gibbs.init(machine, start, own, clamp=True)
                gibbs.burn_in(machine, chains, 50)
                chains.free = None
            else:
                chains = gibbs.start_at(machine, start, own)
            gibbs.run(machine, chains, n_sweeps)
            return schema.decode(chains.states[:, : machine.n_visible])

        def parts() -> Iterator[np.ndarray]:
            done = 0
            for codes in rows.chunks(self._widest // 4):
                yield sweep(codes, counters[done : done + len(codes)])
                done += len(codes)

        return output.present(schema, collect(len(rows), parts()), like=rows.table)

    def _closed_form(
        self,
        what: str,
        X: Any,
        formula: Callable[[Machine, States], Tensor],
        bits: Bits,
        is_score: bool = True,
    ) -> np.ndarray:
        """`formula` gives log densities of states. If it takes soft bits, it takes CSR matrices."""
        rows, machine, schema = self._rows(X, bits), self._machine, self._schema

        def of_chunk(codes: Any) -> Tensor:
            if machine.n_latent or has_gaps(codes):
                cause = (
                    "this model's hidden units"
                    if machine.n_latent
                    else "rows with missing values, or unseen ones"
                )
                raise ValueError(f"{what} has no closed form for {cause}. Use score_samples.")
            states = schema.states(codes)
            values = formula(machine, upload(states, machine.device))
            return (
                values if schema.numbers is None else values.cpu() + schema.log_scale(codes, states)
            )

        def with_unseen(codes: Any) -> Tensor:
            worst, margin = unseen.least_likely(schema, codes, of_chunk, self._widest)
            return of_chunk(worst).cpu() - margin

        chunks = (bits == "soft" and self._sparse_states(rows)) or rows.chunks(
            self._widest // 2, is_score
        )
        return collect(len(rows), map(with_unseen if is_score else of_chunk, chunks), float)

    @isolated
    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the unnormalised log-likelihood of each row."""
        values = self._closed_form("free_energy", X, Machine.log_marginal, "soft")
        return np.negative(values, out=values)

    @isolated
    def pseudo_log_likelihood(self, X: Any) -> np.ndarray:
        """For each row, the sum over all columns of log p(its value | the other columns)."""
        self._require_discrete("pseudo_log_likelihood")
        return self._closed_form("pseudo_log_likelihood", X, pseudo.pseudo_log_likelihood, "whole")

    @isolated
    def mutation_scores(self, row: Any) -> pd.DataFrame:
        """The change of one row's log-likelihood if a single column took another value.

        The result has a row for each column, and a column for each value.
        """
        self._require_discrete("mutation_scores")
        if isinstance(row, pd.Series):
            row = pd.DataFrame([row])
        table = as_table(
            row if np.ndim(row) == 2 or (holds_sequences(row) and len(row) == 1) else [row]
        )
        if table.shape[0] != 1:
            raise ValueError(f"mutation_scores takes one row, but got {table.shape[0]}.")

        def changes(machine: Machine, states: Tensor) -> Tensor:
            return torch.cat([x.flatten(1) for x in pseudo.single_changes(machine, states)], 1)

        changed = self._closed_form("mutation_scores", table, changes, "whole", is_score=False)[0]
        schema = self._schema
        names = [column.name for column in schema.modelled]
        if schema.is_uniform:
            return pd.DataFrame(changed.reshape(len(names), -1), names, schema.columns[0].values)
        values = iter(changed)
        scores = [{label: next(values) for label in column.values} for column in schema.modelled]
        return pd.DataFrame(scores, names).iloc[schema.in_users_order]

    def _require_discrete(self, what: str) -> None:
        self._check_fitted()
        if self._schema.numbers is not None:
            raise ValueError(
                f"{what} has no closed form for real-valued columns. Use score_samples."
            )

    def _public(self, tensor: Tensor) -> np.ndarray:
        """A copy of a tensor over the first layer's features, in the user's column order."""
        order = self._schema.feature_order
        return tensor.cpu().numpy()[np.concatenate([order, np.arange(len(order), len(tensor))])]

    def _adopt_parameters(self, n_visible: int, weights: np.ndarray, bias: np.ndarray) -> Self:
        """Become a fitted model of two-valued visible units with these parameters."""
        self._check_parameters()
        kind = parameters.one_of("visible", self.visible, ("auto", "binary", "spin"))
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise ValueError("The parameters must be finite numbers.")
        self._seed = parameters.seed(0 if self.random_state is None else self.random_state)
        self._schema = Schema.of_like_columns("spin" if kind == "spin" else "binary", n_visible)
        device = devices.resolve(self.device)
        given = shapes.Given(*(upload(torch.from_numpy(x), device) for x in (weights, bias)))
        machine = self._untrained(given)
        self._trained, self._history, self._n_draws = Trained(machine, self._seed), [], 0
        self._fingerprint = ""
        self.settings_ = defaults.settings(machine, 1, self._choices() | {"n_updates": 0})
        return self
