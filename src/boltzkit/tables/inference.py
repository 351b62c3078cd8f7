"""Find the schema of training data."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..backends.cpu.survey import Survey
from ..units import Gaussian
from . import alphabets
from . import columns as typed
from .columns import IGNORED, Column, Hints
from .containers import Table, holds_sequences, is_letters, spans, take
from .families import Alignment
from .levels import is_coded_alignment
from .numbers import Extent, fit_numbers
from .order import RowOrder
from .ordered import fit_levels
from .ordered_schema import OrderedSchema
from .schema import Schema, sort_key

_CELLS_FOR_NUMBERS = 2**22
_FEWEST_SURE_ROWS = 50
_LARGEST = 1e100  # Its square, and a sum of many such, still fit a float64.


class IgnoredColumnWarning(UserWarning):
    """A column cannot be modelled and is left out."""


def _of_letters(X: Any, letters: np.ndarray, hints: Hints) -> Schema:
    if isinstance(X, Alignment):
        return Schema.of_sequences(X.alphabet, X.sites, hints)
    counts, n_sites = alphabets.letter_counts(letters), letters.shape[1]
    alphabet = alphabets.of_strings(counts) if hints.has_new_rules else None
    columns = typed.of_letters(alphabet.letters if alphabet else "".join(counts), n_sites, hints)
    container = "sequences" if holds_sequences(X) else "array"
    return Schema(container, columns, np.arange(n_sites), None, alphabet)


def _order_unstated(columns: list[Column], hints: Hints) -> None:
    """Beside an ordered column, numbers of no stated type are ordered too."""
    stated = hints.visible if isinstance(hints.visible, Mapping) else {}
    gaussian = {str(name) for name, kind in stated.items() if kind in ("gaussian", Gaussian)}
    for column in columns:
        if column.type == "gaussian" and str(column.name) not in gaussian:
            column.type = "ordered"


def infer_schema(
    X: Any, table: Table, found: Survey | None, hints: Hints, order: RowOrder
) -> Schema:
    """The schema of the training data `X`, whose rows are `table` and whose survey is `found`."""
    if is_letters(table):
        return _of_letters(X, table, hints)
    may_be_coded = hints.visible == "auto" and hints.has_new_rules
    if is_coded := may_be_coded and is_coded_alignment(table, found, order):
        hints = hints._replace(visible="categorical")
    container = "frame" if isinstance(table, pd.DataFrame) else "array"
    if container == "frame":
        columns = typed.of_frame(table, hints)
    elif found is not None:
        columns = typed.of_matrix(table, found, hints)
    else:
        columns = typed.of_frame(pd.DataFrame(table).infer_objects(), hints)
        for column in columns:
            column.dtype = "object"
    if any(column.type == "ordered" for column in columns):
        _order_unstated(columns, hints)
    if is_coded:
        columns = typed.with_shared_levels(columns)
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
    schema = Schema(container, columns, places, None)
    if not schema.has_real:
        return schema
    sure = not hints.is_first_chunk or table.shape[0] >= _FEWEST_SURE_ROWS
    extent = Extent.of(_real_parts(schema, table))
    if "ordered" in (kinds := {column.type for column in schema.modelled}):
        if "gaussian" in kinds:
            raise ValueError(
                "A model's numbers are all ordered or all Gaussian. State one type for them all."
            )
        return _with_levels(schema, _sample(schema, table, order), extent)
    numbers, by_atoms = fit_numbers(_sample(schema, table, order), extent, sure)
    discrete, real = np.split(places, [schema.n_discrete])
    return Schema(container, columns, np.concatenate([discrete, real[by_atoms]]), numbers)


def _with_levels(schema: Schema, sample: np.ndarray, extent: Extent) -> OrderedSchema:
    levels = [fit_levels(*column) for column in zip(sample.T, extent.low, extent.high, strict=True)]
    by_size = np.argsort(list(map(len, levels)), kind="stable")
    discrete, real = np.split(schema.places, [schema.n_discrete])
    places, levels = np.concatenate([discrete, real[by_size]]), [levels[i] for i in by_size]
    return OrderedSchema(schema.container, schema.columns, places, None, levels=levels)


def widened(schema: Schema, table: Table, order: RowOrder) -> Schema:
    """The schema, with the range of each number extended to these further training rows."""
    if schema.numbers is None:
        return schema
    extent = Extent.of(_real_parts(schema, table))
    sample = _sample(schema, table, order)
    return replace(schema, numbers=schema.numbers.widened(extent, sample))


def _real_codes(schema: Schema, table: Table) -> np.ndarray:
    return schema.codes(table)[:, schema.n_discrete :].astype(np.float64)


def _sample(schema: Schema, table: Table, order: RowOrder) -> np.ndarray:
    rows = order.typical(max(1024, _CELLS_FOR_NUMBERS // table.shape[1]))
    return _real_codes(schema, take(table, rows))


def _real_parts(schema: Schema, table: Table) -> Iterator[np.ndarray]:
    for span in spans(*table.shape):
        part = _real_codes(schema, take(table, span))
        if (is_wild := np.abs(part) > _LARGEST).any():
            row, place = np.argwhere(is_wild)[0]
            name, value = schema.modelled[schema.n_discrete + place].name, part[row, place]
            row = table.index[span][row] if isinstance(table, pd.DataFrame) else span.start + row
            raise ValueError(
                f"Column {name!r} has {'infinity' if np.isinf(value) else value} in row {row}, and "
                f"the limit is {_LARGEST:g}. Replace it with NaN if it marks a missing value, or "
                "rescale the column."
            )
        yield part
