"""The three kinds of value that files hold, and the conversions between them."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ...tables.alphabets import letters_of
from .options import Options, kept_columns, numbered

type Data = np.ndarray | pd.DataFrame | scipy.sparse.csr_array

MOST_DENSE_CELLS = 10**7  # A larger sparse matrix stays sparse.
_MOST_WRITTEN_CELLS = 2**28  # Of a sparse matrix, in a format that holds every zero.


def as_data(data: Any) -> Data:
    """Return a data frame, a matrix of numbers or a 1-D array of sequences."""
    if isinstance(data, pd.DataFrame | pd.Series):
        data = pd.DataFrame(data).rename(columns=str)
    elif scipy.sparse.issparse(data) and math.prod(data.shape) > MOST_DENSE_CELLS:
        return scipy.sparse.csr_array(data)
    else:
        data = data.toarray() if hasattr(data, "toarray") else np.asarray(data)
        if data.dtype.kind in "biuf" and data.ndim:
            data = as_rows(data)
        elif data.ndim == 1 and all(isinstance(item, str) for item in data):
            data = np.array(data.tolist(), dtype=str)
            if len(set(map(len, data))) > 1:
                raise ValueError("The sequences differ in length. Align them, or give a frame.")
        elif data.ndim in (1, 2) and data.dtype.kind in "UO":
            data = pd.DataFrame(data).rename(columns=str).infer_objects()
        else:
            raise ValueError("Give a data frame, an array of real numbers or a list of sequences.")
    if data.size == 0:
        raise ValueError("There is no data to write.")
    return data


def dense_if_small(matrix: Any) -> Data:
    if math.prod(matrix.shape) <= MOST_DENSE_CELLS:
        return matrix.toarray(order="C")
    matrix = scipy.sparse.csr_array(matrix)
    matrix.sum_duplicates()
    return matrix


def as_rows(array: Any) -> Any:
    """Flatten all axes but the first."""
    if scipy.sparse.issparse(array):
        return array
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"The array has shape {array.shape}, so it holds no rows.")
    return array.reshape(len(array), -1)


def as_frame(data: Data) -> pd.DataFrame:
    """Number the columns of an array, or the sites of an alignment."""
    if isinstance(data, pd.DataFrame):
        return data
    data = letters_of(data) if data.ndim == 1 else as_numbers(data)
    return pd.DataFrame(data.view(np.uint8) if data.dtype == bool else data).rename(columns=str)


def as_numbers(data: Any) -> np.ndarray:
    if scipy.sparse.issparse(data):
        if math.prod(data.shape) > _MOST_WRITTEN_CELLS:
            raise ValueError(
                f"A sparse matrix of shape {data.shape} is too large for this format. "
                "Write to .npz or .mat."
            )
        return data.toarray()
    if isinstance(data, np.ndarray):
        if data.ndim == 1:
            raise ValueError("This format holds numbers only. Write sequences to .fasta or .csv.")
        return data
    for name, dtype in data.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(
                f"This format holds numbers only, and column {name!r} does not. "
                "Write to .csv, .xlsx or .parquet."
            )
    if (name := _rounded_column(data)) is not None:
        raise ValueError(
            f"An array of floats would round the large integers of column {name!r}. "
            "Write to .csv, .xlsx or .parquet."
        )
    if all(isinstance(dtype, np.dtype) for dtype in data.dtypes):
        return data.to_numpy(np.result_type(*set(data.dtypes)))
    return data.to_numpy(np.float64, na_value=np.nan)


def fits_array(frame: pd.DataFrame) -> bool:
    """Whether a frame has only numbers, and one array can hold them all unchanged."""
    return all(dtype.kind in "iuf" for dtype in frame.dtypes) and _rounded_column(frame) is None


def _rounded_column(frame: pd.DataFrame) -> str | None:
    """Return the first column of integers that would change in an array of the frame's numbers."""
    dtypes = set(frame.dtypes)
    if all(isinstance(x, np.dtype) for x in dtypes) and np.result_type(*dtypes).kind != "f":
        return None
    for name, column in frame.items():
        if column.dtype.kind in "iu" and column.dtype.itemsize == 8:
            values = column.array.to_numpy(float, na_value=0)
            if (np.abs(values) >= 2**53).any():
                return str(name)
    return None


def is_bare(frame: pd.DataFrame) -> bool:
    """Whether a frame is an array in all but type: numbers only, in numbered columns."""
    return list(frame.columns) == numbered(frame.shape[1]) and all(
        dtype.kind in "iuf" for dtype in frame.dtypes
    )


def compact(array: np.ndarray) -> np.ndarray:
    """Use the smallest type that changes no value."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.int8, np.int16, np.int32, np.float32):
            if dtype is np.float32 and array.dtype.kind in "iu":
                break
            small = array.astype(dtype, order="C")
            if np.array_equal(small, array, equal_nan=dtype is np.float32):
                return small
    return np.ascontiguousarray(array)


def without_ignored(array: Any, options: Options) -> Any:
    """Drop columns of an array."""
    if not options.ignore:
        # Indexing would load a memory-mapped array.
        return array
    kept = kept_columns(numbered(array.shape[1]), options)
    return array[:, kept] if scipy.sparse.issparse(array) else array.take(kept, axis=1)
