"""Restrict the letters that new sequences may have."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ..tables import conditions
from ..tables.alphabets import GAP
from .body import Draw, Law
from .machines import OneMachine
from .model import Fitted


def restricted(
    model: Fitted[Law], given: Mapping[Any, Any], gaps: bool
) -> tuple[Callable[..., Draw], Mapping[Any, Any]]:
    """Return a sampler that keeps to the sets of letters in `given`, and the rest of `given`.

    Rejection would not do: few sequences meet conditions on many sites.
    """
    schema, body = model.schema, model.body
    if not (schema.container == "sequences" and isinstance(body, OneMachine)):
        if not gaps:
            raise ValueError("gaps=False needs an RBM, a DBM or a BoltzmannMachine of sequences.")
        return body.sampler, given
    is_gap = np.array(schema.columns[0].values) == GAP
    forbidden = np.tile(is_gap & (not gaps), (len(schema.columns), 1))
    values, limits = conditions.split(schema, given)
    for limit in limits:
        forbidden[limit.place] = limit.shares(schema) == 0
    if not forbidden.any():
        return body.sampler, values
    return partial(body.bottom.sampler, forbidden=torch.from_numpy(forbidden.ravel())), values
