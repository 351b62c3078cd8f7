"""A whole update of a binary RBM by persistent chains and plain SGD.

With few sweeps, the composed path is bound by call overhead on small models, and on larger ones
by fresh weights crossing between the cores' caches. Here each thread owns a stretch of the
visible units and their weights for the whole update, and only hidden activities cross.
"""

from typing import NamedTuple

import numpy as np

from ..hashing import STEP
from ..layout import Array, Layout, plain_layout
from .ascent import centre_row, move_row
from .draws import two_valued
from .events import TILE, Events, empty_events, of_task
from .functions import exp
from .launch import FALSE, TRUE, ZERO, Kernel, count_tasks, inline, share
from .packing import empty_aligned, pack_part
from .products import correlate_units, project, units_at_once
from .random import key_at, uniforms
from .simd import LANES, load, splat, store

_STEP = np.uint64(STEP)


class _State(NamedTuple):
    layout: Layout
    by_row: Events
    by_column: Events
    weights: Array
    bias: Array
    offsets: Array  # the running means about which steps are centred
    chains: Array
    counters: Array
    visible: Array  # the batch's rows, then the chains'
    signed_means: Array  # the hidden means of those rows over their count, negative for chains
    visible_direction: Array  # of the biases
    zeros: Array
    up: Array  # This and the rest have an entry for each task.
    down: Array
    visible_fields: Array  # of the chains, on the task's units
    hidden_fields: Array  # what the task's units add to each row's
    hidden_sums: Array  # of the task's rows of data, and of its chains
    hidden_direction: Array
    hidden_offsets: Array
    absorbed: Array  # what the hidden biases give up for the task's weights
    gradient: Array  # of the weights, for a group of units


@inline
def _draw_visible(
    state: _State, task: int, low: int, high: int, data: Array, sweep: int, is_last: bool
) -> None:
    """Draw the chains' units from `low` to `high`, and find what they add to the hidden fields."""
    (n_visible, n_hidden), n_data, n_chains = state.weights.shape, len(data), len(state.chains)
    up, down = state.up[task], state.down[task][: -(-(high - low) // TILE)]
    fields, events = state.visible_fields[task], of_task(state.by_row, task)
    if sweep == 0:
        pack_part(state.weights[low:high], FALSE, up, ZERO, len(up), ZERO, high - low)
        pack_part(state.weights[low:high], TRUE, down, ZERO, len(down), ZERO, n_hidden)
    project(
        state.layout, state.chains, ZERO, n_chains, n_visible, n_visible + n_hidden,
        down, state.bias[low:high], TRUE, fields, ZERO, events,
    )  # fmt: skip
    for i in range(n_chains):
        key = key_at(state.counters[i], sweep)
        for unit in range(low, high, LANES):
            drawn = two_valued(load(fields[i], unit - low, high - unit), uniforms(key, unit), 0)
            store(state.chains[i], unit, high - unit, drawn)
            store(state.visible[n_data + i], unit, high - unit, drawn)
    top = ZERO if is_last else n_data  # Only the last sweep needs the data's fields too.
    for row in range(top, n_data):
        for unit in range(low, high, LANES):
            store(state.visible[row], unit, high - unit, load(data[row], unit, high - unit))
    project(
        state.layout, state.visible, top, n_data + n_chains - top, low, high,
        up, state.zeros, TRUE, state.hidden_fields[task], ZERO, events,
    )  # fmt: skip


@inline
def _draw_hidden(state: _State, task: int, n_data: int, sweep: int, is_last: bool) -> None:
    """Add up the hidden fields of a share of the rows, find their means, and draw the chains'."""
    (n_visible, n_hidden), n_tasks = state.weights.shape, len(state.up)
    for are_chains in range(0 if is_last else 1, 2):
        count, sums = len(state.chains) if are_chains else n_data, state.hidden_sums[task]
        for j in range(0, n_hidden, LANES):
            store(sums[are_chains], j, LANES, splat(0))
        begin, end = share(task, n_tasks, count)
        for i in range(begin, end):
            row, key = are_chains * n_data + i, key_at(state.counters[are_chains * i], sweep)
            for j in range(0, n_hidden, LANES):
                unit, left = n_visible + j, n_hidden - j
                field = load(state.bias, unit, left)
                for other in range(n_tasks):
                    field = field + load(state.hidden_fields[other, row], j, left)
                if are_chains:
                    store(state.chains[i], unit, left, two_valued(field, uniforms(key, unit), 0))
                mean = 1 / (count + count * exp(0 - field))
                signed = mean * (1 - 2 * are_chains)
                store(state.signed_means[j // TILE, row], j % TILE, LANES, signed)
                store(sums[are_chains], j, LANES, load(sums[are_chains], j, LANES) + mean)


@inline
def _move_weights(
    state: _State, task: int, low: int, high: int, n_data: int,
    rate: float, l1: float, l2: float, offset_rate: float, is_centred: bool,
) -> None:  # fmt: skip
    """Move the weights and biases of the task's units along <v h>_data - <v h>_chains."""
    (n_visible, n_hidden), gradient = state.weights.shape, state.gradient[task]
    hidden_direction, hidden_offsets = state.hidden_direction[task], state.hidden_offsets[task]
    centres, absorbed = hidden_offsets if is_centred else state.zeros, state.absorbed[task]
    for j in range(0, n_hidden, LANES):
        seen = model = splat(0)
        for other in range(len(state.up)):
            seen = seen + load(state.hidden_sums[other, 0], j, LANES)
            model = model + load(state.hidden_sums[other, 1], j, LANES)
        old = load(state.offsets, n_visible + j, n_hidden - j)
        store(hidden_direction, j, LANES, seen - model)
        store(hidden_offsets, j, LANES, old + offset_rate * (seen - old))
        store(absorbed, j, LANES, splat(0))
    for unit in range(low, high, LANES):
        seen = model = splat(0)
        for row in range(n_data):
            seen = seen + load(state.visible[row], unit, high - unit)
        for row in range(n_data, len(state.visible)):
            model = model + load(state.visible[row], unit, high - unit)
        seen, old = seen / n_data, load(state.offsets, unit, high - unit)
        store(state.visible_direction, unit, high - unit, seen - model / len(state.chains))
        store(state.offsets, unit, high - unit, old + offset_rate * (seen - old))
    for begin in range(low, high, len(gradient)):
        end = min(begin + len(gradient), high)
        correlate_units(
            state.layout, state.visible, begin, end, state.signed_means, state.zeros,
            TRUE, gradient, ZERO, of_task(state.by_row, task), of_task(state.by_column, task),
        )  # fmt: skip
        for unit in range(begin, end):
            weights, step = state.weights[unit], gradient[unit - begin]
            direction, offset = state.visible_direction[unit], state.offsets[unit] * is_centred
            centre_row(step, weights, offset, direction, centres, hidden_direction, l1, l2, 1)
            given_up = move_row(step, rate, weights, offset, centres, absorbed)
            state.bias[unit] += rate * direction - given_up


@inline
def _finish(state: _State, n_sweeps: int, rate: float) -> None:
    """Move what all tasks read: the hidden biases and offsets, and the random counters."""
    n_visible, n_hidden = state.weights.shape
    for j in range(n_hidden):
        step = rate * state.hidden_direction[0, j]
        for task in range(len(state.up)):
            step -= state.absorbed[task, j]
        state.bias[n_visible + j] += step
        state.offsets[n_visible + j] = state.hidden_offsets[0, j]
    for i in range(len(state.counters)):
        state.counters[i] = np.uint64(state.counters[i]) + np.uint64(n_sweeps) * _STEP


@Kernel
def _run_phases(
    task: int, _: int, first: int, end: int, parts: tuple, data: Array, n_sweeps: int,
    rate: float, l1: float, l2: float, offset_rate: float, is_centred: bool,
) -> None:  # fmt: skip
    """Run some phases of an update. Each sweep has two, and then come two that learn."""
    layout, by_row, by_column, arrays = parts
    state = _State(Layout(*layout), Events(*by_row), Events(*by_column), *arrays)
    units_a_task = state.up.shape[2]
    low, high = task * units_a_task, min(len(state.weights), (task + 1) * units_a_task)
    for phase in range(first, end):
        sweep, is_first_half = phase // 2, phase % 2 == 0
        if sweep < n_sweeps and is_first_half:
            _draw_visible(state, task, low, high, data, sweep, sweep + 1 == n_sweeps)
        elif sweep < n_sweeps:
            _draw_hidden(state, task, len(data), sweep, sweep + 1 == n_sweeps)
        elif is_first_half:
            _move_weights(state, task, low, high, len(data), rate, l1, l2, offset_rate, is_centred)
        else:
            _finish(state, n_sweeps, rate)


def _zeros(*shape: int) -> Array:
    array = empty_aligned(*shape)
    array.fill(0)
    return array


class Driver:
    """It updates the given arrays in place, from batches of `n_data` rows."""

    def __init__(
        self, weights: Array, bias: Array, offsets: Array, chains: Array, counters: Array,
        n_data: int,
    ) -> None:  # fmt: skip
        (n_visible, n_hidden), n_rows = weights.shape, n_data + len(chains)
        n_tasks = count_tasks(n_rows * weights.size // 16, n_visible // LANES)
        units_a_task = -(-n_visible // (n_tasks * LANES)) * LANES
        n_tasks = -(-n_visible // units_a_task)
        n_tiles, group = -(-n_hidden // TILE), units_at_once(n_hidden)
        layout, by_row, by_column, *arrays = _State(
            plain_layout(n_visible + n_hidden),
            empty_events(n_tasks, n_rows, n_rows * max(units_a_task, n_hidden)),
            empty_events(n_tasks, group + 1, n_rows * group),
            weights, bias, offsets, chains, counters,
            visible=_zeros(n_rows, n_visible), signed_means=_zeros(n_tiles, n_rows, TILE),
            visible_direction=_zeros(n_visible), zeros=_zeros(n_hidden),
            up=_zeros(n_tasks, n_tiles, units_a_task, TILE),
            down=_zeros(n_tasks, -(-units_a_task // TILE), n_hidden, TILE),
            visible_fields=_zeros(n_tasks, len(chains), units_a_task),
            hidden_fields=_zeros(n_tasks, n_rows, n_hidden),
            hidden_sums=_zeros(n_tasks, 2, n_tiles * TILE),
            hidden_direction=_zeros(n_tasks, n_tiles * TILE),
            hidden_offsets=_zeros(n_tasks, n_tiles * TILE),
            absorbed=_zeros(n_tasks, n_tiles * TILE), gradient=_zeros(n_tasks, group, n_hidden),
        )  # fmt: skip
        # Numba recognises plain tuples sooner than named ones.
        self._parts = tuple(layout), tuple(by_row), tuple(by_column), tuple(arrays)
        self.n_data, self._n_tasks = n_data, n_tasks

    def update(
        self, data: Array, n_sweeps: int,
        rate: float, l1: float, l2: float, offset_rate: float, is_centred: bool,
    ) -> None:  # fmt: skip
        arguments = self._parts, data, n_sweeps, rate, l1, l2, offset_rate, is_centred
        n_phases = 2 * n_sweeps + 2
        n_shared = 0 if self._n_tasks == 1 else n_phases - 1
        for phase in range(n_shared):  # Threads must meet after every phase.
            _run_phases(self._n_tasks, phase, phase + 1, *arguments)
        _run_phases(1, n_shared, n_phases, *arguments)
