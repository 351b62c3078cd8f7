"""What a sweep adds on the annealing path: the importance weight and the mixture component."""

import numpy as np

from ..layout import CATEGORICAL, GAUSSIAN, Array, Layout
from .draws import cumulate, peak, pick
from .job import Annealing, Job
from .launch import inline, routine
from .random import key_at, uniforms
from .simd import LANES, first, load, splat, store, wide_total


@routine
def _dot(layout: Layout, edges: Array, side: int, state: Array, field: Array) -> float:
    """Return features(state) . field, over the units of one layer."""
    sums, picked = splat(0), 0.0
    for kind, first_unit, end_unit in layout.blocks:
        low, high = max(edges[side], first_unit), min(edges[side + 1], end_unit)
        if kind == CATEGORICAL:
            for unit in range(low, high):
                picked += field[layout.starts[unit] + int(state[unit])]
        elif low < high:
            shift = layout.starts[low] - low
            for unit in range(low, high, LANES):
                left = high - unit
                sums = sums + load(state, unit, left) * load(field, shift + unit, left)
    return picked + wide_total(sums)


@inline
def log_density(job: Job, chain: int, side: int) -> float:
    """Return the machine's -E(x), less the quadratic term that all the components share.

    The fields of layer `side` must be current.
    """
    layout, state, is_lateral = job.layout, job.states[chain], len(job.edges) == 2
    linear = _dot(layout, job.edges, side, state, job.fields[chain])
    linear += _dot(layout, job.edges, side if is_lateral else 1 - side, state, job.bias)
    quadratic = 0.0
    for kind, low, high in layout.blocks:
        if kind >= GAUSSIAN:
            for unit in range(low, high):
                at = layout.starts[unit]
                excess = job.precision[at] - job.path.precision[at]
                quadratic += excess * state[unit] * state[unit]
    return (linear / 2 if is_lateral else linear) - quadratic / 2


@inline
def beta_of(path: Annealing, chain: int, sweep: int) -> np.float32:
    return np.float32(path.betas[sweep + 1, chain % path.betas.shape[1]])


@inline
def step(job: Job, chain: int, sweep: int, log_density: float, work: Array) -> int:
    """Weigh a chain's move to the next temperature, and return the component drawn there.

    The log-weight gains log f_beta(x) - log f_before(x), where the law on the path is
    f_beta(x) = p(x)^beta sum_c q(x, c)^(1 - beta).
    """
    path, size = job.path, len(job.path.fields)
    logits = work[size + LANES :]  # The running sums lie before them, in whole vectors.
    rung = chain % path.betas.shape[1]
    before, beta = path.betas[sweep, rung], path.betas[sweep + 1, rung]
    for j in range(0, size, LANES):
        both = load(path.logits[0, chain], j, size - j) + load(path.logits[1, chain], j, size - j)
        store(logits, j, LANES, both)
    top = peak(logits, size)
    sum_before = cumulate(logits, size, top, 1 - before, work)
    sum_now = cumulate(logits, size, top, 1 - beta, work)
    gap = log_density - top
    job.log_weights[chain] += (beta - before) * gap + np.log(np.float64(sum_now) / sum_before)
    u = first(uniforms(key_at(job.counters[chain], sweep), job.states.shape[1]))
    return pick(work, size, u * sum_now)
