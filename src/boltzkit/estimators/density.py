"""The methods of a model with a likelihood."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..fitted import cells, designs, diagnostics, features, samples, scores
from ..fitted import mutants as mutation
from ..fitted.body import Draw
from ..fitted.diagnostics import Diagnostics
from ..likelihood.estimate import Estimate
from . import parameters
from .base import Estimator
from .isolation import isolated
from .parameters import RandomState

_MOST_SAMPLED_CELLS = 2**31


def checked_sample(
    estimator: Estimator, sampler: Callable[..., Draw], n: int,
    given: Mapping[Any, Any] | None, temperature: float, random_state: RandomState, n_sweeps: int,
) -> Any:  # fmt: skip
    model = estimator._model
    n = parameters.whole("n", n, 1, _MOST_SAMPLED_CELLS // len(model.schema.places))
    temperature = parameters.number("temperature", temperature, zero=False)
    n_sweeps, seed = parameters.whole("n_sweeps", n_sweeps, 1), estimator._fresh_seed(random_state)
    given = {} if given is None else given

    def with_settings(row: Any, **conditions: Any) -> Draw:
        return sampler(row, temperature, n_sweeps, **conditions)

    return samples.independent(model, with_settings, n, given, seed, estimator.verbose)


class Density(Estimator):
    @isolated
    def sample(
        self, n: int = 1, given: Mapping[Any, Any] | None = None, temperature: float = 1.0,
        random_state: RandomState = None, n_sweeps: int | None = None, gaps: bool = True,
    ) -> Any:  # fmt: skip
        """Independent rows. `given` maps columns to values, sets of them, or `pandas.Interval`s.

        Each row has a chain of its own, which runs for `n_sweeps`, unless the model is small
        enough to be sampled exactly. The default is 1,000, or 20 to 40 with ordered numbers.
        Without `gaps`, a sequence has none but those that are given.
        """
        gaps = parameters.one_of("gaps", gaps, (True, False))
        sampler, given = designs.restricted(self._model, {} if given is None else given, gaps)
        n_sweeps = self._model.body.N_SWEEPS if n_sweeps is None else n_sweeps
        return checked_sample(self, sampler, n, given, temperature, random_state, n_sweeps)

    @isolated
    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again.

        In a belief network it is that of the top RBM, since the directed layers are normalised.
        """
        estimate: Estimate = self._model.body.top.log_partition()
        return estimate

    @isolated
    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Estimate:
        """The mean log-likelihood of the rows, with its kind and its error."""
        return scores.mean(self._model, X, sample_weight)

    @isolated
    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each row, in nats. `log_likelihood` says how far to trust it."""
        return scores.of_each_row(self._model, X)

    @isolated
    def cell_scores(self, X: Any) -> Any:
        """For each known cell, its log probability given the row's other known cells.

        The result has the shape of `X`, with NaN at gaps and in columns that are left out.
        """
        return cells.log_probabilities(self._model, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood, in nats."""
        return self.log_likelihood(X, sample_weight).value

    @isolated
    def score_mutants(self, mutants: Iterable[str], wild_type: str | None = None) -> np.ndarray:
        """The change of log-likelihood from the focus to each mutant, such as "A24G:L30P".

        It is NaN for a residue outside the model's sites, or an unknown one. `wild_type` takes
        the place of the focus, and has a letter for each site.
        """
        return mutation.score(self._model, mutants, wild_type)

    @isolated
    def inverse_transform(self, H: Any) -> Any:
        """The mean of each visible column, or its likeliest category, given the top layer."""
        return features.decode(self._model, H)

    @isolated
    def diagnose(
        self, X: Any, X_validation: Any = None, n_samples: int = 1000,
        random_state: RandomState = 0, sample_weight: Any = None,
    ) -> Diagnostics:  # fmt: skip
        """Compare fresh, independent samples with the training rows `X`, under their weights.

        A model that was fitted under a rule for weights applies it, unless weights are given.
        """
        seed = parameters.seed(random_state)
        drawn = self.sample(parameters.whole("n_samples", n_samples, 2), random_state=seed)
        return diagnostics.diagnose(self._model, drawn, X, X_validation, sample_weight, seed)
