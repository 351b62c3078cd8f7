"""Results in the user's own form: labels, dtypes and containers."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .alphabets import joined
from .codes import as_dtype, series_of, values_of
from .columns import Column
from .containers import Table, dense, is_letters
from .frames import plain_column
from .schema import Schema


def present(schema: Schema, codes: np.ndarray, soft: bool = False, like: Table = None) -> Any:
    """Whole rows, without the ignored columns.

    `soft` values need not fit an integer dtype. A frame takes the index of `like`.
    """

    def series(column: Column, values: np.ndarray) -> pd.Series:
        return pd.Series(values) if soft and column.labels is None else series_of(column, values)

    pairs = ((schema.modelled[i], codes[:, i]) for i in schema.in_users_order)
    if schema.container == "frame":
        frame = pd.DataFrame({column.name: series(column, values) for column, values in pairs})
        return frame.set_axis(like.index) if isinstance(like, pd.DataFrame) else frame
    dtype = np.dtype(schema.columns[0].dtype)
    if soft and dtype.kind in "biu":
        dtype = np.dtype(float)
    if schema.is_plain:
        return as_dtype(codes, dtype)
    if schema.is_uniform:
        rows = np.ascontiguousarray(as_dtype(values_of(schema.columns[0], codes), dtype))
    else:
        rows = np.column_stack([as_dtype(values_of(column, x), dtype) for column, x in pairs])
    return joined(rows) if schema.container == "sequences" else rows


def _fill_series(series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.type is Decimal:
        digits = series.dtype.pyarrow_dtype.scale
        values = np.array([round(Decimal(value), digits) for value in values.tolist()], object)
    elif (plain := plain_column(series)) is not series:
        return _like(series, _fill_series(plain, gaps, values))
    if isinstance(series.dtype, pd.CategoricalDtype):
        by_text = {str(category): category for category in series.dtype.categories}
        values = np.array([by_text.get(str(value), value) for value in values], object)
        series = series.cat.add_categories([x for x in pd.unique(values) if str(x) not in by_text])
    elif series.dtype.kind == "f" and values.dtype.kind in "iuf":
        values = values.astype(getattr(series.dtype, "numpy_dtype", series.dtype))
    filled, kinds = series.copy(), series.dtype.kind + values.dtype.kind
    if kinds in ("fO", "fb"):  # An all-NaN column is float, whatever it stands for.
        filled = series.astype(object)
    try:
        filled.iloc[np.flatnonzero(gaps)] = values
    except (TypeError, ValueError):  # A column of whole numbers cannot hold a fraction.
        filled = series.astype(object)
        filled.iloc[np.flatnonzero(gaps)] = values
    return filled if filled.dtype == series.dtype else filled.infer_objects()


def _like(given: pd.Series, filled: pd.Series) -> pd.Series:
    """A filled column, stored as the sparse or dictionary column that was given."""
    if isinstance(given.dtype, pd.SparseDtype):
        return filled.astype(pd.SparseDtype(filled.dtype, given.dtype.fill_value))
    import pyarrow

    return pd.Series(pd.arrays.ArrowExtensionArray(pyarrow.array(filled)), given.index)


def fill(schema: Schema, table: Table, codes: np.ndarray) -> Any:
    """A copy of the table whose missing cells, and no others, come from the codes."""
    positions = schema.positions(table)
    if isinstance(table, pd.DataFrame):
        frame, missing = table.copy(), table.isna().to_numpy(bool)
        for i, (column, position) in enumerate(zip(schema.modelled, positions, strict=True)):
            gaps = missing[:, position]
            if gaps.any():
                values = values_of(column, codes[gaps, i])
                frame.isetitem(position, _fill_series(frame.iloc[:, position], gaps, values))
        return frame
    if schema.container == "frame":
        names = [column.name for column in schema.columns]
        names = names if table.shape[1] == len(names) else [names[i] for i in sorted(schema.places)]
        return fill(schema, pd.DataFrame(dense(table), columns=names).infer_objects(), codes)
    rows = np.array(dense(table))
    missing = pd.isna(rows)
    if schema.alphabet and is_letters(rows):
        unknown = np.isnan(schema.codes(rows))
        row, site = unknown.nonzero()
        rows[row, positions[site]] = values_of(schema.columns[0], codes[unknown])
    elif schema.is_uniform:
        rows[missing] = values_of(schema.columns[0], codes[missing])
    for i in () if schema.is_uniform else np.flatnonzero(missing.any(0)[positions]).tolist():
        gaps = missing[:, positions[i]]
        rows[gaps, positions[i]] = values_of(schema.modelled[i], codes[gaps, i])
    return joined(rows) if schema.container == "sequences" else rows
