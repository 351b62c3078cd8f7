"""What kinds of value a matrix holds, in one pass."""

from typing import NamedTuple

import numpy as np

from ..layout import Array
from .launch import Kernel, count_tasks, share
from .simd import LANES, bits, largest, leading, load, magnitude, splat, where


class Survey(NamedTuple):
    low: float  # NaN aside; infinite if there is no value
    high: float
    has_gaps: bool
    has_fractions: bool  # between 0 and 1
    has_non_spins: bool


@Kernel
def _survey(task: int, n_tasks: int, values: Array, out: Array) -> None:
    """Write a row of `Survey` fields with `low` negated, so that a maximum joins the tasks'."""
    begin, end = share(task, n_tasks, len(values))
    low, high, gaps, fractions, others = splat(np.inf), splat(-np.inf), 0, 0, 0
    last = splat(values[end - 1])
    for at in range(begin, end, LANES):
        x = where(leading(end - at), load(values, at, end - at), last)
        low, high = where(x < low, x, low), where(high < x, x, high)
        gaps |= bits(x != x)
        fractions |= bits(x * x < x)
        others |= bits(splat(0) < magnitude(magnitude(x) - 1))
    out[task, 0], out[task, 1] = largest(0 - low), largest(high)
    out[task, 2], out[task, 3], out[task, 4] = gaps, fractions, others


def survey(values: Array) -> Survey:
    """The values must be float32, and there must be at least one."""
    flat = values.ravel()
    out = np.empty((count_tasks(flat.size, flat.size), 5), np.float32)
    _survey(len(out), flat, out)
    lowest, high, *flags = (out[0] if len(out) == 1 else out.max(0)).tolist()
    return Survey(-lowest, high, *map(bool, flags))
