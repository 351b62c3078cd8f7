"""How a kernel is told about units and temperatures."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

Array = np.ndarray

BINARY, SPIN, CATEGORICAL, GAUSSIAN, RELU = range(5)


class Layout(NamedTuple):
    """A row of states has a value a unit; a row of fields has a column for each category too."""

    blocks: Array  # int64 rows of (kind, first unit, one past the last unit)
    starts: Array  # int64: the first field column of each unit, then the total width


class LayerArrays(NamedTuple):
    layout: Layout
    bias: Array
    precision: Array  # of each column; 0 for a discrete unit


@lru_cache(maxsize=64)
def plain_layout(width: int, kind: int = BINARY) -> Layout:
    """Return the layout of like units that have one column each."""
    return Layout(np.array([[kind, 0, width]], np.int64), np.arange(width + 1, dtype=np.int64))


class Path(NamedTuple):
    """An annealing run passes these temperatures, from a mixture of independent units."""

    betas: Tensor  # float64 [sweeps + 1, rungs]: chain c is on rung c % rungs
    fields: Tensor  # [component, column]
    precision: Array  # of each column, on the host
    offsets: Tensor  # each component's log share less its log-normaliser
