"""Standardise columns in one pass over memory."""

from typing import Any

import numpy as np

from .events import Array
from .launch import Kernel, count_tasks, share


@Kernel
def _standardise(task: int, n_tasks: int, arguments: Any) -> None:
    values, centres, widths, most, out = arguments
    begin, end = share(task, n_tasks, len(out))
    for row in range(begin, end):
        own, result = values[row], out[row]
        for j in range(len(result)):
            z = (own[j] - centres[j]) / widths[j]
            result[j] = most if z > most else -most if z < -most else z  # keeps NaN


def standardise(values: Array, centres: Array, widths: Array, most: float) -> Array:
    """As float32, clipped to `most`. Rounding first would ruin a column that is far from zero."""
    out = np.empty(values.shape, np.float32)
    arrays = map(np.ascontiguousarray, (values, centres, widths))
    _standardise(count_tasks(4 * out.size, len(out)), (*arrays, most, out))
    return out
