"""Gibbs sweeps of bits and spins on a sparse graph, with sixteen chains along the vector lanes.

A unit has few neighbours, so its field is summed afresh, and no branch depends on a draw.
"""

import math
from typing import NamedTuple

import numpy as np

from ..adjacency import Adjacency
from ..layout import SPIN, Array, Layout, Path
from . import draws
from .functions import Floats
from .launch import NO_MATRIX, Kernel, count_tasks, inline, routine, share
from .packing import empty_aligned
from .random import key_at, keyed_uniforms
from .simd import LANES, as_words, load, splat, store, where

_UNITS_AT_ONCE = 128  # They are transposed within the cache, and summed in float32.
_LOW_KEY, _HIGH_KEY, _BETA, _SPARE = range(0, 4 * LANES, LANES)  # in a task's `lanes`


class Job(NamedTuple):
    order: Array
    starts: Array
    others: Array
    weights: Array  # for each entry of `others`
    bias: Array
    lows: Array  # the lower state of each unit
    states: Array
    counters: Array
    free: Array  # 0 where a unit is clamped; empty if none is
    betas: Array  # [sweep, rung]; empty without annealing
    hot_fields: Array  # [component, unit]
    hot_offsets: Array
    fields: Array
    log_weights: Array


class Scratch(NamedTuple):
    """Each array has a row for each task. The first three hold a vector for each unit."""

    states: Array
    free: Array
    hot: Array
    lanes: Array
    words: Array  # `lanes`, as integers
    totals: Array  # float64 [lane, component]: the mixture's logits, and last the log joint
    components: Array


@routine
def _transpose(rows: Array, top: int, count: int, vectors: Array, back: bool) -> None:
    for lead in range(0, rows.shape[1], _UNITS_AT_ONCE):
        units = range(np.uint64(lead), np.uint64(min(lead + _UNITS_AT_ONCE, rows.shape[1])))
        for lane in range(np.uint64(count)):
            row = rows[np.uint64(top) + lane]
            for unit in units:
                if back:
                    row[unit] = vectors[unit * np.uint64(LANES) + lane]
                else:
                    vectors[unit * np.uint64(LANES) + lane] = row[unit]


@inline
def _field(job: Job, states: Array, unit: int) -> Floats:
    field = splat(job.bias[unit])
    # Unsigned indices spare Numba's check for negative ones.
    for entry in range(np.uint64(job.starts[unit]), np.uint64(job.starts[unit + 1])):
        field = field + job.weights[entry] * load(states, job.others[entry] * LANES, LANES)
    return field


@inline
def _add_lanes(values: Floats, lanes: Array, totals: Array, column: int) -> None:
    store(lanes, _SPARE, LANES, values)
    for lane in range(LANES):
        totals[lane, column] += lanes[_SPARE + lane]


@routine
def _sum_log_densities(job: Job, states: Array, lanes: Array, totals: Array) -> None:
    n_units, n_components = len(job.bias), len(job.hot_offsets)
    for k in range(n_components + 1):
        for lane in range(LANES):
            totals[lane, k] = job.hot_offsets[k] if k < n_components else 0
    for lead in range(0, n_units, _UNITS_AT_ONCE):
        end, joint = min(lead + _UNITS_AT_ONCE, n_units), splat(0)
        for unit in range(lead, end):
            field = 0.5 * (_field(job, states, unit) + job.bias[unit])
            joint = joint + field * load(states, unit * LANES, LANES)
        _add_lanes(joint, lanes, totals, n_components)
        for k in range(0, n_components, 4):  # One sum alone would wait on each addition.
            last, hot = n_components - 1, job.hot_fields
            rows = hot[k], hot[min(k + 1, last)], hot[min(k + 2, last)], hot[min(k + 3, last)]
            a = b = c = d = splat(0)
            for at in range(np.uint64(lead), np.uint64(end)):
                x = load(states, at * np.uint64(LANES), LANES)
                a, b = a + rows[0][at] * x, b + rows[1][at] * x
                c, d = c + rows[2][at] * x, d + rows[3][at] * x
            sums = a, b, c, d
            for i in range(min(4, n_components - k)):
                _add_lanes(sums[i], lanes, totals, k + i)


@routine
def _log_sum(logits: Array, scale: float) -> float:
    top, total = -np.inf, 0.0
    for logit in logits:
        top = max(top, logit)
    for logit in logits:
        total += math.exp(scale * (logit - top))
    return scale * top + math.log(total)


@routine
def _anneal(job: Job, scratch: Scratch, task: int, top: int, count: int, sweep: int) -> None:
    """Weigh each chain's move to its next temperature, and draw its component there."""
    lanes, totals, n_units = scratch.lanes[task], scratch.totals[task], len(job.bias)
    _sum_log_densities(job, scratch.states[task], lanes, totals)
    keys = as_words(load(lanes, _LOW_KEY, LANES)), as_words(load(lanes, _HIGH_KEY, LANES))
    store(lanes, _SPARE, LANES, keyed_uniforms(keys[0], keys[1], n_units))
    for lane in range(count):
        rung, logits = (top + lane) % job.betas.shape[1], totals[lane, :-1]
        before, beta = job.betas[sweep, rung], job.betas[sweep + 1, rung]
        log_sum = _log_sum(logits, 1 - beta)
        gain = log_sum - _log_sum(logits, 1 - before) + (beta - before) * totals[lane, -1]
        job.log_weights[top + lane] += gain
        lanes[_BETA + lane] = beta
        k, left = 0, lanes[_SPARE + lane] - math.exp((1 - beta) * logits[0] - log_sum)
        while left > 0 and k + 1 < len(logits):
            k += 1
            left -= math.exp((1 - beta) * logits[k] - log_sum)
        if sweep == 0 or k != scratch.components[task, lane]:
            scratch.components[task, lane] = k
            for unit in range(n_units):
                scratch.hot[task, unit * LANES + lane] = job.hot_fields[k, unit]


@inline
def _redraw(job: Job, states: Array, free: Array, hot: Array, lanes: Array) -> None:
    low, high = as_words(load(lanes, _LOW_KEY, LANES)), as_words(load(lanes, _HIGH_KEY, LANES))
    betas = load(lanes, _BETA, LANES)
    for unit in job.order:
        at, field = unit * LANES, _field(job, states, unit)
        if len(job.betas):
            start = load(hot, at, LANES)
            field = start + betas * (field - start)
        new = draws.two_valued(field, keyed_uniforms(low, high, unit), job.lows[unit])
        if len(job.free):
            new = where(load(free, at, LANES) != 0, new, load(states, at, LANES))
        store(states, at, LANES, new)


@Kernel
def _sweep_graph(task: int, n_tasks: int, job: Job, scratch: Scratch, n_sweeps: int) -> None:
    states, free, hot = scratch.states[task], scratch.free[task], scratch.hot[task]
    begin, end = share(task, n_tasks, -(-len(job.states) // LANES))
    for top in range(begin * LANES, end * LANES, LANES):
        count = min(LANES, len(job.states) - top)
        _transpose(job.states, top, count, states, np.bool_(False))
        if len(job.free):
            _transpose(job.free, top, count, free, np.bool_(False))
        for sweep in range(n_sweeps):
            for lane in range(count):
                key = key_at(job.counters[top + lane], sweep)
                scratch.words[task, _LOW_KEY + lane] = key
                scratch.words[task, _HIGH_KEY + lane] = key >> np.uint64(32)
            if len(job.betas):
                _anneal(job, scratch, task, top, count, sweep)
            _redraw(job, states, free, hot, scratch.lanes[task])
        _transpose(job.states, top, count, states, np.bool_(True))
        if len(job.fields):
            for unit in range(len(job.bias)):
                store(hot, unit * LANES, LANES, _field(job, states, unit))
            _transpose(job.fields, top, count, hot, np.bool_(True))


def lower_states(layout: Layout) -> Array:
    """Return -1 for each spin and 0 for each bit."""
    kinds, begins, ends = layout.blocks.T
    return np.repeat(np.where(kinds == SPIN, -1, 0).astype(np.float32), ends - begins)


def sweep(
    graph: Adjacency, entries: Array, layout: Layout, bias: Array, states: Array, counters: Array,
    free: Array | None, path: Path | None, n_sweeps: int, wants_fields: bool,
) -> tuple[Array, Array]:  # fmt: skip
    """Advance the states in place, and return their fields and the log-weights."""
    (n_chains, n_units), n_groups = states.shape, -(-len(states) // LANES)
    n_tasks = count_tasks(n_chains * n_sweeps * (len(entries) + 16 * n_units), n_groups)
    annealing = np.zeros((0, 0)), NO_MATRIX, np.zeros(0, np.float32)
    if path is not None:
        betas, hot_fields, _, offsets = path
        annealing = betas.contiguous().numpy(), hot_fields.contiguous().numpy(), offsets.numpy()
    job = Job(
        graph.order, graph.starts, graph.others, entries, bias, lower_states(layout), states,
        counters, NO_MATRIX if free is None else free, *annealing,
        np.empty(states.shape, np.float32) if wants_fields else NO_MATRIX, np.zeros(n_chains),
    )  # fmt: skip
    are_used = True, free is not None, wants_fields or path is not None
    own, clamps, hot = (empty_aligned(n_tasks, LANES * (n_units if x else 1)) for x in are_used)
    if n_chains % LANES:  # Idle lanes must not hold subnormal numbers, which are slow.
        own[:] = clamps[:] = hot[:] = 0
    lanes = np.zeros((n_tasks, 6 * LANES), np.float32)
    totals = np.empty((n_tasks, LANES, len(job.hot_offsets) + 1))
    components = np.zeros((n_tasks, 2 * LANES), np.int64)
    scratch = Scratch(own, clamps, hot, lanes, lanes.view(np.uint32), totals, components)
    _sweep_graph(n_tasks, job, scratch, int(n_sweeps))
    return job.fields, job.log_weights
