"""A whole update of a binary RBM by persistent chains and plain SGD.

With few sweeps, the composed path is bound by call overhead on small models, and on larger ones
by fresh weights crossing between the cores' caches. Here each thread owns a stretch of the
visible units and their weights for the whole update, and only hidden activities cross.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..hashing import STEP
from ..layout import plain_layout
from . import draws
from .ascent import centre_row, move_row
from .events import TILE, Array, event_buffers
from .functions import exp
from .launch import Kernel, count_tasks, inline, share
from .packing import pack_part
from .products import correlate_units, project, sorting_buffers, units_at_once
from .random import key_at, uniforms
from .simd import LANES, load, splat, store

_DOWN_AND_UP, _HIDDEN, _WEIGHTS, _FINISH = range(4)
_STEP = np.uint64(STEP)


class _Arrays(NamedTuple):
    weights: Array
    bias: Array
    offsets: Array
    chains: Array
    counters: Array
    blocks: Array
    starts: Array
    visible: Array  # the batch's rows, then the chains'
    signed: Array  # packed hidden means of those rows, over their count; negative for chains
    zeros: Array
    up: Array  # from here on: an entry for each task
    down: Array
    fields: Array  # of the chains, on the task's visible units
    partial: Array  # the task's share of each row's hidden field
    sums: Array  # the task's share of the hidden data means, model means, and bias step
    gradient: Array  # rows for a group of units, then the hidden bias's, and the hidden offsets
    columns: Array
    amounts: Array
    ends: Array


@inline
def _down_and_up(
    s: _Arrays, task: int, low: int, high: int, data: Array, sweep: int, is_last: bool
) -> None:
    n_visible, n_hidden = s.weights.shape
    n_data, n_chains, zero = len(data), len(s.chains), np.int64(0)
    columns, amounts, ends = s.columns[task], s.amounts[task], s.ends[task]
    down, yes = s.down[task][: -(-(high - low) // TILE)], np.bool_(True)
    if sweep == 0:
        own = s.weights[low:high]
        pack_part(own, np.bool_(False), s.up[task], zero, len(s.up[task]), zero, high - low)
        pack_part(own, yes, down, zero, len(down), zero, n_hidden)
    project(
        s.blocks, s.starts, s.chains, zero, n_chains, n_visible, n_visible + n_hidden,
        down, s.bias[low:high], yes, s.fields[task], zero, columns, amounts, ends,
    )  # fmt: skip
    for i in range(n_chains):
        key = key_at(s.counters[i], sweep)
        for unit in range(low, high, LANES):
            field = load(s.fields[task][i], unit - low, high - unit)
            drawn = draws.two_valued(field, uniforms(key, unit), 0)
            store(s.chains[i], unit, high - unit, drawn)
            store(s.visible[n_data + i], unit, high - unit, drawn)
    top = zero if is_last else n_data
    for row in range(top, n_data):
        for unit in range(low, high, LANES):
            store(s.visible[row], unit, high - unit, load(data[row], unit, high - unit))
    project(
        s.blocks, s.starts, s.visible, top, n_data + n_chains - top, low, high,
        s.up[task], s.zeros, yes, s.partial[task], zero, columns, amounts, ends,
    )  # fmt: skip


@inline
def _hidden(s: _Arrays, task: int, n_tasks: int, n_data: int, sweep: int, is_last: bool) -> None:
    n_visible, n_hidden = s.weights.shape
    n_rows = len(s.visible)
    for j in range(0, s.sums[task].size, LANES):
        store(s.sums[task], j, LANES, splat(0))
    for side in range(0 if is_last else 1, 2):
        count = n_rows - n_data if side else n_data
        begin, end = share(task, n_tasks, count)
        for i in range(begin, end):
            row, key = side * n_data + i, key_at(s.counters[side * i], sweep)
            for j in range(0, n_hidden, LANES):
                left = n_hidden - j
                field = load(s.bias, n_visible + j, left)
                for other in range(n_tasks):
                    field = field + load(s.partial[other, row], j, left)
                if side:
                    store(
                        s.chains[i],
                        n_visible + j,
                        left,
                        draws.two_valued(field, uniforms(key, n_visible + j), 0),
                    )
                mean = 1 / (count + count * exp(0 - field))
                store(s.signed[j // TILE, row], j % TILE, LANES, mean * (1 - 2 * side))
                store(s.sums[task, side], j, LANES, load(s.sums[task, side], j, LANES) + mean)


@inline
def _weights(
    s: _Arrays, task: int, n_tasks: int, low: int, high: int, n_data: int, constants: Any,
    sorting: Any,
) -> None:  # fmt: skip
    rate, l1, l2, offset_rate, centring = constants
    n_visible, n_hidden = s.weights.shape
    gradient, absorbed = s.gradient[task], s.sums[task, 2]
    hidden_direction, hidden_offsets = gradient[-2], gradient[-1]
    centres = hidden_offsets if centring else s.zeros
    for j in range(0, n_hidden, LANES):
        seen = model = splat(0)
        for other in range(n_tasks):
            seen = seen + load(s.sums[other, 0], j, LANES)
            model = model + load(s.sums[other, 1], j, LANES)
        old = load(s.offsets, n_visible + j, n_hidden - j)
        store(hidden_direction, j, n_hidden - j, seen - model)
        store(hidden_offsets, j, n_hidden - j, old + offset_rate * (seen - old))
    directions = s.fields[task][0]
    for unit in range(low, high, LANES):
        seen = model = splat(0)
        for row in range(n_data):
            seen = seen + load(s.visible[row], unit, high - unit)
        for row in range(n_data, len(s.visible)):
            model = model + load(s.visible[row], unit, high - unit)
        seen, old = seen / n_data, load(s.offsets, unit, high - unit)
        store(directions, unit - low, high - unit, seen - model / len(s.chains))
        store(s.offsets, unit, high - unit, old + offset_rate * (seen - old))
    for begin in range(low, high, len(gradient) - 2):
        end = min(begin + len(gradient) - 2, high)
        correlate_units(
            s.blocks, s.starts, s.visible, begin, end, s.signed, s.zeros, np.bool_(True),
            gradient, np.int64(0), sorting, task,
        )  # fmt: skip
        for unit in range(begin, end):
            row, step = s.weights[unit], gradient[unit - begin]
            direction, offset = directions[unit - low], s.offsets[unit] * centring
            centre_row(step, row, offset, direction, centres, hidden_direction, l1, l2, 1)
            s.bias[unit] += rate * direction - move_row(step, rate, row, offset, centres, absorbed)


@inline
def _finish(s: _Arrays, n_tasks: int, n_sweeps: int, rate: float) -> None:
    n_visible, n_hidden = s.weights.shape
    for j in range(n_hidden):
        step = rate * s.gradient[0, -2, j]
        for other in range(n_tasks):
            step -= s.sums[other, 2, j]
        s.bias[n_visible + j] += step
        s.offsets[n_visible + j] = s.gradient[0, -1, j]
    for i in range(len(s.counters)):
        s.counters[i] = np.uint64(s.counters[i]) + np.uint64(n_sweeps) * _STEP


@Kernel
def _run_phases(task: int, _: int, arguments: Any) -> None:
    """Phases are numbered through the update: two for each sweep, the weights, and the finish."""
    data, first, last, n_sweeps = arguments[:4]
    constants, sorting, s = arguments[4:9], arguments[9:15], _Arrays(*arguments[15:])
    n_tasks, n_visible = len(s.up), len(s.weights)
    low, high = task * s.up.shape[2], min(n_visible, (task + 1) * s.up.shape[2])
    for number in range(first, last):
        sweep, phase = number // 2, number % 2 + 2 * (number >= 2 * n_sweeps)
        if phase == _DOWN_AND_UP:
            _down_and_up(s, task, low, high, data, sweep, sweep + 1 == n_sweeps)
        elif phase == _HIDDEN:
            _hidden(s, task, n_tasks, len(data), sweep, sweep + 1 == n_sweeps)
        elif phase == _WEIGHTS:
            _weights(s, task, n_tasks, low, high, len(data), constants, sorting)
        else:
            _finish(s, n_tasks, n_sweeps, constants[0])


class Driver:
    """Updates the given tensors in place, for batches of `n_data` rows."""

    def __init__(
        self,
        weights: Tensor,
        bias: Tensor,
        offsets: Tensor,
        chains: Tensor,
        counters: Tensor,
        n_data: int,
    ) -> None:
        (n_visible, n_hidden), n_rows = weights.shape, n_data + len(chains)
        n_tasks = count_tasks(n_rows * weights.numel() // 16, n_visible // LANES)
        each = -(-n_visible // (n_tasks * LANES)) * LANES
        self.n_tasks = n_tasks = -(-n_visible // each)
        hidden_tiles, group = -(-n_hidden // TILE), units_at_once(n_hidden)

        def zeros(*shape: int) -> Array:
            return torch.zeros(shape, dtype=torch.float32).numpy()

        self._arguments = (
            *sorting_buffers(n_tasks, n_rows, n_visible, group),
            *(tensor.numpy() for tensor in (weights, bias, offsets, chains, counters)),
            *plain_layout(n_visible + n_hidden),
            zeros(n_rows, n_visible), zeros(hidden_tiles, n_rows, TILE), zeros(n_hidden),
            zeros(n_tasks, hidden_tiles, each, TILE),
            zeros(n_tasks, -(-each // TILE), n_hidden, TILE),
            zeros(n_tasks, len(chains), each), zeros(n_tasks, n_rows, n_hidden),
            zeros(n_tasks, 3, hidden_tiles * TILE), zeros(n_tasks, group + 2, n_hidden),
            *event_buffers(n_tasks, n_rows * max(each, n_hidden)),
            np.zeros((n_tasks, n_rows + 1), np.int64),
        )  # fmt: skip

    def update(self, data: Tensor, n_sweeps: int, constants: tuple[float, ...]) -> None:
        """`constants` are the rate, L1, L2, the offsets' rate, and 1.0 to centre or else 0.0."""
        rows, last = data.contiguous().numpy(), 2 * n_sweeps + 1
        alone = 0 if self.n_tasks == 1 else last  # Threads must meet after every phase.
        for phase in range(alone):
            _run_phases(
                self.n_tasks, (rows, phase, phase + 1, n_sweeps, *constants, *self._arguments)
            )
        _run_phases(1, (rows, alone, last + 1, n_sweeps, *constants, *self._arguments))
