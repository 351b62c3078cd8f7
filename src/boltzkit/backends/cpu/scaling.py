"""Standardise columns in one pass over memory."""

import numpy as np

from ..layout import Array
from .launch import Kernel, count_tasks, share


@Kernel
def _standardise(
    task: int, n_tasks: int, values: Array, centres: Array, widths: Array, most: float, out: Array
) -> None:
    begin, end = share(task, n_tasks, len(out))
    for row in range(begin, end):
        own, result = values[row], out[row]
        for j in range(len(result)):
            z = (own[j] - centres[j]) / widths[j]
            result[j] = most if z > most else -most if z < -most else z  # This keeps NaN.


def standardise(values: Array, centres: Array, widths: Array, most: float) -> Array:
    """Return (values - centres) / widths within ±`most`. Only the result is rounded to float32."""
    out = np.empty(values.shape, np.float32)
    values, centres, widths = map(np.ascontiguousarray, (values, centres, widths))
    _standardise(count_tasks(4 * out.size, len(out)), values, centres, widths, most, out)
    return out
