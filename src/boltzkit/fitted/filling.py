"""Fill the gaps of rows, from the machine at a model's bottom."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..backends.devices import CPU, check_room
from ..models.machine import has_gaps
from ..tables import families, guesses, output
from .body import Body
from .chunks import collect
from .model import Fitted


def best_codes(model: Fitted[Body], codes: Tensor, soft: bool = False) -> np.ndarray:
    schema, body, result = model.schema, model.body, codes.numpy().astype(float)
    if has_gaps(codes):
        gappy = codes.isnan().any(1)
        means = body.expect(model.states(codes[gappy]), lambda x: schema.summary(x, body.visible))
        result[gappy.numpy()] = guesses.best_codes(schema, means, soft)
    return result


def best_guess(model: Fitted[Body], X: Any, soft: bool = False) -> Any:
    """The table, with a number's conditional mean or the likeliest category in each gap.

    `soft` leaves the means unrounded.
    """
    rows, schema = model.rows(X), model.schema
    parts = (best_codes(model, codes, soft) for codes in rows.chunks(model.body.bottom_width))
    codes = collect(len(rows), parts)
    return families.like(X, output.fill(schema, rows.table, codes))


def draws(model: Fitted[Body], X: Any, n_draws: int, seed: int) -> list[Any]:
    """Copies of the table, each filled by a draw. Equal rows get independent draws too."""
    rows, schema, body = model.rows(X), model.schema, model.body
    check_room("The result", 8 * len(rows) * n_draws * len(schema.places), CPU)
    result, done = np.zeros((len(rows), n_draws, len(schema.places))), 0
    for codes in rows.chunks(body.bottom_width * n_draws):
        gappy = torch.where(codes.isnan().any(1))[0]
        if len(gappy):
            counters = random.streams(seed, len(codes), done)[gappy].to(model.device)
            filled = body.completions(model.states(codes[gappy]), counters, n_draws, seed)
            drawn = schema.decode(filled, random.split(counters, n_draws))
            result[done + gappy.numpy()] = drawn.reshape(len(gappy), n_draws, -1)
        done += len(codes)
    return [
        families.like(X, output.fill(schema, rows.table, codes)) for codes in result.swapaxes(0, 1)
    ]
