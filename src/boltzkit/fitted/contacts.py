"""How strongly the columns of a fully connected machine are coupled."""

import numpy as np
import torch
from torch import Tensor

from ..tables.schema import Schema

_GAP = "-"


def _frobenius_norms(schema: Schema, weights: Tensor) -> np.ndarray:
    """Of each pair of columns' couplings in the zero-sum gauge, with alignment gaps left out."""
    owner = torch.from_numpy(schema.place_of_feature)
    labels = [c.values if c.type == "categorical" else [None] for c in schema.modelled]
    counted = torch.tensor([label != _GAP for own in labels for label in own], dtype=torch.float32)

    def by_column(x: Tensor) -> Tensor:
        return x.new_zeros(len(schema.columns), x.shape[1]).index_add_(0, owner, x)

    # The gauge takes out each categorical column's mean, and so these shares of the squares.
    is_categorical = torch.tensor([c.type == "categorical" for c in schema.columns])[:, None]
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
