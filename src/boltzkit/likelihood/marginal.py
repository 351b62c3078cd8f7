"""The unnormalised log probability of rows, with their gaps and latent units summed out."""

import math

import torch
from torch import Tensor

from ..kernels import random
from ..models.machine import Machine
from ..sampling import mean_field
from ..sampling.conditional import N_CHAINS, Conditional, group_logsumexp
from ..sampling.enumeration import completions

N_DRAWS = 32
_MOST_HIDDEN_STATES = 2**12


def mean_field_bound(machine: Machine, rows: Tensor, start: Tensor) -> Tensor:
    """E_q[-energy] + entropy of q, for the mean-field q (Salakhutdinov and Hinton 2009)."""
    (field, other_field), (means, _) = mean_field.infer(machine, rows, start)
    first, missing, bias = machine.layers[0], rows.isnan(), machine.bias[machine.columns(0)]
    known = machine.log_weight(0, first.known_features(rows), bias)
    # A free unit's quadratic energy cancels against its entropy's.
    free = (first.per_column(missing) * means * (bias - field)).sum(1)
    free += (machine.log_normaliser(0, field) * missing).sum(1)
    return known + free + machine.log_normaliser(1, other_field).sum(1)


def _over_second_layer(machine: Machine, rows: Tensor) -> Tensor:
    """Exact for any gaps: given the second layer, the units of the first are independent."""
    first, second = machine.layers
    states, _ = completions(second, rows.new_full((1, second.size), torch.nan))
    fields = machine.field(1, states)
    own = machine.log_weight(1, states, machine.bias[machine.columns(1)])
    summed = machine.log_normaliser(0, fields)
    results = []
    for part in rows.split(max(1, 2**22 // len(states))):
        known = first.known_features(part)
        log_joint = own + known @ fields.T + part.isnan().double() @ summed.T
        quadratic = known.square() @ machine.precision[machine.columns(0)] / 2
        results.append(log_joint.logsumexp(1) - quadratic)
    return torch.cat(results)


def _importance_sampled(conditional: Conditional, rows: Tensor, variants: Tensor) -> Tensor:
    """Log importance weights, [row, draw]. The proposal mixes the laws of sampled fields."""
    machine, first = conditional.machine.to(torch.float64), conditional.machine.layers[0]
    looks = conditional.fields(rows, 0, N_DRAWS // N_CHAINS)
    fields = torch.cat([field.unflatten(0, (-1, N_CHAINS)) for field in looks], 1).double()
    counters = random.split(random.streams_of_rows(random.derive(conditional.seed), rows), N_DRAWS)
    u = random.uniform(counters, first.size).view(len(rows), N_DRAWS, -1).double()
    missing = rows.isnan()[:, None]
    states = torch.where(missing, machine.draw(0, fields, u), variants)
    drawn = first.features(states) * first.per_column(missing)
    log_q = drawn @ fields.mT - (machine.log_normaliser(0, fields) * missing).sum(2)[:, None]
    log_q = log_q.logsumexp(2) - math.log(N_DRAWS)
    log_q -= drawn.square() @ machine.precision[machine.columns(0)] / 2
    return machine.log_marginal(states.flatten(0, 1)).view_as(log_q) - log_q


def log_marginals(
    conditional: Conditional, rows: Tensor, variants: Tensor, log_scales: Tensor
) -> tuple[Tensor, bool]:
    """A value for each row, and whether any of them is only a lower bound.

    A row may stand for a region of states. `variants` [row, 1 or N_DRAWS, unit] are then
    points in it, and `log_scales` their log importance weights.
    """
    machine = conditional.machine.to(torch.float64)
    rows, variants = machine.with_latent(rows), machine.with_latent(variants)
    n_variants, is_bound = variants.shape[1], variants.shape[1] > 1
    small_second = (
        not machine.is_lateral
        and machine.layers[1].log_count() <= math.log(_MOST_HIDDEN_STATES) + 1e-9
    )

    def averaged(log_weights: Tensor, part: Tensor | slice) -> Tensor:
        terms = log_weights.view(len(log_scales[part]), -1) + log_scales[part]
        return terms.logsumexp(1) - math.log(terms.shape[1])

    if not rows.isnan().any():
        return averaged(machine.log_marginal(variants.flatten(0, 1)), slice(None)), is_bound
    result = rows.new_empty(len(rows))
    for part, small in conditional.parts(rows, n_variants):
        flat = variants[part].flatten(0, 1)
        if small:
            _, owner, log_p = conditional.enumerated(flat)
            result[part] = averaged(group_logsumexp(log_p, owner, len(flat)), part)
        elif small_second:
            result[part] = averaged(_over_second_layer(machine, flat), part)
        elif machine.n_latent and not machine.is_lateral:
            result[part], is_bound = (
                averaged(mean_field_bound(machine, flat, conditional.find_base().mean), part),
                True,
            )
        else:
            for few in part.split(max(1, len(part) * N_CHAINS // N_DRAWS, 256)):
                result[few] = averaged(
                    _importance_sampled(conditional, rows[few], variants[few]), few
                )
            is_bound = True
    return result, is_bound
