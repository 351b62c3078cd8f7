"""Sparse and Arrow columns, as the plain ones that they stand for."""

from typing import Any

import numpy as np
import pandas as pd


def from_arrow(table: Any) -> pd.DataFrame:
    """By default, whole numbers with a null would become floats and lose their last digits."""
    import pyarrow

    def nullable(kind: Any) -> Any:
        if not pyarrow.types.is_integer(kind):
            return None
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))

    arrow = pyarrow.table(table)
    frame = arrow.to_pandas()
    for i, name in enumerate(frame.columns):
        column = arrow[str(name)]
        if column.null_count and nullable(column.type):
            frame.isetitem(i, column.to_pandas(types_mapper=nullable).array)
    return frame


def plain_column(series: pd.Series) -> pd.Series:
    """The same values, in a dtype that pandas can compute with and write new values to."""
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow

        if pyarrow.types.is_dictionary(dtype.pyarrow_dtype):
            return pyarrow.array(series).to_pandas().set_axis(series.index)
        if pyarrow.types.is_decimal(dtype.pyarrow_dtype):
            return pd.Series(series.to_numpy(object, na_value=np.nan).astype(float), series.index)
    return series
