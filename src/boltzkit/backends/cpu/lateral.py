"""Event-driven sweeps of one layer whose units are coupled to each other.

Units are redrawn in turn, and one that changes adds its row of couplings to the chain's
fields. A group of chains visits each unit together, so that its rows are fetched once.
"""

from typing import NamedTuple

import numpy as np

from ..layout import CATEGORICAL, SPIN, Array
from . import annealing, draws
from .functions import log
from .job import REFRESH, Job, sum_logits, update_fields
from .launch import TRUE, ZERO, Kernel, count_tasks, inline, share
from .packing import empty_aligned
from .random import key_at, uniforms
from .simd import LANES, bits, first, load, splat, store

_CHAINS_AT_ONCE, _FIELDS_IN_L1 = 64, 4096
_THRESHOLD, _CHANGE_IF_ON, _CHANGE_IF_OFF = range(0, 3 * LANES, LANES)  # in a row of options


class Couplings(NamedTuple):
    padded: Array  # in whole, aligned vectors
    n_runs: Array  # how many runs of vectors with a nonzero coupling each unit has
    run_starts: Array  # [unit, run]: its first column
    run_ends: Array


@Kernel
def _pad(task: int, n_tasks: int, weights: Array, starts: Array, out: Couplings) -> None:
    begin, end = share(task, n_tasks, len(out.n_runs))
    for unit in range(begin, end):
        count = 0
        for j in range(0, len(weights), LANES):
            nonzero = 0
            for row in range(starts[unit], starts[unit + 1]):
                values = load(weights[row], j, len(weights) - j)
                store(out.padded[row], j, LANES, values)
                nonzero |= bits(values != 0)
            if nonzero:
                if count == 0 or out.run_ends[unit, count - 1] != j:
                    out.run_starts[unit, count], count = j, count + 1
                out.run_ends[unit, count - 1] = j + LANES
        out.n_runs[unit] = count


def prepare(weights: Array, starts: Array) -> Couplings:
    n_units, n_vectors = len(starts) - 1, -(-len(weights) // LANES)
    padded = empty_aligned(len(weights), n_vectors * LANES)
    run_starts, run_ends = np.empty((2, n_units, -(-n_vectors // 2)), np.int32)
    couplings = Couplings(padded, np.empty(n_units, np.int64), run_starts, run_ends)
    _pad(count_tasks(4 * padded.size, n_units), np.ascontiguousarray(weights), starts, couplings)
    return couplings


@inline
def _redraw_category(
    job: Job, couplings: Couplings, chain: int, unit: int, sweep: int, hot_field: Array, work: Array
) -> None:
    state, field, starts = job.states[chain], job.fields[chain], job.layout.starts
    at, size, old = starts[unit], starts[unit + 1] - starts[unit], int(state[unit])
    beta = annealing.beta_of(job.path, chain, sweep) if len(job.path.betas) else np.float32(1)
    u = first(uniforms(key_at(job.counters[chain], sweep), unit))
    new = draws.category(field, hot_field, at, size, beta, u, work)
    if new != old:
        state[unit] = new
        gained, lost = couplings.padded[at + new], couplings.padded[at + old]
        for run in range(couplings.n_runs[unit]):
            for j in range(couplings.run_starts[unit, run], couplings.run_ends[unit, run], LANES):
                change = load(gained, j, LANES) - load(lost, j, LANES)
                store(field, j, LANES, load(field, j, LANES) + change)


@inline
def _redraw_two_valued(
    job: Job, couplings: Couplings, task: int, top: int, begin: int, end: int,
    kind: int, low: int, high: int, sweep: int, options: Array,
) -> None:  # fmt: skip
    """Redraw the bits or spins from `low` to `high`, in the chains from `begin` to `end`.

    A unit is on if its field exceeds logit(u) / (1 - off), which is found for sixteen at once.
    The chains that change a unit are listed first: a branch for each would stall the core.
    """
    off, fields, starts = np.float32(-1 if kind == SPIN else 0), job.fields, job.layout.starts
    movers, changes = job.events.columns[task], job.events.amounts[task]
    for lead in range(low, high, LANES):
        left = high - lead
        for chain in range(begin, end):
            u = uniforms(key_at(job.counters[chain], sweep), lead)
            threshold, state = log(u / (1 - u)) / (1 - off), load(job.states[chain], lead, left)
            if len(job.path.betas):
                hot = load(job.path.fields[job.components[task, chain - top]], starts[lead], left)
                threshold = hot + (threshold - hot) / annealing.beta_of(job.path, chain, sweep)
            free = load(job.free[chain], lead, left) if len(job.free) else splat(1)
            store(options[chain - begin], _THRESHOLD, LANES, threshold)
            store(options[chain - begin], _CHANGE_IF_ON, LANES, (1 - state) * free)
            store(options[chain - begin], _CHANGE_IF_OFF, LANES, (off - state) * free)
        # Unsigned indices spare Numba's check for negative ones.
        for lane in range(np.uint64(min(LANES, left))):
            unit, count = np.uint64(lead) + lane, np.uint64(0)
            at = np.uint64(starts[unit])
            for chain in range(np.uint64(begin), np.uint64(end)):
                own = options[chain - np.uint64(begin)]
                is_on = fields[chain, at] > own[np.uint64(_THRESHOLD) + lane]
                change = own[np.uint64(_CHANGE_IF_OFF - LANES * is_on) + lane]
                job.states[chain, unit] += change
                movers[count], changes[count] = chain, change
                count += np.uint64(change != 0)
            for run in range(couplings.n_runs[unit]):
                run_start, run_end = couplings.run_starts[unit, run], couplings.run_ends[unit, run]
                for k in range(count):
                    row, amount = movers[k] * fields.shape[1], splat(changes[k])
                    for j in range(run_start, run_end, LANES):
                        field = load(fields, row + j, LANES)
                        field = field + amount * load(couplings.padded[at], j, LANES)
                        store(fields, row + j, LANES, field)


@Kernel
def _sweep_lateral(
    task: int, n_tasks: int, job: Job, couplings: Couplings, n_sweeps: int, options: Array
) -> None:
    together = max(1, min(_CHAINS_AT_ONCE, _FIELDS_IN_L1 // job.fields.shape[1]))
    work, components = job.work[task], job.components[task]
    begin, end = share(task, n_tasks, len(job.states))
    group = min(len(components), _CHAINS_AT_ONCE)
    for top in range(begin, end, group):
        bottom = min(top + group, end)
        for sweep in range(n_sweeps):
            if sweep % REFRESH == 0:
                update_fields(job, task, top, bottom - top, ZERO, ZERO, TRUE)
            if len(job.path.betas):
                sum_logits(job, task, top, bottom - top, ZERO)
                for chain in range(top, bottom):
                    log_density = annealing.log_density(job, chain, ZERO)
                    components[chain - top] = annealing.step(job, chain, sweep, log_density, work)
            for kind, low, high in job.layout.blocks:
                if kind != CATEGORICAL:
                    for lead in range(top, bottom, together):
                        _redraw_two_valued(
                            job, couplings, task, top, lead, min(lead + together, bottom),
                            kind, low, high, sweep, options[task],
                        )  # fmt: skip
                    continue
                for unit in range(low, high):
                    for chain in range(top, bottom):
                        if len(job.free) == 0 or job.free[chain, unit] != 0:
                            hot_field = job.path.fields[components[chain - top]]
                            _redraw_category(job, couplings, chain, unit, sweep, hot_field, work)


def sweep(n_tasks: int, job: Job, couplings: Couplings, n_sweeps: int) -> None:
    options = np.empty((n_tasks, _CHAINS_AT_ONCE + 1, 3 * LANES), np.float32)
    _sweep_lateral(n_tasks, job, couplings, n_sweeps, options)
