"""The unnormalised log probability of rows, with their gaps and latent units summed out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..couplings import States
from ..models.machine import Machine, has_gaps, pad_missing
from ..sampling import mean_field
from ..sampling.annealing import anneal
from ..sampling.conditional import N_CHAINS, Conditional, group_logsumexp
from ..sampling.enumeration import completions
from ..sampling.jumps import start_in_mixture

N_DRAWS = 32
_MOST_HIDDEN_STATES = 2**12
# A row whose estimate has a larger variance is annealed, for each of these lengths in turn.
_MOST_VARIANCE, _ANNEALING_STEPS = 0.3, (64, 512)
_MOST_GAPS_FOR_MEAN_FIELD = 0.5  # of a row's cells; with more, the bound is far from tight
_ROWS_AT_ONCE = 256


class Marginals(NamedTuple):
    """For each row, an unnormalised log probability and its Monte Carlo variance.

    The log of a sampled mean also falls short of the truth, by about half of that variance.
    """

    values: Tensor
    variances: Tensor | None = None  # None if nothing was sampled
    is_bound: bool = False


def log_mean_exp(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """The log of each row's mean weight, and its variance by the delta method."""
    n = log_weights.shape[1]
    variances = (n * log_weights.softmax(1).square().sum(1) - 1).clamp_(min=0) / max(n - 1, 1)
    return log_weights.logsumexp(1) - math.log(n), variances


class Region(NamedTuple):
    """The states that each row stands for: points in it, and their log importance weights."""

    variants: Tensor  # [row, N_DRAWS, unit]
    log_scales: Tensor

    @classmethod
    def of_points(cls, rows: Tensor) -> "Region":
        """For rows that stand for themselves alone."""
        return cls(rows[:, None], rows.new_zeros(len(rows), 1))

    def of(self, rows: Tensor) -> "Region":
        return Region(self.variants[rows], self.log_scales[rows])


def _from_mean_field(
    machine: Machine, rows: Tensor, region: Region, start: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Values and variances for a deep machine, by importance sampling from mean field.

    The second layer is summed out, so even one draw beats the mean-field bound on average.
    """
    clamps = machine.with_latent(rows)
    part, (field, _), _ = mean_field.infer(machine, rows, start)
    counters, layer = random.streams_of_rows(seed, rows), part.layers[0]
    variants, log_weights = machine.with_latent(region.variants), []
    is_free = clamps.isnan()[:, -layer.size :]
    for draw in range(N_DRAWS):
        drawn = part.draw(0, field, random.uniform(counters, layer.size))
        drawn = drawn.masked_fill_(~is_free, torch.nan)
        states = variants[:, draw % variants.shape[1]].clone()
        states[:, -layer.size :] = torch.where(is_free, drawn, states[:, -layer.size :])
        log_weights.append(machine.log_marginal(states) - part.log_probability(0, drawn, field))
    return log_mean_exp(torch.stack(log_weights, 1) + region.log_scales)


def _over_second_layer(machine: Machine, rows: Tensor) -> Tensor:
    """Exact for any gaps: given the second layer, the units of the first are independent."""
    first, second = machine.layers
    states, _ = completions(second, rows.new_full((1, second.size), torch.nan))
    fields = machine.field(1, states)
    own = second.log_weight(states, machine.biases[1])
    summed = first.log_normaliser(fields)
    results = []
    for part in rows.split(max(1, 2**22 // len(states))):
        known = first.known_features(part)
        log_joint = own + known @ fields.T + part.isnan().double() @ summed.T
        results.append(log_joint.logsumexp(1) + first.log_base(part))
    return torch.cat(results)


def _importance_sampled(
    conditional: Conditional, rows: Tensor, region: Region
) -> tuple[Tensor, Tensor]:
    """Values and variances, from a proposal that mixes the laws of sampled fields.

    Where the fields cover only a part of the gaps' law, the estimate falls short although its
    weights are even. Reciprocal importance sampling, from the other chains' fields, then
    overshoots (Gelfand and Dey 1994), so the distance between the two counts as variance.
    """
    machine = conditional.machine.double
    first = machine.layers[0]
    rows, variants = machine.with_latent(rows), machine.with_latent(region.variants)
    fields, drawn = conditional.looks(rows, N_DRAWS)
    fields, missing = fields.double(), rows.isnan()[:, None]
    filled = torch.where(missing, drawn.double(), torch.nan)
    features = first.known_features(filled)
    log_q = features @ fields.mT - (first.log_normaliser(fields) * missing).sum(2)[:, None]
    log_q += first.log_base(filled)[..., None]
    chain = torch.arange(N_DRAWS, device=rows.device) % N_CHAINS
    from_others = log_q.masked_fill(chain[:, None] == chain, -math.inf).logsumexp(2)
    from_others -= math.log(N_DRAWS - N_DRAWS // N_CHAINS)
    from_all = log_q.logsumexp(2) - math.log(N_DRAWS)

    def log_p(known: Tensor) -> Tensor:
        states = torch.where(missing, drawn, known).flatten(0, 1)
        return conditional.machine.log_marginal(states).view_as(from_all)

    at_centres = log_p(rows[:, None])
    low, high = log_mean_exp(at_centres - from_all)[0], -log_mean_exp(from_others - at_centres)[0]
    at_variants = at_centres if variants.shape[1] == 1 else log_p(variants)
    values, variances = log_mean_exp(at_variants - from_all + region.log_scales)
    return values, variances + (high - low).clamp_(min=0)


def _annealed(
    conditional: Conditional, rows: Tensor, region: Region, n_steps: int
) -> tuple[Tensor, Tensor]:
    """Values and variances, by annealing from the mixture with the known cells clamped."""
    machine, base = conditional.machine, conditional.find_base()
    streams = random.streams_of_rows(random.derive(conditional.seed, n_steps), rows)
    variants = region.variants.expand(-1, N_DRAWS, -1).flatten(0, 1)
    clamps = pad_missing(variants, machine.units.size)
    chains = start_in_mixture(base, clamps, random.split(streams, N_DRAWS))
    log_weights = base.log_joint_of_known(clamps).logsumexp(1) + anneal(
        machine, base, chains, n_steps
    )
    log_weights = log_weights.view(len(rows), N_DRAWS) + region.log_scales
    values, variances = log_mean_exp(log_weights)
    # The delta method cannot see weights that are too rare to have been drawn. For log-normal
    # weights, their spread follows from the distance of the estimate to the mean log-weight.
    spread = 2 * (values - log_weights.mean(1))
    return values, torch.maximum(variances, torch.minimum(spread.expm1() / N_DRAWS, spread))


def _sampled(
    conditional: Conditional, rows: Tensor, region: Region, is_quick: bool
) -> tuple[Tensor, Tensor]:
    """Values and variances for rows whose gaps are too many to sum over."""
    machine = conditional.machine
    if machine.n_latent and not machine.is_lateral:
        start = conditional.find_base().mean
        values, variances = _from_mean_field(machine, rows, region, start, conditional.seed)
        is_rough = rows.isnan().sum(1) > _MOST_GAPS_FOR_MEAN_FIELD * rows.shape[1]
    else:
        values, variances = _importance_sampled(conditional, rows, region)
        is_rough = variances > _MOST_VARIANCE
    for n_steps in () if is_quick else _ANNEALING_STEPS:
        if not is_rough.any():
            break
        values[is_rough], variances[is_rough] = _annealed(
            conditional, rows[is_rough], region.of(is_rough), n_steps
        )
        is_rough &= variances > _MOST_VARIANCE / 4
    return values, variances


def log_marginals(
    conditional: Conditional, rows: States, region: Region | None = None, is_quick: bool = False
) -> Marginals:
    """For visible rows. A quick result, which is for comparing models, anneals no row."""
    machine = conditional.machine
    is_complete = not machine.n_latent and not has_gaps(rows)
    if is_complete and region is None:
        return Marginals(machine.log_marginal(rows))
    region = region or Region.of_points(rows)
    n_variants = region.variants.shape[1]
    if is_complete:
        log_p = machine.log_marginal(region.variants.flatten(0, 1)).view(len(rows), -1)
        return Marginals(*log_mean_exp(log_p + region.log_scales), n_variants > 1)
    small_second = (
        not machine.is_lateral
        and machine.layers[1].log_count() <= math.log(_MOST_HIDDEN_STATES) + 1e-9
    )
    values, variances = rows.new_empty(2, len(rows), dtype=torch.float64)
    is_bound = n_variants > 1
    for part, small in conditional.parts(rows, n_variants):
        if not (small or small_second):
            is_bound = True
            for some in part.split(max(len(part) * N_CHAINS // N_DRAWS, _ROWS_AT_ONCE)):
                values[some], variances[some] = _sampled(
                    conditional, rows[some], region.of(some), is_quick
                )
            continue
        flat = machine.with_latent(region.variants[part].flatten(0, 1))
        if small:
            _, owner, log_p = conditional.enumerated(flat)
            log_p = group_logsumexp(log_p, owner, len(flat))
        else:
            log_p = _over_second_layer(machine.double, flat.double())
        log_weights = log_p.view(len(part), -1) + region.log_scales[part]
        values[part], variances[part] = log_mean_exp(log_weights)
    return Marginals(values, variances, is_bound)
