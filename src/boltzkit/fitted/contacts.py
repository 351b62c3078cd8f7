"""How strongly the columns of a machine are coupled."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from ..backends import random
from ..models import graphs, shapes
from ..tables.alphabets import GAP
from ..tables.ordered_schema import OrderedSchema
from ..tables.schema import Schema
from .machines import Connected, OneMachine, Restricted
from .model import Fitted

_N_SAMPLES, _N_SWEEPS, _STEP = 256, 200, 0.01
_N_BESIDE, _LEAST_SEPARATION = 8, 3


def _frobenius_norms(schema: Schema, weights: Tensor) -> np.ndarray:
    """Of each pair of columns' couplings in the zero-sum gauge, with alignment gaps left out."""
    owner = torch.from_numpy(schema.place_of_feature)
    labels = [c.values if c.type == "categorical" else [None] for c in schema.modelled]
    if isinstance(schema, OrderedSchema):  # Levels count as categories.
        labels[schema.n_discrete :] = ([None] * len(x) for x in schema.levels)
    counted = torch.tensor([label != GAP for own in labels for label in own], dtype=torch.float32)

    def by_column(x: Tensor) -> Tensor:
        return x.new_zeros(len(schema.columns), x.shape[1]).index_add_(0, owner, x)

    # The gauge takes out each categorical column's mean, and so these shares of the squares.
    is_categorical = torch.tensor([c.type in ("categorical", "ordered") for c in schema.columns])
    is_categorical = is_categorical[:, None]
    share = is_categorical / by_column(counted[:, None]).clamp(min=1)
    couplings = weights[: len(owner), : len(owner)].cpu() * counted
    sums = by_column(couplings.mul_(counted[:, None])).T.double()
    one_mean = by_column(sums.square()) * share.T
    both_means = by_column(sums).square() * share * share.T
    squares = by_column(by_column(couplings.square_()).T) - one_mean - one_mean.T + both_means
    return squares.clamp(min=0).sqrt().numpy()


def coupling_scores(schema: Schema, weights: Tensor) -> np.ndarray:
    """F_ij - F_i. F_.j / F_.., with F the norms and a dot for a mean over other columns."""
    norms = _frobenius_norms(schema, weights)
    totals, n_columns = norms.sum(0), len(norms)
    average_product = np.outer(totals, totals) / max(totals.sum(), 1e-30)
    scores = norms - average_product * n_columns / max(n_columns - 1, 1)
    np.fill_diagonal(scores, 0)
    return (scores + scores.T) / 2


def _effective_couplings(body: Restricted, seed: int) -> Tensor:
    """J = W diag(mean Var(h | v)) W', the second order of an RBM's log-likelihood.

    A hidden unit's variance is the slope of its mean, here averaged over the model's samples.
    """
    machine = body.machine
    shapes.check_size(machine.visible.width, machine.visible.width)
    counters = random.streams(random.derive(seed, "contacts"), _N_SAMPLES, device=machine.device)
    states = body.sampler(torch.empty(1, 0), 1.0, _N_SWEEPS)(counters)[:, : machine.n_visible]
    field = machine.field(0, states)
    slopes = (machine.mean(1, field + _STEP) - machine.mean(1, field - _STEP)) / (2 * _STEP)
    return (machine.weights * slopes.mean(0)) @ machine.weights.T


def _supported(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Add the mean positive score of the eight pairs beside each, but at most its own.

    Stretches of a chain touch in patches, while noise is scattered. The limit keeps a pair with no
    coupling from rising, and pairs that are close along the chain lend nothing: they always touch.
    """
    distances = np.abs(numbers - numbers[:, None])
    beside, own = sparse.csr_array(distances <= 1), scores.clip(0)
    lent = own * (distances >= _LEAST_SEPARATION)
    return np.asarray(scores + np.minimum((beside @ lent @ beside - lent) / _N_BESIDE, own))


def ranked(model: Fitted[OneMachine], separation: int, support: bool) -> pd.DataFrame:
    body, schema = model.body, model.schema
    if not isinstance(body, Connected | Restricted):
        raise ValueError(
            "Contacts need a fully connected machine or an RBM, with no ordered numbers."
        )
    if isinstance(body, Restricted):
        couplings = _effective_couplings(body, model.seed)
        owner = torch.from_numpy(schema.place_of_feature).to(couplings.device)
        couplings.masked_fill_(owner[:, None] == owner, 0)
    else:
        couplings = graphs.dense_weights(body.machine)
    numbers = np.array(schema.residue_numbers)
    i, j = np.nonzero(numbers - numbers[:, None] >= separation)
    scores = coupling_scores(schema, couplings)
    if support and schema.container == "sequences":
        scores = _supported(scores, numbers)
    pairs = pd.DataFrame({"i": numbers[i], "j": numbers[j], "score": scores[i, j]})
    return pairs.sort_values("score", ascending=False, kind="stable", ignore_index=True)
