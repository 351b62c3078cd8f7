"""Find the schema of training data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..kernels.cpu.survey import Survey
from . import columns as typed
from .columns import IGNORED, Visible
from .containers import (
    Table,
    holds_sequences,
    spans,
    take,
)
from .numbers import Numbers, fit_numbers
from .order import RowOrder
from .schema import Schema, sort_key

_CELLS_FOR_NUMBERS = 2**22
_FEWEST_SURE_ROWS = 50


class IgnoredColumnWarning(UserWarning):
    """A column cannot be modelled and is left out."""


def infer_schema(
    X: Any,
    table: Table,
    found: Survey | None,
    visible: Visible,
    order: RowOrder,
    partial: bool = False,
) -> Schema:
    """The schema of training data. `table` is `as_table(X)`, and `found` is its survey."""
    container = "frame" if isinstance(table, pd.DataFrame) else "array"
    if container == "array" and table.dtype.kind not in "biuf" and table.dtype != "U1":
        columns = typed.of_frame(pd.DataFrame(table).infer_objects(), visible)
        for column in columns:
            column.dtype = "object"
    elif container == "frame":
        columns = typed.of_frame(table, visible, partial)
    else:
        columns = typed.of_array(table, found, visible)
    if left_out := [
        f"{c.name!r} ({c.reason})" for c in columns if c.reason not in ("", "as asked")
    ]:
        warnings.warn(
            f"Left out of the model: {', '.join(left_out)}. To keep a column, state its type in "
            "`visible`.", IgnoredColumnWarning, stacklevel=4,
        )  # fmt: skip
    kept = [i for i, column in enumerate(columns) if column.type != IGNORED]
    if not kept:
        raise ValueError("No column can be modelled. State the types in `visible`.")
    places = np.array(sorted(kept, key=lambda i: sort_key(columns[i])))
    container = "sequences" if holds_sequences(X) else container
    schema = Schema(container, columns, places, None)
    if not schema.has_real:
        return schema
    sure = not partial or table.shape[0] >= _FEWEST_SURE_ROWS
    numbers, by_atoms = _fit_numbers(schema, table, order, sure)
    discrete, real = np.split(places, [schema.n_discrete])
    return Schema(container, columns, np.concatenate([discrete, real[by_atoms]]), numbers)


def _fit_numbers(
    schema: Schema, table: Table, order: RowOrder, sure: bool
) -> tuple[Numbers, np.ndarray]:
    def real(rows: Any) -> np.ndarray:
        codes = schema.checked(schema.codes(take(table, rows))).codes
        return codes[:, schema.n_discrete :].astype(np.float64)

    low, high, whole = np.inf, -np.inf, True
    for span in spans(*table.shape):
        part = real(span)
        low, high = np.fmin(low, np.fmin.reduce(part)), np.fmax(high, np.fmax.reduce(part))
        whole = whole & ~(np.floor(part) < part).any(0)
    # Every float above 2^53 is whole.
    whole = whole & (np.maximum(np.abs(low), np.abs(high)) < 2.0**50)
    sample = real(order.typical(max(1024, _CELLS_FOR_NUMBERS // table.shape[1])))
    return fit_numbers(sample, np.asarray(low), np.asarray(high), np.asarray(whole), sure)
