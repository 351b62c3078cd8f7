"""What a sweep adds on the annealing path: the importance weight and the mixture component."""

from typing import Any

import numpy as np

from ..layout import CATEGORICAL, GAUSSIAN
from .draws import cumulate, peak, pick
from .events import Array
from .job import Job
from .launch import inline, routine
from .random import key_at, uniforms
from .simd import LANES, first, load, splat, store, wide_total


@routine
def dot(blocks: Array, starts: Array, state: Array, edges: Array, field: Array) -> float:
    """features(state) . field, over the units from `edges[0]` to `edges[1]`."""
    sums, picked = splat(0), 0.0
    for block in range(len(blocks)):
        low, high = max(edges[0], blocks[block, 1]), min(edges[1], blocks[block, 2])
        if blocks[block, 0] == CATEGORICAL:
            for unit in range(low, high):
                picked += field[starts[unit] + int(state[unit])]
        elif low < high:
            shift = starts[low] - low
            for unit in range(low, high, LANES):
                left = high - unit
                sums = sums + load(state, unit, left) * load(field, shift + unit, left)
    return picked + wide_total(sums)


@inline
def _confinement(job: Job, state: Array) -> float:
    """The model's quadratic energy less the base's."""
    energy = 0.0
    for block in range(len(job.blocks)):
        if job.blocks[block, 0] >= GAUSSIAN:
            for unit in range(job.blocks[block, 1], job.blocks[block, 2]):
                at = job.starts[unit]
                energy += (job.precision[at] - job.base_precision[at]) * state[unit] * state[unit]
    return energy / 2


@inline
def beta_of(job: Job, chain: int, sweep: int) -> Any:
    return np.float32(job.betas[sweep + 1, chain % job.betas.shape[1]])


@inline
def step(job: Job, chain: int, sweep: int, log_density: float, work: Array) -> int:
    """Weigh a chain's move to the next temperature, and draw its component there.

    `log_density` is the model's, without its quadratic part.
    """
    state, size = job.states[chain], len(job.base)
    logits = work[size + LANES :]  # The running sums lie before them, in whole vectors.
    rung = chain % job.betas.shape[1]
    before, beta = job.betas[sweep, rung], job.betas[sweep + 1, rung]
    for j in range(0, size, LANES):
        both = load(job.logits[0, chain], j, size - j) + load(job.logits[1, chain], j, size - j)
        store(logits, j, LANES, both)
    top = peak(logits, size)
    sum_before = cumulate(logits, size, top, 1 - before, work)
    sum_now = cumulate(logits, size, top, 1 - beta, work)
    gap = log_density - _confinement(job, state) - top
    job.log_weights[chain] += (beta - before) * gap + np.log(np.float64(sum_now) / sum_before)
    u = first(uniforms(key_at(job.counters[chain], sweep), len(state)))
    return pick(work, size, u * sum_now)
