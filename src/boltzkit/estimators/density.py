"""Models with a likelihood: scores, samples and diagnostics."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data import unseen
from ..data.containers import take, without_weightless
from ..data.order import RowOrder, check_weights
from ..kernels import random
from ..kernels.devices import upload
from ..learning.trained import Trained
from ..likelihood.estimate import Estimate, normalised
from ..likelihood.marginal import N_DRAWS, Marginals, Region
from ..models.machine import States, has_gaps
from . import diagnostics, parameters
from .chunks import collect
from .diagnostics import Diagnostics
from .isolation import isolated
from .parameters import RandomState
from .sampler import Sampler
from .transformer import Decoder


class _Scores(NamedTuple):
    values: np.ndarray
    variances: np.ndarray | None
    is_bound: bool


class Density(Decoder, Sampler):
    @abstractmethod
    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again."""

    @abstractmethod
    def _log_marginals(self, states: States, region: Region | None) -> Marginals:
        """As `likelihood.marginal.log_marginals`."""

    @isolated
    def sample(
        self, n: int = 1, given: Mapping[Any, Any] | None = None, temperature: float = 1.0,
        random_state: RandomState = None, n_sweeps: int = 1000,
    ) -> Any:  # fmt: skip
        """Independent rows. `given` maps columns to fixed values.

        Each row has a chain of its own, which runs for `n_sweeps`, unless the model is small
        enough to be sampled exactly.
        """
        return self._sample(n, given, temperature, random_state, n_sweeps)

    @isolated
    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each row, in nats. `log_likelihood` says how far to trust it."""
        values = self._unnormalised(X).values
        return np.subtract(values, self.log_partition().value, out=values)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood, in nats."""
        return self.log_likelihood(X, sample_weight).value

    @isolated
    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Estimate:
        """The mean log-likelihood of the rows, with its kind and its error."""
        values, variances, is_bound = self._unnormalised(X)
        weights = check_weights(sample_weight, len(values))
        error = 0.0
        if variances is not None:
            shares = (
                np.full(len(values), 1 / len(values))
                if weights is None
                else weights / weights.sum()
            )
            # The rows' noise averages out, but what each falls short by does not.
            error = math.hypot(math.sqrt(shares**2 @ variances), shares @ variances / 2)
        mean = float(np.average(values, weights=weights))
        return normalised(mean, error, self.log_partition(), is_bound)

    @isolated
    def diagnose(
        self, X: Any, X_validation: Any = None, n_samples: int = 1000,
        random_state: RandomState = 0, sample_weight: Any = None,
    ) -> Diagnostics:  # fmt: skip
        """Compare fresh, independent samples with the training rows `X`, under their weights."""
        seed = parameters.seed(random_state)
        seen, weights = self._some_rows(X, sample_weight, seed)
        new = None if X_validation is None else self._some_rows(X_validation, None, seed)[0]
        samples = self.sample(parameters.whole("n_samples", n_samples, 2), random_state=seed)
        gap = None
        if new is not None:
            gap = float(
                self._unnormalised(seen).values.mean() - self._unnormalised(new).values.mean()
            )
        return diagnostics.compare(
            self._compared(samples),
            self._compared(seen),
            None if new is None else self._compared(new),
            weights=weights,
            owners=self._schema.place_of_feature,
            hidden=self._map_states(seen, self._hidden_means) if self._n_features_out else None,
            mixing_time=diagnostics.mixing_time(self._summit, seed),
            gap=gap,
        )

    def _compared(self, X: Any) -> diagnostics.Compared:
        rows = self._rows(X, "clip")
        values = collect(len(rows), map(self._schema.values, rows.chunks(1)))
        return diagnostics.Compared(self.encode(X), values, self._schema.is_amount)

    @property
    def _summit(self) -> Trained:
        """The undirected machine whose chains make the samples."""
        return self._bottom

    def _some_rows(self, X: Any, sample_weight: Any, seed: int) -> tuple[Any, np.ndarray | None]:
        table = self._rows(X).table
        table, weights = without_weightless(table, check_weights(sample_weight, table.shape[0]))
        rows = np.sort(RowOrder(table.shape[0], None, seed).typical(diagnostics.MOST_ROWS))
        return take(table, rows), None if weights is None else weights[rows]

    @property
    def _has_closed_form(self) -> bool:
        """Whether a complete row's likelihood needs no inference."""
        return False

    def _unnormalised(self, X: Any) -> _Scores:
        rows, schema = self._rows(X), self._schema
        is_dithered = schema.numbers is not None and schema.numbers.is_dithered
        cells_a_row = self._widest * (N_DRAWS if is_dithered else 1) // 2
        variances, is_bound, done = None, False, 0

        def of_seen(codes: Any) -> Marginals:
            states, region = schema.states(codes), self._region(codes) if is_dithered else None
            found = self._log_marginals(upload(states, self._bottom.machine.device), region)
            scale = 0.0 if is_dithered else schema.log_scale(codes, states)
            return found._replace(values=found.values.cpu() + scale)

        def of_chunk(codes: Any) -> Tensor:
            nonlocal variances, is_bound, done
            codes, margin = unseen.least_likely(
                schema, codes, lambda x: of_seen(x).values, cells_a_row
            )
            found = of_seen(codes)
            values, own = found.values - margin, slice(done, done := done + codes.shape[0])
            is_bound |= found.is_bound
            if found.variances is not None:
                variances = np.zeros(len(rows)) if variances is None else variances
                variances[own] = found.variances.cpu().numpy()
            if has_gaps(codes) and (is_empty := codes.isnan().all(1)).any():
                values[is_empty] = self.log_partition().value  # Such a row is certain.
                if variances is not None:
                    variances[own][is_empty.numpy()] = 0
            return values

        sparse = self._has_closed_form and self._sparse_states(rows)
        values = collect(
            len(rows), map(of_chunk, sparse or rows.chunks(cells_a_row, keeps_unseen=True)), float
        )
        # By Jensen's inequality, a row of probabilities bounds the bits drawn from it.
        return _Scores(values, variances, is_bound or rows.has_fractions)

    def _region(self, codes: Tensor) -> Region:
        schema, repeated = self._schema, codes.repeat_interleave(N_DRAWS, 0)
        counters = random.split(random.streams_of_rows(self._seed, codes), N_DRAWS)
        variants, device = schema.states(repeated, counters), self._bottom.machine.device
        tensors = variants, torch.as_tensor(schema.log_scale(repeated, variants))
        return Region(*(x.unflatten(0, (-1, N_DRAWS)).to(device) for x in tensors))
