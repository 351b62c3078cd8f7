"""The forms in which rows arrive: arrays, sparse matrices, data frames and aligned sequences."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from ..backends.cpu.survey import Survey, survey
from . import frames
from .alphabets import letters_of
from .families import Alignment, like

Table = Any  # a 2-D array, a CSR matrix or a data frame

MOST_COLUMNS = 2**21
_CELLS_AT_ONCE = 2**20
_CELLS_FOR_THREADS = 2**15
_GATHERED_BY_TORCH = np.dtype(np.float32), np.dtype(np.float64)


class Subset:
    """Some rows of a memory map, which are read only when they are asked for."""

    ndim = 2

    def __init__(self, matrix: np.ndarray, rows: np.ndarray) -> None:
        self._matrix, self._rows = matrix, rows
        self.shape, self.dtype = (len(rows), matrix.shape[1]), matrix.dtype

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.asarray(self._matrix[self._rows[rows]])


class Joined:
    """The rows of two matrices, one of them a memory map, which are read as they are asked for."""

    ndim = 2

    def __init__(self, top: np.ndarray, bottom: np.ndarray) -> None:
        self._top, self._bottom = top, bottom
        self.shape, self.dtype = (len(top) + len(bottom), top.shape[1]), np.result_type(top, bottom)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        result, is_top = np.empty((len(rows), self.shape[1]), self.dtype), rows < len(self._top)
        result[is_top] = self._top[rows[is_top]]
        result[~is_top] = self._bottom[rows[~is_top] - len(self._top)]
        return result


def holds_sequences(X: Any) -> bool:
    if isinstance(X, Alignment):
        return True
    if isinstance(X, pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1):
        X = X.tolist() if X.dtype.kind in "OUT" else ()
    return isinstance(X, list | tuple) and len(X) > 0 and all(isinstance(row, str) for row in X)


def _letters(sequences: list[str]) -> np.ndarray:
    if not sequences:
        raise ValueError("The alignment has no sequences. Select at least one.")
    for number, sequence in enumerate(sequences):
        if len(sequence) != len(sequences[0]):
            raise ValueError(
                f"Sequence {number} has {len(sequence)} letters but the first has "
                f"{len(sequences[0])}. Align the sequences first."
            )
    return letters_of(np.array(sequences, dtype=str))


def as_table(X: Any) -> Table:
    """Rows by columns, without copying what is large."""
    if type(X) is np.ndarray and X.dtype.kind in "biuf":  # The usual case, which must be quick.
        _check_shape(X)
        return X
    if isinstance(X, torch.Tensor):
        X = X.detach().cpu()
        X = (X.float() if X.dtype == torch.bfloat16 else X).to_dense().numpy()
    if holds_sequences(X):
        X = _letters(list(X))
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    elif sparse.issparse(X):
        X = sparse.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    elif hasattr(X, "to_pandas"):
        X = frames.from_arrow(X) if hasattr(X, "__arrow_c_stream__") else X.to_pandas()
    elif not isinstance(X, pd.DataFrame | np.memmap | Subset | Joined):
        array = np.asarray(X)
        # NumPy would turn the numbers in a mixed list into text.
        mixed = isinstance(X, list | tuple) and array.dtype.kind == "U"
        X = np.array(X, dtype=object) if mixed else array
    _check_shape(X)
    dtypes = set(X.dtypes.tolist()) if isinstance(X, pd.DataFrame) else [X.dtype]
    if any(dtype.kind == "c" for dtype in dtypes):
        raise ValueError("Complex data not supported. Give real and imaginary parts as columns.")
    return X


def is_letters(table: Table) -> bool:
    return isinstance(table, np.ndarray) and table.dtype == "U1"


def column_names(frame: pd.DataFrame) -> list[str]:
    return list(map(str, frame.columns.tolist()))


def _check_shape(X: Table) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"Expected rows by columns, but the data has shape {X.shape}. Reshape your data: "
            "X.reshape(len(X), -1) flattens images, and X.reshape(1, -1) makes one row."
        )
    for count, what in zip(X.shape, ("sample(s)", "feature(s)"), strict=True):
        if count == 0:
            raise ValueError(
                f"The data has 0 {what} (shape={X.shape}) while a minimum of 1 is required."
            )
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"The data has {X.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}. Select "
            "fewer, or transpose it if the rows and columns are swapped."
        )
    if isinstance(X, pd.DataFrame) and len(set(names := column_names(X))) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise ValueError(f"More than one column is named {twice!r}. Give each its own name.")


def stacked(top: Any, bottom: Any) -> Any:
    """The rows of two tables with the same columns. A memory map of numbers is not copied."""
    if holds_sequences(top):
        return like(top, np.array([*top, *bottom]))
    top, bottom = as_table(top), as_table(bottom)
    frames = isinstance(top, pd.DataFrame) and isinstance(bottom, pd.DataFrame)
    if top.shape[1] != bottom.shape[1] or (frames and set(top.columns) != set(bottom.columns)):
        raise ValueError("X_unlabeled must have the same columns as X.")
    if isinstance(top, pd.DataFrame):
        return pd.concat(
            [top, bottom if frames else pd.DataFrame(dense(bottom), columns=top.columns)]
        )
    if sparse.issparse(top) or sparse.issparse(bottom):
        return sparse.vstack([sparse.csr_array(top), sparse.csr_array(bottom)])
    is_mapped = isinstance(top, np.memmap) or isinstance(bottom, np.memmap)
    if is_mapped and all(
        isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in (top, bottom)
    ):
        return Joined(top, bottom)
    return np.concatenate([top, bottom])


def without_weightless(table: Table, weights: np.ndarray | None) -> tuple[Table, np.ndarray | None]:
    """Drop the rows of weight 0, so that they cannot set a column's type, labels or scale."""
    if weights is None or weights.all():
        return table, weights
    rows = np.flatnonzero(weights)
    is_mapped = isinstance(table, np.memmap | Joined) and table.dtype.kind in "biuf"
    return Subset(table, rows) if is_mapped else take(table, rows), weights[rows]


def take(table: Table, rows: slice | np.ndarray) -> Table:
    if isinstance(table, np.ndarray) and not isinstance(rows, slice) and table.flags.c_contiguous:
        is_large = len(rows) * table.shape[1] > _CELLS_FOR_THREADS
        if is_large and table.dtype in _GATHERED_BY_TORCH and table.flags.writeable:
            return torch.from_numpy(table).index_select(0, torch.from_numpy(rows)).numpy()
        return np.asarray(table).take(rows, 0)  # several times faster than indexing
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def dense(matrix: Table) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def spans(n_rows: int, cells_a_row: int, multiple: int = 1) -> Iterator[slice]:
    """Consecutive rows, few enough at a time to keep memory flat."""
    size = max(1, _CELLS_AT_ONCE // cells_a_row // multiple) * multiple
    return (slice(first, first + size) for first in range(0, n_rows, size))


def stored_values(matrix: Table) -> Iterator[np.ndarray]:
    """Every value of a numeric matrix at least once, in chunks."""
    if sparse.issparse(matrix):
        if matrix.nnz < matrix.shape[0] * matrix.shape[1]:
            yield np.zeros(1, matrix.dtype)
        yield from (matrix.data[span] for span in spans(matrix.nnz, 1))
    else:
        yield from (np.asarray(matrix[span]) for span in spans(*matrix.shape))


def singles(values: np.ndarray, writable: bool = True) -> np.ndarray:
    """As contiguous float32. What overflows becomes infinite, and is refused later."""
    if values.dtype == np.float32 and values.flags["CARRAY" if writable else "C"]:
        return values
    with np.errstate(over="ignore"):
        return np.array(values, np.float32, order="C")


def survey_table(table: Table) -> Survey | None:
    """Of all the values of a numeric matrix, as float32. None for any other table."""
    if isinstance(table, pd.DataFrame) or table.dtype.kind not in "biuf":
        return None
    parts = (survey(singles(values, writable=False)) for values in stored_values(table))
    lows, highs, *flags = zip(*parts, strict=True)
    return Survey(min(lows), max(highs), *map(any, flags))


def value_range(matrix: Table) -> tuple[float, float]:
    """The least and the greatest value, NaN aside. Infinite values are refused."""
    ends = [(np.fmin.reduce(x, None), np.fmax.reduce(x, None)) for x in stored_values(matrix)]
    lows, highs = np.array(ends, float).T
    low, high = float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))
    if np.isinf(low) or np.isinf(high):
        raise ValueError("The data holds infinity. Replace it with NaN to mark a missing value.")
    return low, high
