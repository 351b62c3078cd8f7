"""Turn the cells of a text file or a worksheet into a data frame or an array."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from .columns import Cells, Column, convert, find_decimal, holds_numbers, with_gaps
from .layout import Grid
from .options import kept_columns, positions
from .values import Data, as_numbers, compact, fits_array

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class Table(NamedTuple):
    data: Data
    places: list[int]  # For each column of the data, its position in the file.
    decimal: str


def as_table(grid: Grid) -> Table:
    header, names = grid.layout.header, grid.layout.names
    parts, options = grid.columns, grid.options
    if header and options.header is None:
        _refuse_repeated_header(header, grid)
    verbatim = positions(options.text, names, "text")
    kept = [
        i
        for i in kept_columns(names, options)
        if not header or header[i].strip() or not _is_margin(parts[i], i)
    ]
    if not kept:
        raise ValueError("The option 'ignore' leaves no column. Ignore fewer.")
    name, count = Counter(names[i] for i in kept).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} columns are named {name!r}. Rename them, or drop them by position with "
            "the option 'ignore'."
        )
    if all(parts[i].dtype.kind in "iu" for i in kept):  # A wide table is slow column by column.
        numbers = np.array([parts[i] for i in kept], np.int64 if header else None).T
        if header is None:
            return Table(compact(numbers), kept, ".")
        return Table(pd.DataFrame(numbers, columns=[names[i] for i in kept], copy=False), kept, ".")
    texts = {
        i: Column.from_cells(names[i], parts[i], options, i in verbatim)
        for i in kept
        if not holds_numbers(parts[i])
    }
    decimal = find_decimal(list(texts.values()), options)
    columns = {
        names[i]: convert(texts[i], decimal, grid.lines) if i in texts else with_gaps(parts[i])
        for i in kept
    }
    frame = pd.DataFrame(columns, copy=False)
    if _is_summary([str(cells[-1]) for cells in parts], frame):
        raise ValueError(f"Line {grid.lines[-1]} sums up the rows above it. Remove it.")
    is_array = header is None and fits_array(frame)
    return Table(compact(as_numbers(frame)) if is_array else frame, kept, decimal)


def _refuse_repeated_header(header: list[str], grid: Grid) -> None:
    same = np.ones(len(grid.lines), bool)
    for name, cells in zip(header, grid.columns, strict=True):
        if not name:
            same &= pd.isna(cells) | np.asarray(cells == name)
        elif holds_numbers(cells):
            same &= cells == pd.to_numeric(name, errors="coerce")
        else:
            same &= np.asarray(cells == name)
        if not same.any():
            return
    line = grid.lines[int(same.argmax())]
    raise ValueError(
        f"Line {line} repeats the header. Remove it, or set the option 'header' if it is data."
    )


def _is_summary(last: list[str], frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled as a total or a mean, and its numbers bear that out."""
    if len(frame) < 3 or not any(_SUMMARY.fullmatch(cell.strip()) for cell in last):
        return False
    numbers = frame.select_dtypes("number").astype(float)
    above, figures = numbers.iloc[:-1], numbers.iloc[-1]
    filled = figures.notna()
    fits = np.isclose(figures, [above.sum(), above.mean()], rtol=1e-3)
    return bool(filled.any() and fits[:, filled].any(axis=0).all())


def _is_margin(cells: Cells, position: int) -> bool:
    """Whether an unnamed column is empty, or holds the row numbers that pandas and R add."""
    if holds_numbers(cells):
        is_whole = cells.dtype.kind in "iu" and cells.min() >= 0
        return bool(position == 0 and is_whole and pd.Index(cells).is_unique)
    values = set(map(str.strip, pd.Series(cells).fillna("")))
    numbering = position == 0 and len(values) == len(cells) and all(map(str.isdecimal, values))
    return numbering or values == {""}
