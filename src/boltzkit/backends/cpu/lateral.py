"""Event-driven sweeps of one layer whose units are coupled to each other.

Units are redrawn in turn, and one that changes adds its row of couplings to the chain's
fields. A group of chains visits each unit together, so that its rows are fetched once.
"""

from typing import Any

import numpy as np
from torch import Tensor

from ..layout import CATEGORICAL, SPIN
from . import annealing, draws
from .events import Array
from .functions import log
from .job import REFRESH, Job, project_logits, publish
from .launch import Kernel, count_tasks, inline, share
from .random import key_at, uniforms
from .simd import LANES, bits, first, load, splat, store

_CHAINS_AT_ONCE, _FIELDS_IN_L1 = 64, 4096


@Kernel
def _pad(task: int, n_tasks: int, arguments: Any) -> None:
    couplings, starts, padded, n_runs, runs = arguments
    begin, end = share(task, n_tasks, len(runs))
    for unit in range(begin, end):
        count = 0
        for j in range(0, len(couplings), LANES):
            nonzero = 0
            for row in range(starts[unit], starts[unit + 1]):
                values = load(couplings[row], j, len(couplings) - j)
                store(padded[row], j, LANES, values)
                nonzero |= bits(values != 0)
            if nonzero:
                if count == 0 or runs[unit, count - 1, 1] != j:
                    runs[unit, count, 0], count = j, count + 1
                runs[unit, count - 1, 1] = j + LANES
        n_runs[unit] = count


def prepare(couplings: Tensor, starts: Array) -> tuple[Array, Array, Array]:
    """The couplings in whole, aligned vectors, and the runs of those that each unit reaches.

    The runs are a count for each unit, and its list of (first, end) columns.
    """
    n_units, n_vectors = len(starts) - 1, -(-couplings.shape[0] // LANES)
    padded = couplings.new_empty(couplings.shape[0], n_vectors * LANES).numpy()
    runs = np.empty(n_units, np.int64), np.empty((n_units, -(-n_vectors // 2), 2), np.int32)
    arguments = couplings.contiguous().numpy(), starts, padded, *runs
    _pad(count_tasks(4 * padded.size, n_units), arguments)
    return padded, *runs


@inline
def _redraw_category(
    job: Job, chain: int, unit: int, key: Any, beta: Any, base: Array, work: Array,
    couplings: Array, runs: Array,
) -> None:  # fmt: skip
    state, field = job.states[chain], job.fields[chain]
    at, size, old = job.starts[unit], job.starts[unit + 1] - job.starts[unit], int(state[unit])
    new = draws.category(field, base, at, size, beta, first(uniforms(key, unit)), work)
    if new != old:
        state[unit] = new
        gained, lost = couplings[at + new], couplings[at + old]
        for run in range(len(runs)):
            for j in range(runs[run, 0], runs[run, 1], LANES):
                change = load(gained, j, LANES) - load(lost, j, LANES)
                store(field, j, LANES, load(field, j, LANES) + change)


@inline
def _list_options(
    job: Job, chain: int, unit: int, left: int, off: Any, sweep: int, base: Array, options: Array
) -> None:
    """For sixteen units: the field above which each is on, and its change if it is and if not."""
    u = uniforms(key_at(job.counters[chain], sweep), unit)
    threshold, state = log(u / (1 - u)) / (1 - off), load(job.states[chain], unit, left)
    free = splat(1)
    if len(job.betas):
        hot = load(base, job.starts[unit], left)
        threshold = hot + (threshold - hot) / annealing.beta_of(job, chain, sweep)
    if len(job.free):
        free = load(job.free[chain], unit, left)
    store(options, 0, LANES, threshold)
    store(options, LANES, LANES, (1 - state) * free)
    store(options, 2 * LANES, LANES, (off - state) * free)


@inline
def _redraw_two_valued(
    job: Job, task: int, top: int, begin: int, end: int, block: int, sweep: int,
    couplings: Array, n_runs: Array, runs: Array, options: Array,
) -> None:  # fmt: skip
    """The chains that change a unit are listed first: a branch for each would stall the core."""
    low, high = job.blocks[block, 1], job.blocks[block, 2]
    off = np.float32(-1 if job.blocks[block, 0] == SPIN else 0)
    movers, changes, stride = job.columns[task], job.amounts[task], job.fields.shape[1]
    for lead in range(low, high, LANES):
        for chain in range(begin, end):
            base = job.base[job.components[task, chain - top]]
            _list_options(job, chain, lead, high - lead, off, sweep, base, options[chain - begin])
        for lane in range(np.uint64(min(LANES, high - lead))):
            unit, count = np.uint64(lead) + lane, np.uint64(0)
            at = np.uint64(job.starts[unit])
            for chain in range(np.uint64(begin), np.uint64(end)):
                own = options[chain - np.uint64(begin)]
                is_on = job.fields[chain, at] > own[lane]
                change = own[lane + np.uint64(LANES) * (np.uint64(2) - np.uint64(is_on))]
                job.states[chain, unit] += change
                movers[count], changes[count] = chain, change
                count += np.uint64(change != 0)
            for run in range(n_runs[unit]):
                first_column, end_column = runs[unit, run, 0], runs[unit, run, 1]
                for k in range(count):
                    row, amount = movers[k] * stride, splat(changes[k])
                    for j in range(first_column, end_column, LANES):
                        moved = load(job.fields, row + j, LANES)
                        store(
                            job.fields,
                            row + j,
                            LANES,
                            moved + amount * load(couplings[at], j, LANES),
                        )


@Kernel
def _sweep_lateral(task: int, n_tasks: int, arguments: Any) -> None:
    couplings, n_runs, runs, options = arguments[:4]
    job = Job(*arguments[4:])
    together = max(1, min(_CHAINS_AT_ONCE, _FIELDS_IN_L1 // job.fields.shape[1]))
    blocks, starts, work, components = job.blocks, job.starts, job.work[task], job.components[task]
    annealed, side = len(job.betas) > 0, np.int64(0)
    begin, end = share(task, n_tasks, len(job.states))
    group = min(len(components), _CHAINS_AT_ONCE)
    for top in range(begin, end, group):
        n_chains = min(group, end - top)
        for sweep in range(job.n_sweeps):
            if sweep % REFRESH == 0:
                publish(job, task, top, n_chains, side, side, np.bool_(True))
            if annealed:
                project_logits(job, task, top, n_chains, side)
                for chain in range(top, top + n_chains):
                    state = job.states[chain]
                    twice = annealing.dot(blocks, starts, state, job.edges, job.fields[chain])
                    twice += annealing.dot(blocks, starts, state, job.edges, job.bias)
                    components[chain - top] = annealing.step(job, chain, sweep, twice / 2, work)
            for block in range(len(blocks)):
                if blocks[block, 0] != CATEGORICAL:
                    for lead in range(top, top + n_chains, together):
                        stop = min(lead + together, top + n_chains)
                        _redraw_two_valued(
                            job, task, top, lead, stop, block, sweep,
                            couplings, n_runs, runs, options[task],
                        )  # fmt: skip
                    continue
                for unit in range(blocks[block, 1], blocks[block, 2]):
                    mine = runs[unit][: n_runs[unit]]
                    for chain in range(top, top + n_chains):
                        key = key_at(job.counters[chain], sweep)
                        beta = annealing.beta_of(job, chain, sweep) if annealed else np.float32(1)
                        base = job.base[components[chain - top]]
                        if len(job.free) == 0 or job.free[chain, unit] != 0:
                            _redraw_category(
                                job, chain, unit, key, beta, base, work, couplings, mine
                            )


def sweep(n_tasks: int, prepared: tuple[Array, ...], job: Job) -> None:
    options = np.empty((n_tasks, _CHAINS_AT_ONCE + 1, 3 * LANES), np.float32)
    _sweep_lateral(n_tasks, (*prepared, options, *job))
