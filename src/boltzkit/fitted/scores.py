"""The log-likelihood of users' rows."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..couplings import States
from ..likelihood.estimate import Estimate, normalised
from ..likelihood.marginal import N_DRAWS, Marginals, Region
from ..likelihood.partition import at_least
from ..models.machine import has_gaps
from ..tables import unseen
from ..tables.containers import spans
from ..tables.order import check_weights
from .body import Law
from .chunks import collect
from .model import Fitted


class Scores(NamedTuple):
    """For each row, its log-likelihood plus log Z, and the Monte Carlo variance of that."""

    values: np.ndarray
    variances: np.ndarray | None  # None if nothing was sampled
    is_bound: bool


def _region(model: Fitted[Law], codes: Tensor) -> Region:
    """Points in the intervals that rows of whole numbers or frequent values stand for."""
    schema, repeated = model.schema, codes.repeat_interleave(N_DRAWS, 0)
    counters = random.split(random.streams_of_rows(model.seed, codes), N_DRAWS)
    variants = schema.states(repeated, counters)
    tensors = variants, torch.as_tensor(schema.log_scale(repeated, variants))
    return Region(*(x.unflatten(0, (-1, N_DRAWS)).to(model.device) for x in tensors))


def _is_dithered(model: Fitted[Law]) -> bool:
    return model.schema.numbers is not None and model.schema.numbers.is_dithered


def _of_seen(model: Fitted[Law], codes: States) -> Marginals:
    schema, is_dithered = model.schema, _is_dithered(model)
    states, region = model.states(codes), _region(model, codes) if is_dithered else None
    found = model.body.log_marginals(states, region, model.seed)
    if is_dithered or not schema.has_real:
        return found
    return found._replace(values=found.values.cpu() + schema.log_scale(codes, states.cpu()))


def _cells_a_row(model: Fitted[Law]) -> int:
    return model.body.widest * (N_DRAWS if _is_dithered(model) else 1) // 2


def of_codes(model: Fitted[Law], codes: Tensor) -> np.ndarray:
    """For each row of codes with no unseen label, its log-likelihood plus log Z."""
    parts = (_of_seen(model, codes[x]).values for x in spans(len(codes), _cells_a_row(model)))
    return collect(len(codes), parts, float)


def unnormalised(model: Fitted[Law], X: Any) -> Scores:
    rows, schema, body = model.rows(X), model.schema, model.body
    cells_a_row, of_seen = _cells_a_row(model), partial(_of_seen, model)
    variances, is_bound, done = None, False, 0

    def of_chunk(codes: States) -> Tensor:
        nonlocal variances, is_bound, done
        codes, margin = unseen.least_likely(schema, codes, lambda x: of_seen(x).values, cells_a_row)
        found = of_seen(codes)
        values, own = found.values.cpu() - margin, slice(done, done + codes.shape[0])
        is_bound, done = is_bound or found.is_bound, own.stop
        if found.variances is not None:
            variances = np.zeros(len(rows)) if variances is None else variances
            variances[own] = found.variances.cpu().numpy()
        if has_gaps(codes) and (is_empty := codes.isnan().all(1)).any():
            values[is_empty] = body.top.log_partition().value  # Such a row is certain.
            if variances is not None:
                variances[own][is_empty.numpy()] = 0
        return values

    chunks = model.chunks(rows, cells_a_row, body.has_closed_form, keeps_unseen=True)
    values = collect(len(rows), map(of_chunk, chunks), float)
    # By Jensen's inequality, a row of probabilities bounds the bits drawn from it.
    return Scores(values, variances, is_bound or rows.has_fractions)


def of_each_row(model: Fitted[Law], X: Any) -> np.ndarray:
    model.body.top.check_is_density()
    values = unnormalised(model, X).values
    return np.subtract(values, model.body.top.log_partition().value, out=values)


def _error_of_mean(values: np.ndarray, variances: np.ndarray, weights: np.ndarray | None) -> float:
    """The noise of distinct rows averages out, but what each falls short by does not.

    Equal rows get the same random numbers, so they count as one heavy row. Their values tell them.
    """
    _, firsts, copy_of = np.unique(values, return_index=True, return_inverse=True)
    totals, variances = np.bincount(copy_of, weights), variances[firsts]
    shares = totals / totals.sum()
    return math.hypot(math.sqrt(shares**2 @ variances), shares @ variances / 2)


def mean(model: Fitted[Law], X: Any, sample_weight: Any) -> Estimate:
    model.body.top.check_is_density()
    values, variances, is_bound = unnormalised(model, X)
    weights, error = check_weights(sample_weight, len(values)), 0.0
    if variances is not None:
        error = _error_of_mean(values, variances, weights)
    value = float(np.average(values, weights=weights))
    log_z = model.body.top.log_partition()
    is_discrete = model.schema.layer.is_discrete and not model.schema.has_real
    if log_z.kind == "annealed" and variances is None and is_discrete:
        log_z = at_least(log_z, float(values.max()))  # No row has a probability above 1.
    return normalised(value, error, log_z, is_bound)
