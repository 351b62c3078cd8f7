"""Fill the gaps of rows, from the machine at a model's bottom."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..backends.devices import CPU, check_room
from ..models.machine import has_gaps
from ..tables import families, output
from .body import Body
from .chunks import collect
from .model import Fitted


def best_guess(model: Fitted[Body], X: Any) -> Any:
    """The table, with a number's conditional mean or the likeliest category in each gap."""
    rows, schema, bottom = model.rows(X), model.schema, model.body.bottom
    machine = bottom.machine

    def best_codes(codes: Tensor) -> np.ndarray:
        result = codes.numpy().astype(float)
        if has_gaps(codes):
            gappy = codes.isnan().any(1)
            states = machine.with_latent(model.states(codes[gappy]))
            means = bottom.conditional.expect(
                states, 0, lambda x: schema.summary(x, machine.visible)
            )
            result[gappy.numpy()] = schema.best_codes(means)
        return result

    codes = collect(len(rows), map(best_codes, rows.chunks(machine.units.width)))
    return families.like(X, output.fill(schema, rows.table, codes))


def draws(model: Fitted[Body], X: Any, n_draws: int, seed: int) -> list[Any]:
    """Copies of the table, each filled by a draw. Equal rows get independent draws too."""
    rows, schema, bottom = model.rows(X), model.schema, model.body.bottom
    check_room("The result", 8 * len(rows) * n_draws * len(schema.places), CPU)
    result, done = np.zeros((len(rows), n_draws, len(schema.places))), 0
    for codes in rows.chunks(bottom.machine.units.width * n_draws):
        gappy = torch.where(codes.isnan().any(1))[0]
        if len(gappy):
            counters = random.streams(seed, len(codes), done)[gappy].to(model.device)
            states = bottom.machine.with_latent(model.states(codes[gappy]))
            filled = bottom.conditional.draws(states, counters, n_draws).flatten(0, 1)
            drawn = schema.decode(filled[:, : schema.layer.size])
            result[done + gappy.numpy()] = drawn.reshape(len(gappy), n_draws, -1)
        done += len(codes)
    return [
        families.like(X, output.fill(schema, rows.table, codes)) for codes in result.swapaxes(0, 1)
    ]
