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
from .simd import LANES, bits, first, load, store

_CHAINS_AT_ONCE = 64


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
def _redraw_two_valued(
    job: Job, chain: int, block: int, key: Any, beta: Any, base: Array, work: Array,
    couplings: Array, n_runs: Array, runs: Array,
) -> None:  # fmt: skip
    state, field = job.states[chain], job.fields[chain]
    low, high = job.blocks[block, 1], job.blocks[block, 2]
    off = np.float32(-1 if job.blocks[block, 0] == SPIN else 0)
    # The fields that would turn each unit on do not depend on the state: vectorise them.
    for unit in range(low, high, LANES):
        u = uniforms(key, unit)
        store(work, unit - low, LANES, log(u / (1 - u)) / (1 - off))
    for unit in range(low, high):
        at = job.starts[unit]
        x = field[at] if beta == 1 else base[at] + beta * (field[at] - base[at])
        change = (np.float32(1) if x > work[unit - low] else off) - state[unit]
        if change != 0 and (len(job.free) == 0 or job.free[chain, unit] != 0):
            state[unit] += change
            row = couplings[at]
            for run in range(n_runs[unit]):
                for j in range(runs[unit, run, 0], runs[unit, run, 1], LANES):
                    moved = load(field, j, LANES) + change * load(row, j, LANES)
                    store(field, j, LANES, moved)


@Kernel
def sweep_lateral(task: int, n_tasks: int, arguments: Any) -> None:
    couplings, n_runs, runs = arguments[:3]
    job = Job(*arguments[3:])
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
                categorical = blocks[block, 0] == CATEGORICAL
                low = blocks[block, 1]
                for unit in range(low, blocks[block, 2] if categorical else low + 1):
                    for chain in range(top, top + n_chains):
                        key = key_at(job.counters[chain], sweep)
                        beta = annealing.beta_of(job, chain, sweep) if annealed else np.float32(1)
                        base = job.base[components[chain - top]]
                        if not categorical:
                            _redraw_two_valued(
                                job,
                                chain,
                                block,
                                key,
                                beta,
                                base,
                                work,
                                couplings,
                                n_runs,
                                runs,
                            )
                        elif len(job.free) == 0 or job.free[chain, unit] != 0:
                            mine = runs[unit][: n_runs[unit]]
                            _redraw_category(
                                job, chain, unit, key, beta, base, work, couplings, mine
                            )
