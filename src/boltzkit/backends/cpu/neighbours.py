"""Find the rows that resemble each row."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..layout import Array
from .launch import Kernel, count_tasks, inline, share

_BLOCK = 2048


@inline
def _root(parents: Array, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@Kernel
def _compare(
    task: int, n_tasks: int, sites: Array, least: int, counts: Array, forests: Array, work: Array
) -> None:
    """Compare each row with the later ones. Each task has its own counts, and its own forest."""
    n_rows, matches, parents = sites.shape[1], work[task], forests[task]
    for first in range(0, n_rows, _BLOCK):
        last = min(first + _BLOCK, n_rows)
        begin, end = share(task, n_tasks, last)
        for row in range(begin, end):
            start = max(first, row + 1)
            size, later = last - start, counts[task][start:]
            for j in range(size):
                matches[j] = 0
            for site in range(len(sites)):
                letter, others = sites[site, row], sites[site][start:]
                for j in range(size):
                    matches[j] += others[j] == letter
            total = 0
            for j in range(size):
                later[j] += matches[j] >= least
                total += matches[j] >= least
            counts[task, row] += total
            for j in range(size if total and len(parents) else 0):
                if matches[j] >= least:
                    parents[_root(parents, start + j)] = _root(parents, np.int64(row))


def _compared(rows: Array, least: int, links: bool) -> tuple[Array, Array]:
    n_tasks = count_tasks(rows.size * len(rows), len(rows))
    counts = np.zeros((n_tasks, len(rows)), np.int32)
    forests = np.tile(np.arange(len(rows) if links else 0, dtype=np.int64), (n_tasks, 1))
    matches = np.empty((n_tasks, _BLOCK), np.uint16 if rows.shape[1] < 2**16 else np.uint32)
    _compare(n_tasks, np.ascontiguousarray(rows.T), least, counts, forests, matches)
    return counts, forests


def count_similar(rows: Array, least: int) -> Array:
    """Count, for each row of bytes, the rows that equal it in at least `least` columns."""
    counts: Array = _compared(rows, least, links=False)[0].sum(0) + 1
    return counts


def link_similar(rows: Array, least: int) -> Array:
    """Number the clusters of rows that a chain of such similar rows joins."""
    forests = _compared(rows, least, links=True)[1]
    edges = np.indices(forests.shape)[1].ravel(), forests.ravel()
    graph = coo_array((np.ones(forests.size), edges), (len(rows), len(rows)))
    clusters: Array = connected_components(graph, directed=False)[1]
    return clusters
