"""What the RBM, the fully connected machine and the deep machine share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data import output
from ..data.containers import as_table
from ..data.rows import Source
from ..kernels import random
from ..learning import defaults, ranks, tuning
from ..learning.gaps import Filler
from ..learning.learner import MachineLearner
from ..learning.loop import DivergenceError, Stage
from ..learning.settings import RECONSTRUCTION_RULES, Settings
from ..learning.trained import Trained
from ..likelihood import pseudo
from ..likelihood.estimate import Estimate
from ..likelihood.marginal import log_marginals
from ..models.machine import Machine
from ..models.shapes import fix_gauge
from ..sampling import gibbs
from . import parameters
from .inference import Density, collect
from .parameters import RandomState
from .run import Journal, Run


class Undirected(Density):
    _STATE: ClassVar[tuple[str, ...]] = (*Density._STATE, "_trained")
    _trained: Trained
    _history: list[dict[str, Any]]
    settings_: Settings

    @abstractmethod
    def _untrained(self, means: Tensor) -> Machine:
        """A machine for `_schema`, whose visible features have these means."""

    @abstractmethod
    def _choices(self) -> dict[str, Any]:
        """The user's settings, with the rule."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._choices()

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        means = source.means()
        self._trained, self.settings_ = tuning.fit_machine(
            "Training",
            lambda: self._untrained(means),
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

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows at a constant rate. The first call fixes the column types."""
        self._check_parameters()
        if not self.__sklearn_is_fitted__():
            fresh = copy.copy(self)
            fresh._seed, fresh._history = ranks.agree(parameters.seed(self.random_state)), []
            source = fresh._first_source(X, sample_weight, partial=True)
            fresh._trained = Trained(fresh._untrained(source.means()), fresh._seed)
            fresh._one_pass(source)
            self._adopt(fresh)
            self._learner: MachineLearner = fresh._learner
            return self
        rows = self._rows(X)
        for _ in rows.chunks(1):  # Refuse bad rows before any of them changes the model.
            pass
        order = self._order(len(rows), sample_weight, len(self._history))
        try:
            self._one_pass(Source(rows, order, self._machine.device))
        except DivergenceError:
            if self._schema.numbers is None or self.learning_rate is not None:
                raise
            raise DivergenceError(
                "These rows lie far outside the scale that the first call gave the real-valued "
                "columns, and were not learned. Start again with 50 or more typical rows."
            ) from None
        return self

    def _one_pass(self, source: Source) -> None:
        machine, chosen, history = self._trained.machine, self._choices(), self._history
        seen = history[-1].get("rows_seen", 0) if history else 0
        settings = defaults.settings(machine, seen + source.evidence, {"batch_size": 64} | chosen)
        n_updates = -(-source.n_rows // settings.batch_size)
        size = -(-source.n_rows // n_updates)
        if "learning_rate" not in chosen:  # The rate never falls, and few rows are noisy.
            settings = replace(
                settings,
                learning_rate=settings.learning_rate / 2 * (size / settings.batch_size) ** 0.5,
            )
        # Jumps need a map of the modes of all the data, which one chunk cannot give.
        settings = replace(settings, n_updates=n_updates, sampler="gibbs")
        learner = self.__dict__.get("_learner")
        if learner is None or not learner.can_continue_with(settings):
            learner = MachineLearner(
                machine, settings, source, random.derive(self._seed, len(history))
            )
            learner.start_chains_at(self._trained.chains)
        learner.continue_with(settings, Filler(machine, source.gaps_a_row, source.n_rows))
        batches = source.batches(size, redraw=settings.rule not in RECONSTRUCTION_RULES)
        run = Run(Journal(self._seed, "", ranks.count()), self.verbose, None)
        with learner.undoing_failure():
            run.train(
                Stage("One pass", learner, batches, n_updates, settings.learning_rate, decay=False)
            )
        fix_gauge(machine)
        history.append(run.journal.history[-1] | {"rows_seen": seen + source.evidence})
        self._learner, self.settings_ = learner, settings
        self._trained = Trained(machine, self._seed, chains=learner.chains)

    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again."""
        return self._bottom.log_partition()

    def _log_marginals(
        self, states: Tensor, variants: Tensor, log_scales: Tensor
    ) -> tuple[Tensor, bool]:
        return log_marginals(self._trained.conditional, states, variants, log_scales)

    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        return self._trained.sampler(given, temperature, n_sweeps)

    def gibbs(self, X: Any, n_sweeps: int = 1, random_state: RandomState = None) -> Any:
        """The visible states after that many Gibbs sweeps from each row of `X`."""
        rows, machine, schema = self._rows(X), self._machine, self._schema
        n_sweeps = parameters.whole("n_sweeps", n_sweeps, 0)
        seed, parts, done = self._fresh_seed(random_state), [], 0
        for codes in rows.chunks(self._widest // 4):
            counters = random.streams(seed, len(codes), done)
            start = schema.states(codes, counters).float().to(machine.device)
            chains = gibbs.init(machine, start, counters.to(machine.device), clamp=True)
            if machine.n_latent or start.isnan().any():  # What the row lacks must first suit it.
                gibbs.burn_in(machine, chains, 50)
            gibbs.run(machine, gibbs.Chains(chains.states, chains.counters), n_sweeps)
            parts.append(schema.decode(chains.states[:, : machine.n_visible]))
            done += len(codes)
        return output.present(schema, collect(len(rows), parts), like=rows.table)

    def _closed_form(
        self, what: str, X: Any, formula: Callable[[Machine, Tensor, Tensor], Tensor]
    ) -> np.ndarray:
        rows, machine = self._rows(X), self._machine.to(torch.float64)
        if machine.n_latent or rows.gaps_a_row is not None:
            cause = "this model's hidden units" if machine.n_latent else "rows with missing values"
            raise ValueError(f"{what} has no closed form for {cause}. Use score_samples.")
        chunks = (codes.double() for codes in rows.chunks(self._widest))
        return collect(
            len(rows),
            (formula(machine, x, self._schema.states(x).to(machine.device)) for x in chunks),
        )

    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the unnormalised log-likelihood of each row."""

        def formula(machine: Machine, codes: Tensor, states: Tensor) -> Tensor:
            return -machine.log_marginal(states).cpu() - self._schema.log_scale(codes, states.cpu())

        return self._closed_form("free_energy", X, formula)

    def pseudo_log_likelihood(self, X: Any) -> np.ndarray:
        """For each row, the sum over all columns of log p(its value | the other columns)."""
        self._require_discrete("pseudo_log_likelihood")
        return self._closed_form(
            "pseudo_log_likelihood",
            X,
            lambda machine, _, states: pseudo.pseudo_log_likelihood(machine, self._whole(states)),
        )

    def mutation_scores(self, row: Any) -> pd.DataFrame:
        """The change of one row's log-likelihood if a single column took another value.

        The result has a row for each column, and a column for each value.
        """
        self._require_discrete("mutation_scores")
        if isinstance(row, pd.Series):
            row = pd.DataFrame([row])
        table = as_table(row if np.ndim(row) == 2 else [row])
        if table.shape[0] != 1:
            raise ValueError(f"mutation_scores takes one row, but got {table.shape[0]}.")

        def changes(machine: Machine, _: Tensor, states: Tensor) -> Tensor:
            return torch.cat(
                [x.flatten(1) for x in pseudo.single_changes(machine, self._whole(states))], 1
            )

        values = iter(self._closed_form("mutation_scores", table, changes)[0])
        columns = self._schema.modelled
        scores = [{label: next(values) for label in column.values} for column in columns]
        frame = pd.DataFrame(scores, [column.name for column in columns])
        return frame.iloc[self._schema.places.argsort()]

    def _require_discrete(self, what: str) -> None:
        self._check_fitted()
        if self._schema.numbers is not None:
            raise ValueError(
                f"{what} has no closed form for real-valued columns. Use score_samples."
            )

    @staticmethod
    def _whole(states: Tensor) -> Tensor:
        if states.frac().any():
            raise ValueError("This needs bits, not probabilities. Draw or round them first.")
        return states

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
        source = self._first_source(np.full((1, n_visible), -1.0 if kind == "spin" else 0.0), None)
        machine = self._untrained(source.means())
        machine.weights.copy_(torch.from_numpy(weights))
        machine.bias.copy_(torch.from_numpy(bias))
        if machine.mask is not None and machine.weights[~machine.mask].any():
            raise ValueError("The mask forbids some nonzero weights. Set them to zero.")
        self._trained, self._history = Trained(machine, self._seed), []
        self.settings_ = replace(defaults.settings(machine, 1, self._choices()), n_updates=0)
        return self
