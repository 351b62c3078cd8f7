"""Event-driven block Gibbs sweeps of two layers.

Between two sweeps of a trained model few units flip. Each chain keeps its fields, and adds
the weight rows of the units that changed instead of multiplying by the whole matrix.
"""

from typing import Any

import numpy as np

from ..layout import CATEGORICAL, GAUSSIAN, RELU, SPIN
from . import annealing, draws
from .events import Array, list_nonzero
from .job import REFRESH, Job, publish
from .launch import Kernel, inline, share
from .random import key_at, uniforms
from .simd import LANES, first, load, store, where


@inline
def _redraw(
    job: Job, chain: int, begin: int, end: int, key: Any, beta: Any, base: Array,
    work: Array, columns: Array, amounts: Array, count: int,
) -> int:  # fmt: skip
    """Redraw one layer of a chain, and append the changes as events."""
    blocks, starts = job.blocks, job.starts
    state, field = job.states[chain], job.fields[chain]
    has_clamps = len(job.free) > 0
    free = job.free[chain] if has_clamps else state
    for block in range(len(blocks)):
        kind, low, high = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        if low < begin or low >= end:
            continue
        if kind == CATEGORICAL:
            for unit in range(low, high):
                if has_clamps and free[unit] == 0:
                    continue
                at, size, old = starts[unit], starts[unit + 1] - starts[unit], int(state[unit])
                new = draws.category(field, base, at, size, beta, first(uniforms(key, unit)), work)
                state[unit] = new
                columns[count], amounts[count] = at - starts[begin] + old, -1
                columns[count + 1], amounts[count + 1] = at - starts[begin] + new, 1
                count += 2 * (new != old)
            continue
        off = np.float32(-1 if kind == SPIN else 0)
        shift = starts[low] - low
        for unit in range(low, high, LANES):
            at, left = shift + unit, high - unit
            x = draws.mix(base, at, left, beta, load(field, at, left))
            before, u = load(state, unit, left), uniforms(key, unit)
            if kind >= GAUSSIAN:
                own = load(job.precision, at, left)
                precision = draws.mix(job.base_precision, at, left, beta, own)
                if kind == RELU:
                    after = draws.rectified(x, precision, u)
                else:
                    after = draws.gaussian(x, precision, u, before, job.overshoot)
            else:
                after = draws.two_valued(x, u, off)
            if has_clamps:
                after = where(load(free, unit, left) != 0, after, before)
            store(state, unit, left, after)
            store(work, unit - low, LANES, after - before)
        if not job.restless[int(begin > 0)]:
            shift = starts[low] - starts[begin]
            count = list_nonzero(work, 0, high - low, shift, columns, amounts, count)
    return count


@inline
def _log_density(job: Job, chain: int, side: int) -> float:
    """The log density less its quadratic part, while the field of layer `side` is current."""
    own = annealing.dot(
        job.blocks, job.starts, job.states[chain], job.edges[side:], job.fields[chain]
    )
    return own + annealing.dot(
        job.blocks, job.starts, job.states[chain], job.edges[1 - side :], job.bias
    )


@Kernel
def sweep_layers(task: int, n_tasks: int, arguments: Any) -> None:
    job = Job(*arguments)
    columns, amounts, ends = job.columns[task], job.amounts[task], job.ends[task]
    work, components = job.work[task], job.components[task]
    annealed = len(job.betas) > 0
    begin, end = share(task, n_tasks, len(job.states))
    for top in range(begin, end, len(components)):
        n_chains = min(len(components), end - top)
        if annealed:
            publish(job, task, top, n_chains, job.first_side, 1 - job.first_side, np.bool_(True))
        publish(job, task, top, n_chains, 1 - job.first_side, job.first_side, np.bool_(True))
        for half in range(2 * job.n_sweeps):
            sweep, side = half // 2, (job.first_side + half) % 2
            low, high = job.edges[side], job.edges[side + 1]
            for i in range(n_chains):
                chain, beta = top + i, np.float32(1)
                if annealed:
                    if side == job.first_side:
                        log_density = _log_density(job, chain, side)
                        components[i] = annealing.step(job, chain, sweep, log_density, work)
                    beta = annealing.beta_of(job, chain, sweep)
                key, base = key_at(job.counters[chain], sweep), job.base[components[i]]
                ends[i + 1] = _redraw(
                    job, chain, low, high, key, beta, base, work, columns, amounts, ends[i]
                )
            if half + 1 < 2 * job.n_sweeps:
                afresh = job.restless[side] or (half + 1) % (2 * REFRESH) < 2
                publish(job, task, top, n_chains, side, 1 - side, afresh)
