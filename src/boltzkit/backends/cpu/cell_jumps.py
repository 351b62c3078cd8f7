"""Metropolis jumps of whole rows, proposed by a model that draws one column after another.

The proposal has the layout of a table machine with no hidden units, whose weights lead only from
earlier columns to later ones.
"""

import math

import numpy as np

from ..layout import Array
from . import cells
from .cells import (
    ABSENT,
    Cells,
    Scratch,
    choose,
    find_logits,
    move,
    normalise,
    scratch_of,
    start_fields,
    uniform_at,
)
from .functions import exp, log
from .launch import Kernel, count_tasks, routine, share
from .random import key_at
from .simd import LANES, load, where, wide_total

_LEAST = 1e-37  # a probability whose log is finite


@routine
def _log_weight(m: Cells, field: Array, states: Array) -> float:
    """Return log p of a complete row, with the hidden units summed out, up to a constant."""
    start_fields(m, field, states)
    n_lateral, total = len(field) - len(m.hidden_bias), 0.0
    for column in range(len(states)):
        level, first = m.starts[column] + states[column], m.firsts[column]
        total += m.bias[level]
        for k in range(m.firsts[column + 1] - first if n_lateral else 0):
            total += m.basis[k, level] * field[first + k] / 2
    for at in range(n_lateral, len(field), LANES):
        x = load(field, at, LANES)
        above = where(x < 0, 0, x)
        total += wide_total(above + log(1 + exp(x - 2 * above)))
    return total


@routine
def _log_proposal(q: Cells, s: Scratch, states: Array, free: Array, key: int) -> float:
    """Return log q of the free cells given the others. Those with no state are drawn on the way."""
    total = 0.0
    for i in range(len(s.field)):
        s.field[i] = 0
    for column in range(len(states)):
        if free[column]:
            find_logits(q, s, column, 1.0, s.law)
            normalise(s.law, q.n_levels[column])
            if states[column] == ABSENT:
                u = np.float64(uniform_at(key, 0, column))
                states[column] = choose(s.law, q.n_levels[column], u)
            total += math.log(max(s.law[states[column]], _LEAST))
        move(q, s.field, column, np.int64(ABSENT), np.int64(states[column]))
    return total


@Kernel
def _jump(
    task: int, n_tasks: int, m: Cells, q: Cells, fields: Array, scratches: Scratch, trials: Array,
    states: Array, free: Array, counters: Array, n_tries: int,
) -> None:  # fmt: skip
    s, field, trial = scratch_of(scratches, task), fields[task], trials[task]
    begin, end = share(task, n_tasks, len(states))
    for row in range(begin, end):
        own, held, n_free = states[row], 0.0, 0
        for is_free in free[row]:
            n_free += is_free
        if n_free < min(2, len(own)):  # A sweep draws a lone cell exactly.
            continue
        for attempt in range(n_tries + 1):  # The first only weighs the row as it stands.
            key = np.int64(key_at(counters[row], attempt))
            for column in range(len(own)):
                trial[column] = ABSENT if attempt and free[row, column] else own[column]
            log_q = _log_proposal(q, s, trial, free[row], key)
            ratio = _log_weight(m, field, trial) - log_q
            if attempt == 0 or math.log(uniform_at(key, 1, 0)) < ratio - held:
                held = ratio
                for column in range(len(own)):
                    own[column] = trial[column]


def jump(m: Cells, q: Cells, states: Array, free: Array, counters: Array, n_tries: int) -> None:
    """Offer each row new states of its free cells, in place.

    Free cells with no state first get one from the proposal.
    """
    n_tasks = count_tasks(100 * states.size * n_tries, len(states))
    fields, trials = cells.make_scratch(m, n_tasks).field, np.zeros_like(states[:n_tasks])
    room = fields, cells.make_scratch(q, n_tasks), trials
    _jump(n_tasks, m, q, *room, states, free, counters, n_tries)
