"""Turn the rows of a text file or a worksheet into a data frame or an array."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from boltzkit.data.files.columns import Column, convert, find_decimal
from boltzkit.data.files.layout import Row, find_table
from boltzkit.data.files.options import Options, kept_columns, numbered, positions
from boltzkit.data.files.values import Data, as_numbers, compact

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def parse_table(rows: list[Row], options: Options) -> Data:
    header, rows = find_table(rows, options)
    grid = np.array([row.cells for row in rows], dtype=object, order="F")
    names = numbered(grid.shape[1])
    if header:
        names = [name or number for name, number in zip(header, names, strict=True)]
    verbatim = positions(options.text, names, "text")
    columns = [
        Column.from_cells(names[i], grid[:, i], options.missing, i in verbatim)
        for i in kept_columns(names, options)
        if not header or header[i] or not _is_margin(grid[:, i], i)
    ]
    if not columns:
        raise ValueError("The option 'ignore' leaves no column. Ignore fewer.")
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} columns are named {name!r}. Rename them, or drop them by position with "
            "the option 'ignore'."
        )
    decimal, lines = find_decimal(columns, options), [row.line for row in rows]
    frame = pd.DataFrame({column.name: convert(column, decimal, lines) for column in columns})
    if _is_summary(rows[-1], frame):
        raise ValueError(f"Line {rows[-1].line} sums up the rows above it. Remove it.")
    if header is None and all(dtype.kind in "if" for dtype in frame.dtypes):
        return compact(as_numbers(frame))
    return frame


def _is_summary(last: Row, frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled as a total or a mean, and its numbers bear that out."""
    if len(frame) < 3 or not any(_SUMMARY.fullmatch(cell.strip()) for cell in last.cells):
        return False
    numbers = frame.select_dtypes("number").astype(float)
    above, figures = numbers.iloc[:-1], numbers.iloc[-1]
    filled = figures.notna()
    fits = np.isclose(figures, [above.sum(), above.mean()], rtol=1e-3)
    return bool(filled.any() and fits[:, filled].any(axis=0).all())


def _is_margin(cells: np.ndarray, position: int) -> bool:
    """Whether an unnamed column is empty, or holds the row numbers that pandas and R add."""
    values = set(map(str.strip, cells))
    numbering = position == 0 and len(values) == len(cells) and all(map(str.isdecimal, values))
    return numbering or values == {""}
