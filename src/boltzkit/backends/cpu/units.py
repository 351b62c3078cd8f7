"""The units' formulas, for whole rows: means, draws and log densities."""

import math

import numpy as np

from ..layout import BINARY, CATEGORICAL, GAUSSIAN, RELU, SPIN, Array, LayerArrays, Layout
from . import draws
from .functions import Floats, exp, log, mills_ratio, normal_density
from .launch import APART, NO_MATRIX, Kernel, count_tasks, inline, routine, share
from .simd import LANES, first, leading, load, magnitude, splat, sqrt, store, where, wide_total

_FACTORS_A_LOG = 64 * LANES  # each is at most 2, so that their product stays finite
_FAR_TAIL = 30  # deviations, beyond which a mean would be lost in a difference
_LOG_2_PI = math.log(2 * math.pi)


@inline
def _rectified_mean(field: Floats, precision: Floats) -> Floats:
    """The mean is (z + phi(z) / Phi(z)) deviation, with z = field * deviation."""
    deviation = 1 / sqrt(precision)
    z = field * deviation
    ratio, density = mills_ratio(magnitude(z)), normal_density(z)
    mean = z + where(z < 0, 1 / ratio, density / (1 - density * ratio))
    return where(z < -_FAR_TAIL, -1 / (z + 2 / z), mean) * deviation


@inline
def _store_odds(field: Array, at: int, size: int, out: Array) -> tuple[float, float]:
    """Write exp(field - its peak) for one categorical unit, and return the peak and their sum."""
    for j in range(0, size, LANES):
        store(out, j, LANES, load(field, at + j, size - j))
    top, sums = draws.peak(out, size), splat(0)
    for j in range(0, size, LANES):
        odds = where(leading(size - j), exp(load(out, j, LANES) - top), 0)
        store(out, j, LANES, odds)
        sums = sums + odds
    return top, wide_total(sums)


@routine
def means_or_draws(
    layout: Layout, fields: Array, precision: Array, u: Array, out: Array,
    begin: int, end: int, work: Array,
) -> None:  # fmt: skip
    """Write some rows' mean features; or their states, if `u` has a number for each unit."""
    blocks, starts = layout
    one, stride = np.float32(1), fields.shape[1] if len(fields) > 1 else 0
    for kind, low, high in blocks:
        off, shift = np.float32(-1 if kind == SPIN else 0), starts[low] - low
        last = end
        if len(blocks) == 1 and kind <= SPIN and stride and not len(u) and begin < end:
            high, last = (end - begin) * stride, begin + 1  # All rows are taken as one.
        for row in range(begin, last):
            if kind == CATEGORICAL:
                field = fields[row if stride else 0]
                for unit in range(low, high):
                    at, size = starts[unit], starts[unit + 1] - starts[unit]
                    if len(u):
                        own = u[row, unit]
                        out[row, unit] = draws.category(field, field, at, size, one, own, work)
                        continue
                    _, total = _store_odds(field, at, size, work)
                    for j in range(0, size, LANES):
                        store(out[row], at + j, size - j, load(work, j, LANES) * (1 / total))
                continue
            for unit in range(low, high, LANES):
                at, left = shift + unit, high - unit
                x = load(fields, row * stride + at, left)
                if len(u):
                    number = load(u, row * u.shape[1] + unit, left)
                    if kind == RELU:
                        x = draws.rectified(x, load(precision, at, left), number)
                    elif kind == GAUSSIAN:
                        x = draws.gaussian(x, load(precision, at, left), number, number, 0 * one)
                    else:
                        x = draws.two_valued(x, number, off)
                elif kind == RELU:
                    x = _rectified_mean(x, load(precision, at, left))
                elif kind == GAUSSIAN:
                    x = x / load(precision, at, left)
                else:
                    x = off + (one - off) / (1 + exp((off - one) * x))
                store(out, row * out.shape[1] + (unit if len(u) else at), left, x)


@Kernel
def _means_or_draws(
    task: int, n_tasks: int, layout: Layout, fields: Array, precision: Array, u: Array,
    out: Array, work: Array,
) -> None:  # fmt: skip
    begin, end = share(task, n_tasks, len(out))
    means_or_draws(layout, fields, precision, u, out, begin, end, work[task])


def work_space(n_tasks: int, width: int) -> Array:
    return np.empty((n_tasks, width + LANES + APART), np.float32)


def means(layout: Layout, field: Array, precision: Array, in_place: bool = False) -> Array:
    field = np.ascontiguousarray(field)
    out = field if in_place else np.empty_like(field)
    n_tasks = count_tasks(8 * field.size, len(field))
    work = work_space(n_tasks, field.shape[1])
    _means_or_draws(n_tasks, layout, field, precision, NO_MATRIX, out, work)
    return out


def draw(layout: Layout, field: Array, precision: Array, u: Array) -> Array:
    """Draw states from a number for each unit. One row of fields may serve for all."""
    field = np.ascontiguousarray(field if field.strides[0] else field[:1])
    out, cost = np.empty(u.shape, np.float32), 64 if layout.blocks[-1, 0] == RELU else 8
    n_tasks = count_tasks(cost * len(u) * field.shape[1], len(u))
    work = work_space(n_tasks, field.shape[1])
    _means_or_draws(n_tasks, layout, field, precision, np.ascontiguousarray(u), out, work)
    return out


@inline
def _log_weight(layout: Layout, state: Array, bias: Array, field: Array, precision: Array) -> float:
    """Sum (features . (bias + field) - precision x^2) / 2 over the units that are not NaN."""
    (blocks, starts), sums, picked = layout, splat(0), 0.0
    for kind, low, high in blocks:
        for unit in range(low, high, 1 if kind == CATEGORICAL else LANES):
            at, left = starts[unit], high - unit
            if kind != CATEGORICAL:
                x = load(state, unit, left)
                x, slope = where(x != x, 0, x), load(bias, at, left) + load(field, at, left)
                sums = sums + x * (slope - x * load(precision, at, left))
            elif state[unit] == state[unit]:
                picked += bias[at + int(state[unit])] + field[at + int(state[unit])]
    return (picked + wide_total(sums)) / 2


@inline
def _real_log_normaliser(kind: int, field: Floats, precision: Floats) -> Floats:
    z = field / sqrt(precision)
    whole = 0.5 * (z * z + _LOG_2_PI)
    if kind == RELU:
        ratio = mills_ratio(magnitude(z))
        whole = where(z < 0, 0, whole) + log(where(z < 0, ratio, 1 - normal_density(z) * ratio))
    return whole - 0.5 * log(precision)


@routine
def _log_normalisers(
    layout: Layout, field: Array, precision: Array, state: Array, work: Array
) -> float:
    """Sum log Z(field) over the units that are not NaN in `state`, or over all if it is empty."""
    (blocks, starts), total = layout, 0.0
    for kind, low, high in blocks:
        if kind == CATEGORICAL:
            for unit in range(low, high):
                if len(state) == 0 or state[unit] == state[unit]:
                    size = starts[unit + 1] - starts[unit]
                    top, odds = _store_odds(field, starts[unit], size, work)
                    total += top + first(log(splat(odds)))
            continue
        for begin in range(low, high, _FACTORS_A_LOG):
            # log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), and many such logs are taken as one.
            sums, factors = splat(0), splat(1)
            for unit in range(begin, min(begin + _FACTORS_A_LOG, high), LANES):
                at, left = starts[unit], high - unit
                x, factor = load(field, at, left), splat(1)
                if kind == BINARY:
                    term, factor = where(x < 0, 0, x), 1 + exp(0 - magnitude(x))
                elif kind == SPIN:
                    term, factor = magnitude(x), 1 + exp(-2 * magnitude(x))
                else:
                    term = _real_log_normaliser(kind, x, load(precision, at, left))
                if len(state):
                    own = load(state, unit, left)
                    term, factor = where(own != own, 0, term), where(own != own, 1, factor)
                sums = sums + where(leading(left), term, 0)
                factors = factors * where(leading(left), factor, 1)
            total += wide_total(sums + log(factors))
    return total


MARGINAL, LATERAL, CONDITIONAL = range(3)


@Kernel
def _log_densities(
    task: int, n_tasks: int, density: int, own: LayerArrays, states: Array, other: LayerArrays,
    fields: Array, out: Array, work: Array,
) -> None:  # fmt: skip
    begin, end = share(task, n_tasks, len(out))
    for row in range(begin, end):
        field, total = fields[row], 0.0
        state = states[row] if len(states) else field[:0]
        if len(states):
            left = field if density == CONDITIONAL else own.bias
            right = own.bias if density == MARGINAL else field
            total = _log_weight(own.layout, state, left, right, own.precision)
        if density != LATERAL:
            known = state if density == CONDITIONAL else field[:0]
            log_z = _log_normalisers(other.layout, field, other.precision, known, work[task])
            total += -log_z if density == CONDITIONAL else log_z
        out[row] = total


def log_densities(
    density: int, own: LayerArrays, states: Array | None, other: LayerArrays, field: Array
) -> Array:
    """Return a float64 for each row of states x with features f. The field acts on `other`.

    MARGINAL:    f . bias + log_base(x) + log Z(field), or without states the last term alone
    LATERAL:     f . (bias + field) / 2 + log_base(x), for a layer that feels its own field
    CONDITIONAL: f . field + log_base(x) - log Z(field), which is log p(x | field)
    """
    out, n_tasks = np.empty(len(field)), count_tasks(8 * field.size, len(field))
    states = NO_MATRIX if states is None else np.ascontiguousarray(states)
    work = work_space(n_tasks, field.shape[1])
    _log_densities(n_tasks, density, own, states, other, np.ascontiguousarray(field), out, work)
    return out
