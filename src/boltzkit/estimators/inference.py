"""Methods that several estimators share, each over users' rows in chunks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from ..data import output
from ..data.containers import as_table, dense, spans, take, value_range
from ..data.order import RowOrder
from ..data.rows import Rows
from ..kernels import random
from ..learning.trained import Trained
from ..likelihood.estimate import Estimate, normalised
from ..likelihood.marginal import N_DRAWS
from . import diagnostics, parameters
from .diagnostics import Diagnostics
from .model import Model
from .parameters import RandomState

_MOST_SAMPLED_CELLS = 2**31


def collect(n_rows: int, parts: Any) -> np.ndarray:
    """Join consecutive results without holding them twice."""
    result, done = None, 0
    for part in parts:
        part = part.cpu().numpy() if isinstance(part, Tensor) else part
        if len(part) == n_rows:
            return np.ascontiguousarray(part)
        result = np.empty((n_rows, *part.shape[1:]), part.dtype) if result is None else result
        result[done : done + len(part)], done = part, done + len(part)
    assert result is not None
    return result


class Imputer(Model):
    """Fills gaps from a machine whose first layer holds the visible units."""

    @property
    @abstractmethod
    def _bottom(self) -> Trained: ...

    def impute(self, X: Any, n_draws: int | None = None) -> Any:
        """`X` with its missing cells filled. Other cells never change.

        A number gets its conditional mean and a category the likeliest one. With `n_draws`,
        the result is a list of that many copies, each filled by a draw from the model.
        """
        rows = self._rows(X)
        if n_draws is not None:
            drawn = self._draw_gaps(rows, parameters.whole("n_draws", n_draws, 1))
            return [output.fill(self._schema, rows.table, codes) for codes in drawn.swapaxes(0, 1)]
        machine = self._bottom.machine
        filled = (self._best_codes(codes) for codes in rows.chunks(machine.units.width))
        return output.fill(self._schema, rows.table, collect(len(rows), filled))

    def _first_layer(self, codes: Tensor) -> Tensor:
        machine = self._bottom.machine
        return machine.with_latent(self._schema.states(codes).to(machine.device))

    def _filled_features(self, states: Tensor) -> Tensor:
        """The visible features, with conditional means in the gaps."""
        layer, gappy = self._schema.layer, states.isnan().any(1)
        if not gappy.any():
            return layer.features(states)
        features, missing = layer.known_features(states), layer.per_column(states[gappy].isnan())
        rows = self._bottom.machine.with_latent(states[gappy])
        means = self._bottom.conditional.expect(rows, 0, lambda x: x[:, : layer.width])
        features[gappy] += missing * means.to(states.dtype)
        return features

    def _best_codes(self, codes: Tensor) -> np.ndarray:
        schema, bottom = self._schema, self._bottom
        result, gappy = codes.double().numpy().copy(), codes.isnan().any(1)
        if gappy.any():
            summary = bottom.conditional.expect(
                self._first_layer(codes[gappy]),
                0,
                lambda x: schema.summary(x, bottom.machine.precision),
            )
            result[gappy.numpy()] = schema.best_codes(summary)
        return result

    def _draw_gaps(self, rows: Rows, n_draws: int) -> np.ndarray:
        schema, conditional = self._schema, self._bottom.conditional
        width = conditional.machine.units.width
        keys = collect(len(rows), (random.streams_of_rows(0, codes) for codes in rows.chunks(1)))
        # Equal rows must not get equal draws, or the draws would not be independent.
        repeats = torch.tensor(pd.Series(keys).groupby(keys).cumcount().to_numpy())
        result, done = np.zeros((len(rows), n_draws, len(schema.places))), 0
        for codes in rows.chunks(width * n_draws):
            gappy = torch.where(codes.isnan().any(1))[0]
            if len(gappy):
                salt = repeats[done + gappy].to(conditional.machine.device)
                states = conditional.draws(self._first_layer(codes[gappy]), salt, n_draws)
                drawn = schema.decode(states.flatten(0, 1)[:, : schema.layer.size])
                result[done + gappy.numpy()] = drawn.reshape(len(gappy), n_draws, -1)
            done += len(codes)
        return result


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Imputer):
    @property
    @abstractmethod
    def _n_features_out(self) -> int: ...

    @property
    @abstractmethod
    def _widest(self) -> int:
        """The room that one row needs on its way through the model."""

    @abstractmethod
    def _hidden_means(self, states: Tensor) -> Tensor:
        """From visible states, with gaps, in the states' dtype."""

    def transform(self, X: Any) -> Any:
        """The means of the top hidden layer: float32 for float32 input, else float64."""
        return self._map_states(X, self._hidden_means)

    def encode(self, X: Any) -> np.ndarray:
        """The rows as the first layer sees them: scaled, one-hot, and with gaps filled."""
        return self._map_states(X, self._filled_features).astype(np.float32)

    def _map_states(self, X: Any, function: Callable[[Tensor], Tensor]) -> np.ndarray:
        rows = self._rows(X)
        dtype, device = (
            torch.float32 if rows.is_single_precision else torch.float64,
            self._bottom.machine.device,
        )
        chunks = rows.chunks(self._widest // 4, clip=True)
        return collect(
            len(rows), (function(self._schema.states(x.to(dtype)).to(device)) for x in chunks)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Decoder(Transformer):
    @abstractmethod
    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The mean features, and the precisions that go with them."""

    def inverse_transform(self, H: Any) -> Any:
        """The mean of each visible column, or its likeliest category, given the top layer."""
        self._check_fitted()
        table, schema = as_table(H), self._schema
        hidden = np.array(dense(table), np.float32)
        if hidden.shape[1] != self._n_features_out or np.isnan(hidden).any():
            raise ValueError(
                f"H must have {self._n_features_out} columns and no NaN, as transform gives."
            )
        value_range(hidden)
        parts = (
            torch.from_numpy(hidden[span]).to(self._bottom.machine.device)
            for span in spans(len(hidden), self._widest // 4 + 1)
        )
        codes = (
            schema.best_codes(schema.summary(*self._visible_means(x)), soft=True) for x in parts
        )
        return output.present(schema, collect(len(hidden), codes), soft=True, like=table)


class Sampler(Model):
    @abstractmethod
    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        """A function from random streams to states that begin with the visible units."""

    def _sample(
        self, n: int, given: Mapping[Any, Any] | None, temperature: float,
        random_state: RandomState, n_sweeps: int, **condition: Any,
    ) -> Any:  # fmt: skip
        self._check_fitted()
        schema = self._schema
        n = parameters.whole("n", n, 1, _MOST_SAMPLED_CELLS // len(schema.places))
        temperature = parameters.number("temperature", temperature, zero=False)
        fixed, row = schema.given_row({} if given is None else given)
        draw = self._sampler(
            row, temperature, parameters.whole("n_sweeps", n_sweeps, 1), **condition
        )
        counters = random.streams(self._fresh_seed(random_state), n)
        parts = (
            draw(counters[span])[:, : schema.layer.size]
            for span in spans(n, schema.layer.width + 256)
        )
        codes = collect(n, map(schema.decode, parts))
        return output.present(schema, np.where(np.isnan(fixed), codes, fixed) if given else codes)


class Density(Decoder, Sampler):
    @abstractmethod
    def log_partition(self) -> Estimate:
        """log Z, computed on first use and kept until the model is trained again."""

    @abstractmethod
    def _log_marginals(
        self, states: Tensor, variants: Tensor, log_scales: Tensor
    ) -> tuple[Tensor, bool]:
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
        return self._unnormalised(X)[0] - self.log_partition().value

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood, in nats."""
        return self.log_likelihood(X).value

    def log_likelihood(self, X: Any) -> Estimate:
        """The mean log-likelihood of the rows, with its kind and its error."""
        values, is_bound = self._unnormalised(X)
        return normalised(float(values.mean()), self.log_partition(), is_bound)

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

    def _unnormalised(self, X: Any) -> tuple[np.ndarray, bool]:
        rows, schema, device = self._rows(X), self._schema, self._bottom.machine.device
        copies = N_DRAWS if schema.numbers is not None and schema.numbers.is_dithered else 1
        values, is_bound = [], False
        for codes in rows.chunks(copies * self._widest // 2):
            codes = codes.double()
            variants = states = schema.states(codes)
            repeated = codes
            if copies > 1:
                repeated = codes.repeat_interleave(copies, 0)
                variants = schema.states(
                    repeated, random.split(random.streams_of_rows(self._seed, codes), copies)
                )
            log_scales = schema.log_scale(repeated, variants).view(-1, copies)
            tensors = states, variants.unflatten(0, (-1, copies)), log_scales
            part, inexact = self._log_marginals(*(x.to(device) for x in tensors))
            # By Jensen's inequality, a row of probabilities bounds the bits drawn from it.
            is_bound = is_bound or inexact or bool((codes[:, : schema.n_binary].frac() > 0).any())
            values.append(part)
        return collect(len(rows), values), is_bound
