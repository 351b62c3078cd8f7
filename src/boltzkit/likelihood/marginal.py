"""The unnormalised log probability of rows, with their gaps and latent units summed out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import random
from ..models.machine import Machine, States, has_gaps
from ..sampling import mean_field
from ..sampling.conditional import N_CHAINS, Conditional, group_logsumexp
from ..sampling.enumeration import completions

N_DRAWS = 32
_MOST_HIDDEN_STATES = 2**12


class Region(NamedTuple):
    """The states that each row stands for: points in it, and their log importance weights."""

    variants: Tensor  # [row, N_DRAWS, unit]
    log_scales: Tensor

    @classmethod
    def of_points(cls, rows: Tensor) -> "Region":
        """For rows that stand for themselves alone."""
        return cls(rows[:, None], rows.new_zeros(len(rows), 1))


def mean_field_bound(machine: Machine, rows: States, start: Tensor) -> Tensor:
    """E_q[-energy] + entropy of q, for the mean-field q (Salakhutdinov and Hinton 2009)."""
    part, (field, other_field), (means, _) = mean_field.infer(machine, rows, start)
    # A free unit's quadratic energy cancels against its entropy's.
    linear, summed = means * (part.biases[0] - field), part.log_normaliser(0, field)
    if part is machine:
        rows = machine.with_latent(rows)
        linear, summed = linear * part.layers[0].per_column(rows.isnan()), summed * rows.isnan()
    known = (machine if part is machine else machine.halves[0]).log_marginal(
        rows, field=other_field
    )
    return known + linear.sum(1, dtype=torch.float64) + summed.sum(1, dtype=torch.float64)


def _over_second_layer(machine: Machine, rows: Tensor) -> Tensor:
    """Exact for any gaps: given the second layer, the units of the first are independent."""
    first, second = machine.layers
    states, _ = completions(second, rows.new_full((1, second.size), torch.nan))
    fields = machine.field(1, states)
    own = machine.log_weight(1, states, machine.biases[1])
    summed = machine.log_normaliser(0, fields)
    results = []
    for part in rows.split(max(1, 2**22 // len(states))):
        known = first.known_features(part)
        log_joint = own + known @ fields.T + part.isnan().double() @ summed.T
        quadratic = known.square() @ machine.precisions[0] / 2
        results.append(log_joint.logsumexp(1) - quadratic)
    return torch.cat(results)


def _importance_sampled(conditional: Conditional, rows: Tensor, variants: Tensor) -> Tensor:
    """Log importance weights, [row, draw]. The proposal mixes the laws of sampled fields."""
    machine, first = conditional.machine.double, conditional.machine.layers[0]
    rows, variants = machine.with_latent(rows), machine.with_latent(variants)
    looks = conditional.fields(rows, 0, N_DRAWS // N_CHAINS)
    fields = torch.cat([field.unflatten(0, (-1, N_CHAINS)) for field in looks], 1).double()
    counters = random.split(random.streams_of_rows(random.derive(conditional.seed), rows), N_DRAWS)
    u = random.uniform(counters, first.size).view(len(rows), N_DRAWS, -1).double()
    missing = rows.isnan()[:, None]
    states = torch.where(missing, machine.draw(0, fields, u), variants.double())
    drawn = first.features(states) * first.per_column(missing)
    log_q = drawn @ fields.mT - (machine.log_normaliser(0, fields) * missing).sum(2)[:, None]
    log_q = log_q.logsumexp(2) - math.log(N_DRAWS)
    log_q -= drawn.square() @ machine.precisions[0] / 2
    return conditional.machine.log_marginal(states.flatten(0, 1).float()).view_as(log_q) - log_q


def log_marginals(
    conditional: Conditional, rows: States, region: Region | None = None
) -> tuple[Tensor, bool]:
    """A value for each visible row, and whether any of them is only a lower bound."""
    machine = conditional.machine
    is_complete = not machine.n_latent and not has_gaps(rows)
    if is_complete and region is None:
        return machine.log_marginal(rows), False
    variants, log_scales = region or Region.of_points(rows)
    n_variants, is_bound = variants.shape[1], variants.shape[1] > 1

    def averaged(log_weights: Tensor, part: Tensor | slice) -> Tensor:
        terms = log_weights.view(len(log_scales[part]), -1) + log_scales[part]
        return terms.logsumexp(1) - math.log(terms.shape[1])

    if is_complete:
        return averaged(machine.log_marginal(variants.flatten(0, 1)), slice(None)), is_bound
    small_second = (
        not machine.is_lateral
        and machine.layers[1].log_count() <= math.log(_MOST_HIDDEN_STATES) + 1e-9
    )
    result = rows.new_empty(len(rows), dtype=torch.float64)
    for part, small in conditional.parts(rows, n_variants):
        flat = variants.index_select(0, part).flatten(0, 1)
        if small:
            _, owner, log_p = conditional.enumerated(machine.with_latent(flat))
            log_weights = group_logsumexp(log_p, owner, len(flat))
        elif small_second:
            log_weights = _over_second_layer(machine.double, machine.with_latent(flat).double())
        elif machine.n_latent and not machine.is_lateral:
            log_weights = mean_field_bound(machine, flat, conditional.find_base().mean)
        else:
            pieces = part.split(max(len(part) * N_CHAINS // N_DRAWS, 256))
            log_weights = torch.cat(
                [_importance_sampled(conditional, rows[x], variants[x]) for x in pieces]
            )
        result[part] = averaged(log_weights, part)
        is_bound = is_bound or not (small or small_second)
    return result, is_bound
