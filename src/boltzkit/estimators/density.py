"""Models with a likelihood: scores, samples and diagnostics."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.containers import take
from ..data.order import RowOrder
from ..kernels import random
from ..kernels.devices import explaining_memory, upload
from ..learning.trained import Trained
from ..likelihood.estimate import Estimate, normalised
from ..likelihood.marginal import N_DRAWS, Region
from ..models.machine import States
from . import diagnostics, parameters
from .diagnostics import Diagnostics
from .parameters import RandomState
from .sampler import Sampler
from .transformer import Decoder


class Density(Decoder, Sampler):
    @abstractmethod
    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again."""

    @abstractmethod
    def _log_marginals(self, states: States, region: Region | None) -> tuple[Tensor, bool]:
        """As `likelihood.marginal.log_marginals`."""

    def sample(
        self, n: int = 1, given: Mapping[Any, Any] | None = None, temperature: float = 1.0,
        random_state: RandomState = None, n_sweeps: int = 1000,
    ) -> Any:  # fmt: skip
        """Independent rows. `given` maps columns to fixed values.

        Each row has a chain of its own, which runs for `n_sweeps`, unless the model is small
        enough to be sampled exactly.
        """
        return self._sample(n, given, temperature, random_state, n_sweeps)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each row, in nats. `log_likelihood` says how far to trust it."""
        values = self._unnormalised(X)[0]
        return np.subtract(values, self.log_partition().value, out=values)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood, in nats."""
        return self.log_likelihood(X).value

    def log_likelihood(self, X: Any) -> Estimate:
        """The mean log-likelihood of the rows, with its kind and its error."""
        values, is_bound = self._unnormalised(X)
        return normalised(float(values.sum()) / len(values), self.log_partition(), is_bound)

    def diagnose(
        self, X: Any, X_validation: Any = None, n_samples: int = 1000, random_state: RandomState = 0
    ) -> Diagnostics:
        """Compare fresh, independent samples with the training rows `X`."""
        seed = parameters.seed(random_state)
        seen = self._some_rows(X, seed)
        new = None if X_validation is None else self._some_rows(X_validation, seed)
        samples = self.sample(parameters.whole("n_samples", n_samples, 2), random_state=seed)
        gap = None
        if new is not None:
            gap = float(self._unnormalised(seen)[0].mean() - self._unnormalised(new)[0].mean())
        return diagnostics.compare(
            self.encode(samples),
            self.encode(seen),
            None if new is None else self.encode(new),
            hidden=self._map_states(seen, self._hidden_means) if self._n_features_out else None,
            mixing_time=diagnostics.mixing_time(self._summit, seed),
            gap=gap,
        )

    @property
    def _summit(self) -> Trained:
        """The undirected machine whose chains make the samples."""
        return self._bottom

    def _some_rows(self, X: Any, seed: int) -> Any:
        table = self._rows(X).table
        return take(
            table, np.sort(RowOrder(table.shape[0], None, seed).typical(diagnostics.MOST_ROWS))
        )

    @property
    def _has_closed_form(self) -> bool:
        """Whether a complete row's likelihood needs no inference."""
        return False

    @explaining_memory
    def _unnormalised(self, X: Any) -> tuple[np.ndarray, bool]:
        rows, schema, bounds = self._rows(X), self._schema, []
        is_dithered = schema.numbers is not None and schema.numbers.is_dithered

        def of_chunk(codes: Any) -> Tensor:
            states, region = schema.states(codes), self._region(codes) if is_dithered else None
            values, inexact = self._log_marginals(
                upload(states, self._bottom.machine.device), region
            )
            bounds.append(inexact)
            if is_dithered or schema.numbers is None:
                return values
            return values.cpu() + schema.log_scale(codes, states)

        cells_a_row = self._widest * (N_DRAWS if is_dithered else 1) // 2
        values = self._map_codes(rows, of_chunk, cells_a_row, float, self._has_closed_form)
        # By Jensen's inequality, a row of probabilities bounds the bits drawn from it.
        return values, rows.has_fractions or any(bounds)

    def _region(self, codes: Tensor) -> Region:
        schema, repeated = self._schema, codes.repeat_interleave(N_DRAWS, 0)
        counters = random.split(random.streams_of_rows(self._seed, codes), N_DRAWS)
        variants, device = schema.states(repeated, counters), self._bottom.machine.device
        tensors = variants, torch.as_tensor(schema.log_scale(repeated, variants))
        return Region(*(x.unflatten(0, (-1, N_DRAWS)).to(device) for x in tensors))
