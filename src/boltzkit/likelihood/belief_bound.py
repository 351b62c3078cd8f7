"""The importance-weighted bound of a deep belief network (Burda et al. 2016)."""

import torch
from torch import Tensor

from ..backends import random
from ..models.belief_net import BeliefNet, draw_across
from ..models.machine import Machine, has_gaps
from ..sampling.conditional import Conditional
from .marginal import Marginals, Region, log_marginals, log_mean_exp

_CELLS_AT_ONCE = 2**19


def weighed_draw(net: BeliefNet, rows: Tensor, counters: Tensor) -> tuple[list[Tensor], Tensor]:
    """Every layer of one upward draw h, and log p(the lower ones | the last) - log q(h | row)."""
    total, states = rows.new_zeros(len(rows), dtype=torch.float64), [rows]
    for up, down in zip(net.up, net.down, strict=True):
        above, field = draw_across(up, 0, states[-1], counters)
        total += down.log_probability(0, states[-1], down.field(1, above))
        total -= up.log_probability(1, above, field)
        states.append(above)
    return states, total


def log_weights(net: BeliefNet, top: Machine, rows: Tensor, counters: Tensor) -> Tensor:
    """log p(row, h) - log q(h | row) + log Z, for one upward draw h for each complete row."""
    states, total = weighed_draw(net, rows, counters)
    return total + top.log_marginal(states[-1])


def bound(
    net: BeliefNet, top: Machine, first: Conditional, rows: Tensor, region: Region | None,
    n_draws: int, seed: int,
) -> Marginals:  # fmt: skip
    """For each row, the log of the mean of `n_draws` weights.

    Gaps are drawn from the first greedy RBM, and weighed by their probability under it.
    """
    variants, log_scales = region or Region.of_points(rows)
    widest = max(machine.units.width for machine in (*net.up, top))
    streams = random.split(random.streams_of_rows(seed, rows), n_draws).view(-1, n_draws)
    gappy = rows.isnan().any(1) if has_gaps(rows) else None
    if gappy is not None:
        missing, filled = rows[gappy].isnan()[:, None], first.looks(rows[gappy], n_draws)[1]
        known = log_marginals(first, rows[gappy])
        completed = torch.where(missing, filled, rows[gappy, None]).flatten(0, 1)
        log_q = first.machine.log_marginal(completed).view(-1, n_draws) - known.values[:, None]
    # As many draws at once as fill a chunk, so that a single row is not slow.
    together, parts = max(1, min(n_draws, _CELLS_AT_ONCE // (len(rows) * widest))), []
    for draws in torch.arange(n_draws, device=rows.device).split(together):
        which = draws % variants.shape[1]
        states = variants.index_select(1, which)
        if gappy is not None:
            states[gappy] = torch.where(missing, filled[:, draws], states[gappy])
        weights = log_weights(net, top, states.flatten(0, 1), streams[:, draws].flatten())
        parts.append(weights.view(len(rows), -1) + log_scales[:, which])
    weights = torch.cat(parts, 1)
    if gappy is not None:
        weights[gappy] -= log_q
    values, variances = log_mean_exp(weights)
    if gappy is not None and known.variances is not None:
        variances[gappy] += known.variances
    return Marginals(values, variances, is_bound=True)
