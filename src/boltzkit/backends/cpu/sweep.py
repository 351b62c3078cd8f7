"""Event-driven block Gibbs sweeps of two layers.

Between two sweeps of a trained model few units flip. Each chain keeps its fields, and adds
the weight rows of the units that changed instead of multiplying by the whole matrix.
"""

import numpy as np

from ..layout import CATEGORICAL, GAUSSIAN, RELU, SPIN, Array, Layout
from . import annealing, draws
from .events import Events, list_nonzero, of_task
from .job import REFRESH, Job, update_fields
from .launch import TRUE, Kernel, inline, share
from .random import key_at, uniforms
from .simd import LANES, first, load, store, where

FEW_WEIGHTS = 2**13


@inline
def _follows_changes(layout: Layout, edges: Array, side: int) -> bool:
    """Tell whether adding a layer's changes to the fields is faster than summing them afresh.

    It is not for real units, which change in every sweep, nor in a small machine.
    """
    first_width, n_real, has_categories = layout.starts[edges[1]], 0, False
    for kind, low, high in layout.blocks:
        if edges[side] <= low < edges[side + 1]:
            n_real += (high - low) * (kind >= GAUSSIAN)
            has_categories |= kind == CATEGORICAL
    is_large = first_width * (layout.starts[-1] - first_width) >= FEW_WEIGHTS
    return 2 * n_real < edges[side + 1] - edges[side] and (is_large or has_categories)


@inline
def _redraw(
    job: Job, chain: int, side: int, key: np.uint64, beta: float, hot_field: Array,
    overshoot: float, work: Array, lists_changes: bool, events: Events, count: int,
) -> int:  # fmt: skip
    """Redraw one layer of a chain, append the changes as events, and return their new count."""
    begin, end, starts = job.edges[side], job.edges[side + 1], job.layout.starts
    state, field = job.states[chain], job.fields[chain]
    has_clamps = len(job.free) > 0
    free = job.free[chain] if has_clamps else state
    for kind, low, high in job.layout.blocks:
        if low < begin or low >= end:
            continue
        if kind == CATEGORICAL:
            for unit in range(low, high):
                if has_clamps and free[unit] == 0:
                    continue
                at, size, old = starts[unit], starts[unit + 1] - starts[unit], int(state[unit])
                u = first(uniforms(key, unit))
                state[unit] = new = draws.category(field, hot_field, at, size, beta, u, work)
                events.columns[count], events.amounts[count] = at - starts[begin] + old, -1
                events.columns[count + 1], events.amounts[count + 1] = at - starts[begin] + new, 1
                count += 2 * (new != old)
            continue
        off = np.float32(-1 if kind == SPIN else 0)
        shift = starts[low] - low
        for unit in range(low, high, LANES):
            at, left = shift + unit, high - unit
            x = draws.temper(hot_field, at, left, beta, load(field, at, left))
            before, numbers = load(state, unit, left), uniforms(key, unit)
            if kind >= GAUSSIAN:
                precision = load(job.precision, at, left)
                precision = draws.temper(job.path.precision, at, left, beta, precision)
                if kind == RELU:
                    after = draws.rectified(x, precision, numbers)
                else:
                    after = draws.gaussian(x, precision, numbers, before, overshoot)
            else:
                after = draws.two_valued(x, numbers, off)
            if has_clamps:
                after = where(load(free, unit, left) != 0, after, before)
            store(state, unit, left, after)
            store(work, unit - low, LANES, after - before)
        if lists_changes:
            count = list_nonzero(work, 0, high - low, starts[low] - starts[begin], events, count)
    return count


@Kernel
def sweep_layers(
    task: int, n_tasks: int, job: Job, n_sweeps: int, first_side: int, overshoot: np.float32
) -> None:
    events, work, components = of_task(job.events, task), job.work[task], job.components[task]
    is_annealed = len(job.path.betas) > 0
    begin, end = share(task, n_tasks, len(job.states))
    for top in range(begin, end, len(components)):
        n_chains = min(len(components), end - top)
        if is_annealed:
            update_fields(job, task, top, n_chains, first_side, 1 - first_side, TRUE)
        update_fields(job, task, top, n_chains, 1 - first_side, first_side, TRUE)
        for half in range(2 * n_sweeps):
            sweep, side = half // 2, (first_side + half) % 2
            follows_changes = _follows_changes(job.layout, job.edges, side)
            for i in range(n_chains):
                chain, beta = top + i, np.float32(1)
                if is_annealed:
                    if side == first_side:
                        log_density = annealing.log_density(job, chain, side)
                        components[i] = annealing.step(job, chain, sweep, log_density, work)
                    beta = annealing.beta_of(job.path, chain, sweep)
                events.ends[i + 1] = _redraw(
                    job, chain, side, key_at(job.counters[chain], sweep), beta,
                    job.path.fields[components[i]], overshoot, work,
                    follows_changes, events, events.ends[i],
                )  # fmt: skip
            if half + 1 < 2 * n_sweeps:
                afresh = not follows_changes or (half + 1) % (2 * REFRESH) < 2
                update_fields(job, task, top, n_chains, side, 1 - side, afresh)
