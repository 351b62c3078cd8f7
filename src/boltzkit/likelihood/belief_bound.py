"""The importance-weighted bound of a deep belief network (Burda et al. 2016)."""

import math

import torch
from torch import Tensor

from ..models.belief_net import BeliefNet, draw_across
from ..models.machine import Machine


def log_weights(
    net: BeliefNet, top: Machine, rows: Tensor, guides: Tensor, counters: Tensor
) -> Tensor:
    """log p(row, h) - log q(h | guide) + log Z, for one upward draw h for each row.

    A guide is its row with any gaps filled: q may be any law, and only p must respect the gaps.
    """
    total, below, source = rows.new_zeros(len(rows), dtype=torch.float64), rows, guides
    for up, down in zip(net.up, net.down, strict=True):
        above, field = draw_across(up, 0, source, counters)
        total += down.log_probability(0, below, down.field(1, above))
        total -= up.log_probability(1, above, field)
        below = source = above
    return total + top.log_marginal(below)


def log_mean_exp(values: Tensor) -> Tensor:
    """Over each row. Its mean is below the log of the values' mean, and rises with their number."""
    return torch.logsumexp(values, 1) - math.log(values.shape[1])
