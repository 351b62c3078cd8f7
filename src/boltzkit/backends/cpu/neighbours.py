"""Count the rows that resemble each row."""

import numpy as np

from ..layout import Array
from .launch import Kernel, count_tasks, share

_BLOCK = 2048


@Kernel
def _count(task: int, n_tasks: int, sites: Array, least: int, counts: Array, work: Array) -> None:
    n_rows, matches = sites.shape[1], work[task]
    begin, end = share(task, n_tasks, n_rows)
    for first in range(0, n_rows, _BLOCK):
        size = min(_BLOCK, n_rows - first)
        for row in range(begin, end):
            for j in range(size):
                matches[j] = 0
            for site in range(len(sites)):
                letter, others = sites[site, row], sites[site][first:]
                for j in range(size):
                    matches[j] += others[j] == letter
            total = 0
            for j in range(size):
                total += matches[j] >= least
            counts[row] += total


def count_similar(rows: Array, least: int) -> Array:
    """Count, for each row of bytes, the rows that equal it in at least `least` columns."""
    counts, n_tasks = np.zeros(len(rows), np.int64), count_tasks(rows.size * len(rows), len(rows))
    matches = np.empty((n_tasks, _BLOCK), np.uint16 if rows.shape[1] < 2**16 else np.uint32)
    _count(n_tasks, np.ascontiguousarray(rows.T), least, counts, matches)
    return counts
