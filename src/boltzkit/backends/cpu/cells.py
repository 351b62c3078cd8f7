"""The law of one cell of a table given the rest of its row, with the hidden units summed out.

A row keeps the field on every feature and hidden unit, and adds weight rows as its cells change.
Each column's levels, the features and the hidden units are all padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from ..layout import Array
from .functions import Floats, exp, log
from .launch import Kernel, count_tasks, inline, routine, share
from .random import key_at, uniforms
from .simd import LANES, first, largest, load, splat, store, where, wide_total

ABSENT = -1  # the state of a cell that acts on nothing
IMPOSSIBLE = -1e30  # the bias of a level that pads a column, or that a condition rules out
STRONGEST = 20.0  # Four factors of up to exp(this) fit a float32.
_NEGLIGIBLE = 1e-3  # a probability that adds nothing to the hidden units' gradient
_PAIR_LEVELS_A_SWEEP = 400
_MIRRORED = 0.8  # the share of an ordered cell's draws that are over-relaxed


class Cells(NamedTuple):
    n_levels: Array
    is_ordered: Array
    starts: Array  # each column's first level, and then the end
    firsts: Array  # each column's first feature, and then the end
    basis: Array  # [feature of its column, level]
    base: Array  # the log share of each level, where annealing starts
    bias: Array
    weights: Array  # [feature, features and then hidden units], or the hidden units alone
    hidden_bias: Array
    effects: Array  # [level, hidden unit], on that unit's field
    factors: Array  # exp(effects)
    factors_by_unit: Array  # its transpose
    pairs: Array  # [pair, (column, column, the start of its table)]
    pair_tables: Array  # the couplings of each pair's levels, end to end


class Scratch(NamedTuple):
    field: Array
    on: Array  # each hidden unit's probability of being on
    off: Array
    law: Array
    other_law: Array


class Gradient(NamedTuple):
    features: Array  # [row, feature]
    errors: Array  # the gradient by the field on each
    bias: Array
    effects: Array
    hidden_bias: Array
    log_p: Array  # one sum


@inline
def _get(array: Array, at: int) -> Floats:
    return load(array, at, LANES)


@inline
def _add(array: Array, at: int, vector: Floats) -> None:
    store(array, at, LANES, load(array, at, LANES) + vector)


@inline
def uniform_at(counter: int, draw: int, unit: int) -> float:
    return first(uniforms(key_at(counter, draw), unit))


@routine
def move(m: Cells, field: Array, column: int, old: int, new: int) -> None:
    """Bring the fields up to date with a cell's new state."""
    start, width = m.starts[column], len(field)
    for k in range(m.firsts[column + 1] - m.firsts[column]):
        change = np.float32(0) if new == ABSENT else m.basis[k, start + new]
        if old != ABSENT:
            change -= m.basis[k, start + old]
        row = (m.firsts[column] + k) * width
        for at in range(0, width, LANES):
            _add(field, at, _get(m.weights, row + at) * change)


@routine
def start_fields(m: Cells, field: Array, states: Array) -> None:
    n_lateral = len(field) - len(m.hidden_bias)
    for i in range(len(field)):
        field[i] = 0 if i < n_lateral else m.hidden_bias[i - n_lateral]
    for column in range(len(states)):
        if states[column] != ABSENT:
            move(m, field, column, np.int64(ABSENT), np.int64(states[column]))


@routine
def _hidden_without(m: Cells, s: Scratch, column: int, state: int) -> None:
    """Find the hidden units' law if this cell were absent."""
    n_hidden = len(m.hidden_bias)
    for at in range(0, n_hidden, LANES):
        field = _get(s.field, len(s.field) - n_hidden + at)
        if state != ABSENT:
            field = field - _get(m.effects, (m.starts[column] + state) * n_hidden + at)
        odds = exp(field)
        off = 1 / (1 + odds)
        store(s.off, at, LANES, off)
        store(s.on, at, LANES, odds * off)


@routine
def find_logits(m: Cells, s: Scratch, column: int, beta: float, out: Array) -> None:
    """A hidden unit multiplies a level's weight by p(off) + p(on) exp(the level's effect)."""
    start, total, n_hidden = m.starts[column], len(m.bias), len(m.hidden_bias)
    n_features = m.firsts[column + 1] - m.firsts[column] if len(s.field) > n_hidden else 0
    for at in range(start, m.starts[column + 1], LANES):
        logits = _get(m.bias, at)
        for k in range(n_features):
            logits = logits + _get(m.basis, k * total + at) * s.field[m.firsts[column] + k]
        for group in range(0, n_hidden, 4):
            product = splat(1.0)
            for h in range(group, group + 4):
                product = product * (_get(m.factors_by_unit, h * total + at) * s.on[h] + s.off[h])
            logits = logits + log(product)
        if beta < 1:
            logits = logits * beta + _get(m.base, at) * (1 - beta)
        store(out, at - start, LANES, logits)


@routine
def normalise(law: Array, count: int) -> float:
    """Turn logits into probabilities, and return the log of their normaliser."""
    tops, sums = _get(law, 0), splat(0.0)
    for at in range(LANES, count, LANES):
        tops = where(tops < _get(law, at), _get(law, at), tops)
    top = largest(tops)
    for at in range(0, count, LANES):
        weights = where(_get(law, at) < IMPOSSIBLE / 1e10, 0, exp(_get(law, at) - top))
        store(law, at, LANES, weights)
        sums = sums + weights
    total = wide_total(sums)
    for at in range(0, count, LANES):
        store(law, at, LANES, _get(law, at) * (1 / total))
    return top + first(log(splat(total)))


@routine
def choose(law: Array, count: int, u: float) -> int:
    chosen = 0
    for level in range(count):
        if law[level] > 0:
            chosen, u = level, u - law[level]
            if u < 0:
                break
    return chosen


@routine
def _redraw(m: Cells, s: Scratch, states: Array, column: int, beta: float, u: float) -> None:
    """A mirrored draw goes from quantile q to 1 - q, which keeps the law and travels further."""
    old, count = np.int64(states[column]), m.n_levels[column]
    _hidden_without(m, s, column, old)
    find_logits(m, s, column, beta, s.law)
    normalise(s.law, count)
    if beta == 1 and m.is_ordered[column] and old != ABSENT:
        if u < _MIRRORED:
            u = 1 - s.law[old] * u / _MIRRORED
            for level in range(old):
                u -= s.law[level]
        else:
            u = (u - _MIRRORED) / (1 - _MIRRORED)
    states[column] = new = choose(s.law, count, u)
    if new != old:
        move(m, s.field, column, old, new)


@routine
def _redraw_pair(m: Cells, s: Scratch, states: Array, pair: int, key: int) -> None:
    """Draw the hidden units, and then two cells at once: each alone would hold the other fast."""
    one, other, table = m.pairs[pair, 0], m.pairs[pair, 1], m.pairs[pair, 2]
    _hidden_without(m, s, one, np.int64(ABSENT))
    for at in range(0, len(s.on), LANES):
        on = where(uniforms(key_at(key, 0), at) < _get(s.on, at), 1, splat(0.0))
        store(s.on, at, LANES, on)
        store(s.off, at, LANES, 1 - on)
    for column in (one, other):
        move(m, s.field, column, np.int64(states[column]), np.int64(ABSENT))
    find_logits(m, s, one, 1.0, s.law)
    find_logits(m, s, other, 1.0, s.other_law)
    width = m.starts[other + 1] - m.starts[other]
    trial = s.other_law[width:]
    for level in range(m.n_levels[one] + 1):
        is_last = level == m.n_levels[one]
        if is_last:
            normalise(s.law, m.n_levels[one])
            states[one] = choose(s.law, m.n_levels[one], uniform_at(key, 1, 0))
        row = table + (states[one] if is_last else level) * width
        for at in range(0, width, LANES):
            store(trial, at, LANES, _get(s.other_law, at) + _get(m.pair_tables, row + at))
        log_normaliser = normalise(trial, width)
        if not is_last:
            s.law[level] += log_normaliser
    states[other] = choose(trial, m.n_levels[other], uniform_at(key, 1, 1))
    for column in (one, other):
        move(m, s.field, column, np.int64(ABSENT), np.int64(states[column]))


@routine
def _redraw_pairs(m: Cells, s: Scratch, states: Array, free: Array, key: int) -> None:
    """Pairs with many levels cost more, and take their turn more seldom."""
    for pair in range(len(m.pairs)):
        one, other = m.pairs[pair, 0], m.pairs[pair, 1]
        size = m.n_levels[one] * (m.starts[other + 1] - m.starts[other])
        own = np.int64(key_at(key, pair + 1))
        if free[one] and free[other] and uniform_at(own, 2, 0) * size < _PAIR_LEVELS_A_SWEEP:
            _redraw_pair(m, s, states, pair, own)


@inline
def _any(flags: Array) -> bool:
    found = False
    for flag in flags:
        found |= flag
    return found


@inline
def scratch_of(s: Scratch, task: int) -> Scratch:
    return Scratch(s.field[task], s.on[task], s.off[task], s.law[task], s.other_law[task])


@Kernel
def _sweep(
    task: int, n_tasks: int, m: Cells, scratches: Scratch, states: Array, free: Array,
    counters: Array, betas: Array, n_looks: int, laws: Array,
) -> None:  # fmt: skip
    s = scratch_of(scratches, task)
    begin, end = share(task, n_tasks, len(states))
    for row in range(begin, end):
        own = states[row]
        if not _any(free[row]):
            continue
        start_fields(m, s.field, own)
        for sweep in range(len(betas)):
            beta, key = betas[sweep], np.int64(key_at(counters[row], sweep))
            for column in range(len(own)):
                if not free[row, column]:
                    continue
                u = np.float64(uniform_at(key, 0, column))
                _redraw(m, s, own, column, beta, u)
                if sweep >= len(betas) - n_looks:
                    for at in range(0, m.n_levels[column], LANES):
                        _add(laws, row * len(m.bias) + m.starts[column] + at, _get(s.law, at))
            if beta == 1:
                _redraw_pairs(m, s, own, free[row], key)


@Kernel
def _laws(
    task: int, n_tasks: int, m: Cells, scratches: Scratch, states: Array, wanted: Array, laws: Array
) -> None:
    s = scratch_of(scratches, task)
    begin, end = share(task, n_tasks, len(states))
    for row in range(begin, end):
        start_fields(m, s.field, states[row])
        for column in range(states.shape[1]):
            if wanted[row, column]:
                law = laws[row, m.starts[column] :]
                _hidden_without(m, s, column, np.int64(states[row, column]))
                find_logits(m, s, column, 1.0, law)
                normalise(law, m.n_levels[column])


@routine
def _add_hidden_errors(m: Cells, s: Scratch, column: int, state: int, g: Gradient) -> None:
    """`s.law` holds the levels' errors. `s.other_law` sums the errors of the hidden fields."""
    start, n_hidden = m.starts[column], len(m.hidden_bias)
    least = _NEGLIGIBLE * s.law[state]
    for at in range(0, n_hidden, LANES):
        on, off, total = _get(s.on, at), _get(s.off, at), splat(0.0)
        own = on * _get(m.factors, (start + state) * n_hidden + at)
        own, skipped = own / (own + off), np.float32(0)
        for level in range(m.n_levels[column]):
            if abs(s.law[level]) <= least:
                skipped += s.law[level]
                continue
            place = (start + level) * n_hidden + at
            odds = on * _get(m.factors, place)
            error = odds / (odds + off) * s.law[level]
            _add(g.effects, place, error)
            total = total + error
        # The row's total will go to all its cells, but this one's own field leaves it out.
        _add(g.effects, (start + state) * n_hidden + at, 0 - total)
        _add(s.other_law, at, total + own * skipped)


@Kernel
def _gradient(
    task: int, n_tasks: int, m: Cells, scratches: Scratch, states: Array, known: Array,
    g: Gradient,
) -> None:  # fmt: skip
    s, n_hidden, total = scratch_of(scratches, task), len(m.hidden_bias), len(m.bias)
    weight = np.float32(1 / len(states))
    for row in range(len(states)):
        start_fields(m, s.field, states[row])
        for h in range(n_hidden):
            s.other_law[h] = 0
        for column in range(states.shape[1]):
            if states[row, column] == ABSENT:
                continue
            state, start = np.int64(states[row, column]), m.starts[column]
            feature, count = m.firsts[column], m.n_levels[column]
            n_features = m.firsts[column + 1] - feature if len(s.field) > n_hidden else 0
            for k in range(n_features):
                g.features[row, feature + k] = m.basis[k, start + state]
            if not known[row, column]:
                continue
            _hidden_without(m, s, column, state)
            find_logits(m, s, column, 1.0, s.law)
            logit = s.law[state]
            g.log_p[0] += weight * (logit - normalise(s.law, count))
            s.law[state] -= 1
            for at in range(0, count, LANES):
                store(s.law, at, LANES, _get(s.law, at) * -weight)
                _add(g.bias, start + at, _get(s.law, at))
            for k in range(n_features):
                sums = splat(0.0)
                for at in range(0, count, LANES):
                    sums = sums + _get(s.law, at) * _get(m.basis, k * total + start + at)
                g.errors[row, feature + k] = wide_total(sums)
            _add_hidden_errors(m, s, column, state, g)
        for at in range(0, n_hidden, LANES):
            error = _get(s.other_law, at)
            _add(g.hidden_bias, at, error)
            for column in range(states.shape[1]):
                if states[row, column] != ABSENT:
                    _add(g.effects, (m.starts[column] + states[row, column]) * n_hidden + at, error)


def _zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def make_scratch(m: Cells, n_tasks: int) -> Scratch:
    n_hidden, widest = len(m.hidden_bias), int(m.n_levels.max()) + LANES
    sizes = m.weights.shape[1], n_hidden, n_hidden, widest, 2 * widest + n_hidden
    return Scratch(*(_zeros(n_tasks, size) for size in sizes))


def sweep(
    m: Cells, states: Array, free: Array, counters: Array, betas: Array, n_looks: int = 0
) -> Array:
    """Redraw the free cells in place, once at each inverse temperature.

    Returns the sum of their laws over the last `n_looks` sweeps, as [row, level].
    """
    laws = _zeros(len(states) if n_looks else 0, len(m.bias))
    n_tasks = count_tasks(200 * states.size * len(betas), len(states))
    _sweep(n_tasks, m, make_scratch(m, n_tasks), states, free, counters, betas, n_looks, laws)
    return laws


def laws(m: Cells, states: Array, wanted: Array) -> Array:
    """Return the law of each wanted cell given the states of all others, as [row, level]."""
    found, n_tasks = _zeros(len(states), len(m.bias)), count_tasks(200 * states.size, len(states))
    _laws(n_tasks, m, make_scratch(m, n_tasks), states, wanted, found)
    return found


def gradient(m: Cells, states: Array, known: Array) -> Gradient:
    """Differentiate the rows' mean of the sum of log p(cell | all others) over known cells."""
    by_row = len(states), m.firsts[-1] if m.weights.shape[1] > len(m.hidden_bias) else 0
    shapes = by_row, by_row, m.bias.shape, m.effects.shape, m.hidden_bias.shape, (1,)
    found = Gradient(*(_zeros(*shape) for shape in shapes))
    _gradient(1, m, make_scratch(m, 1), states, known, found)
    return found
