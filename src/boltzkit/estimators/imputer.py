"""Filling gaps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import output
from ..data.rows import Rows
from ..kernels import random
from ..kernels.devices import CPU, check_room
from ..models.machine import States, has_gaps
from . import parameters
from .chunks import collect
from .isolation import isolated
from .model import Model
from .parameters import RandomState


class Imputer(Model):
    """Fills gaps from a machine whose first layer holds the visible units."""

    @isolated
    def impute(self, X: Any, n_draws: int | None = None, random_state: RandomState = None) -> Any:
        """`X` with its missing cells filled. Other cells never change.

        A number gets its conditional mean and a category the likeliest one. With `n_draws`,
        the result is a list of that many copies, each filled by a draw from the model. Draws
        differ from call to call unless `random_state` is given.
        """
        rows = self._rows(X)
        if n_draws is not None:
            n_draws = parameters.whole("n_draws", n_draws, 1)
            drawn = self._draw_gaps(rows, n_draws, self._fresh_seed(random_state))
            return [output.fill(self._schema, rows.table, codes) for codes in drawn.swapaxes(0, 1)]
        filled = map(self._best_codes, rows.chunks(self._bottom.machine.units.width))
        return output.fill(self._schema, rows.table, collect(len(rows), filled))

    def _first_layer(self, codes: Tensor) -> Tensor:
        machine = self._bottom.machine
        return machine.with_latent(self._schema.states(codes).to(machine.device))

    def _filled_features(self, states: States) -> States:
        """The visible features, with conditional means in the gaps."""
        layer = self._schema.layer
        if not has_gaps(states):
            return layer.features(states)
        gappy = states.isnan().any(1)
        features, missing = layer.known_features(states), layer.per_column(states[gappy].isnan())
        rows = self._bottom.machine.with_latent(states[gappy])
        means = self._bottom.conditional.expect(rows, 0, lambda x: x[:, : layer.width])
        features[gappy] += missing * means.to(states.dtype)
        return features

    def _best_codes(self, codes: Tensor) -> np.ndarray:
        schema, bottom = self._schema, self._bottom
        result = codes.numpy().astype(float)
        if has_gaps(codes):
            gappy = codes.isnan().any(1)
            summary = bottom.conditional.expect(
                self._first_layer(codes[gappy]),
                0,
                lambda x: schema.summary(x, bottom.machine.precision),
            )
            result[gappy.numpy()] = schema.best_codes(summary)
        return result

    def _draw_gaps(self, rows: Rows, n_draws: int, seed: int) -> np.ndarray:
        """Codes as [row, draw, column]. Equal rows get independent draws too."""
        schema, conditional = self._schema, self._bottom.conditional
        machine = conditional.machine
        check_room("The result", 8 * len(rows) * n_draws * len(schema.places), CPU)
        result, done = np.zeros((len(rows), n_draws, len(schema.places))), 0
        for codes in rows.chunks(machine.units.width * n_draws):
            gappy = torch.where(codes.isnan().any(1))[0]
            if len(gappy):
                counters = random.streams(seed, len(codes), done)[gappy].to(machine.device)
                states = conditional.draws(self._first_layer(codes[gappy]), counters, n_draws)
                drawn = schema.decode(states.flatten(0, 1)[:, : schema.layer.size])
                result[done + gappy.numpy()] = drawn.reshape(len(gappy), n_draws, -1)
            done += len(codes)
        return result
