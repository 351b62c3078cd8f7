"""Elementary functions of vectors. A call to libm would handle one lane at a time."""

from typing import Self

from .launch import inline
from .simd import as_floats, as_words, splat, sqrt, to_floats, where

_ROUNDER = 1.5 * 2.0**23  # adding it leaves a float32's nearest integer in its low bits
_LOG_2 = 0.6931471805599453
# These two are Chebyshev interpolants, of (exp(x) - 1) / x and of `mills_ratio(t)` (t + 4).
_EXP_SERIES = (0.00836317307, 0.0418756445, 0.16666577, 0.499993721, 1.0, 1.0)
_EXP2_SERIES = (0.0551716, 0.2426111, 0.693261, 0.9999281)  # the minimax cubic of 2^x
_MILLS_SERIES = (
    -4.19438057e-06, -0.000393845331, 0.00033466055, 0.00391870494, -0.00872264247,
    -0.0188295208, 0.151391837, -0.467553366, 0.970409551, -1.5237703, 1.89321906,
)  # fmt: skip
_ATANH_SERIES = (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0)
# Giles, "Approximating the erfinv function" (2010), single precision.
_ERFINV_CENTRE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_ERFINV_TAIL = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


class Floats:
    """This annotates a `simd.FLOATS` vector. Such a value exists only in compiled code."""

    def __add__(self, other: Self | float) -> Self:
        raise NotImplementedError

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
    __lt__ = __add__


@inline
def _polynomial(x: Floats, coefficients: tuple[float, ...]) -> Floats:
    value = splat(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@inline
def exp(x: Floats) -> Floats:
    """The relative error is 3e-7 near zero, and 1e-5 far out. `x` is clipped to [-60, 60]."""
    x = where(x < -60, -60, x)
    x = where(x < 60, x, 60)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    return as_floats(as_words(_polynomial(rest, _EXP_SERIES)) + (as_words(rounded) << 23))


@inline
def rough_exp2(x: Floats) -> Floats:
    """Return 2^x with a relative error of 1e-4. `x` is clipped to [-80, 80]."""
    x = where(x < -80, -80, x)
    x = where(x < 80, x, 80)
    rounded = x + _ROUNDER
    power = _polynomial(x - (rounded - _ROUNDER), _EXP2_SERIES)
    return as_floats(as_words(power) + (as_words(rounded) << 23))


@inline
def log(x: Floats) -> Floats:
    """A positive normal x is 2^e m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    biased = (as_words(x) + 0x004AFB0D) >> 23
    mantissa = as_floats(as_words(x) - (biased << 23) + 0x3F800000)
    ratio = (mantissa - 1) / (mantissa + 1)
    return (to_floats(biased) - 127) * _LOG_2 + ratio * _polynomial(ratio * ratio, _ATANH_SERIES)


@inline
def normal_quantile(u: Floats) -> Floats:
    w = 0 - log(4 * u * (1 - u))
    centre = _polynomial(w - 2.5, _ERFINV_CENTRE)
    tail = _polynomial(sqrt(w) - 3, _ERFINV_TAIL)
    return where(w < 5, centre, tail) * (2 * u - 1) * 2**0.5


@inline
def mills_ratio(t: Floats) -> Floats:
    """Return the normal law's mass above t over its density there, for t >= 0."""
    inverse = 1 / (t + 4)
    return inverse * _polynomial((t - 4) * inverse, _MILLS_SERIES)


@inline
def normal_density(t: Floats) -> Floats:
    return exp(-0.5 * t * t) * 0.3989422804014327
