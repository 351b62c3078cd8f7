"""Draws from each kind of unit, given its field."""

from ..layout import Array
from . import simd
from .functions import Floats, exp, log, mills_ratio, normal_density, normal_quantile
from .launch import inline, routine
from .simd import LANES, leading, load, magnitude, splat, sqrt, store, where

_NEVER = -1e30


@inline
def temper(hot: Array, at: int, count: int, beta: float, model: Floats) -> Floats:
    """Return (1 - beta) hot + beta model, which is a field or a precision on the annealing path."""
    if beta == 1:
        return model
    start = load(hot, at, count)
    return start + beta * (model - start)


@inline
def two_valued(field: Floats, u: Floats, low: float) -> Floats:
    """Draw 1 or `low`, at odds of exp((1 - low) field). `low` is 0 for a bit and -1 for a spin."""
    return where(u + u * exp((low - 1) * field) < 1, 1, low)


@inline
def gaussian(field: Floats, precision: Floats, u: Floats, old: Floats, overshoot: float) -> Floats:
    """Draw past the mean by `overshoot` times the old distance to it (Adler 1981)."""
    variance = 1 / precision
    mean = field * variance
    noise = sqrt(variance * (1 - overshoot * overshoot)) * normal_quantile(u)
    return mean + overshoot * (mean - old) + noise


@routine
def rectified(field: Floats, precision: Floats, u: Floats) -> Floats:
    """Return the value with the share `u` above it, in a normal law that is cut off below zero."""
    deviation = 1 / sqrt(precision)
    z = field * deviation
    depth = magnitude(z)
    ratio = mills_ratio(depth)
    direct = z - normal_quantile(u - u * normal_density(z) * ratio)
    # In the tail the quantile would underflow. Newton's method solves for its logarithm.
    target, slope = 0 - log(u), 1 / ratio
    x = 2 * target / (slope + sqrt(slope * slope + 1.6 * target))
    for _ in range(2):
        there = mills_ratio(depth + x)
        x = x + there * (target + log(there * slope) - x * (depth + 0.5 * x))
    x = where(z < 0, x, direct)
    return where(x < 0, 0, x) * deviation


@inline
def peak(values: Array, size: int) -> float:
    top = splat(_NEVER)
    for j in range(0, size, LANES):
        x = where(leading(size - j), load(values, j, LANES), _NEVER)
        top = where(top < x, x, top)
    return simd.largest(top)


@inline
def cumulate(logits: Array, size: int, top: float, scale: float, out: Array) -> float:
    """Write the running sums of exp(scale (logit - top)), and return the last.

    Both arrays are padded to whole vectors.
    """
    sums = splat(0)
    for j in range(0, size, LANES):
        odds = where(leading(size - j), exp(scale * (load(logits, j, LANES) - top)), 0)
        sums = simd.running_sum(odds) + simd.last(sums)
        store(out, j, LANES, sums)
    return simd.last(sums)


@inline
def pick(sums: Array, size: int, target: float) -> int:
    """Return the first category whose running sum reaches `target`."""
    below = 0
    for j in range(0, size, LANES):
        below += simd.count_bits(simd.bits(load(sums, j, LANES) < target))
    return min(below, size - 1)


@inline
def category(
    field: Array, hot: Array, at: int, size: int, beta: float, u: float, work: Array
) -> int:
    for j in range(0, size, LANES):
        store(work, j, LANES, temper(hot, at + j, size - j, beta, load(field, at + j, size - j)))
    return pick(work, size, u * cumulate(work, size, peak(work, size), 1, work))
