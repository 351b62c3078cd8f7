"""Turn the rows of a text file or a worksheet into a data frame or an array."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from boltzkit.data.files.columns import (
    Cells,
    Column,
    convert,
    find_decimal,
    holds_numbers,
    with_gaps,
)
from boltzkit.data.files.layout import Row, find_table
from boltzkit.data.files.options import Options, kept_columns, numbered, positions
from boltzkit.data.files.values import Data, as_numbers, compact

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def parse_table(rows: list[Row], options: Options) -> Data:
    header, rows = find_table(rows, options)
    grid = np.array([row.cells for row in rows], dtype=object, order="F")
    return as_table(header, list(grid.T), [row.line for row in rows], rows[-1], options)


def _names(header: list[str] | None, width: int) -> list[str]:
    return [name or str(i) for i, name in enumerate(header)] if header else numbered(width)


def needed_as_text(header: list[str] | None, width: int, options: Options) -> set[int]:
    """The columns that `as_table` cannot take as numbers."""
    unnamed = {i for i, name in enumerate(header or ()) if not name}
    return unnamed | positions(options.text, _names(header, width), "text")


def as_table(
    header: list[str] | None, parts: list[Cells], lines: Sequence[int], last: Row, options: Options
) -> Data:
    """`parts` are the columns, and `lines` says where each row stands in the file."""
    names = _names(header, len(parts))
    verbatim = positions(options.text, names, "text")
    kept = [
        i
        for i in kept_columns(names, options)
        if not header or header[i] or not _is_margin(parts[i], i)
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
            return compact(numbers)
        return pd.DataFrame(numbers, columns=[names[i] for i in kept], copy=False)
    texts = {
        i: Column.from_cells(names[i], parts[i], options.missing, i in verbatim)
        for i in kept
        if not holds_numbers(parts[i])
    }
    decimal = find_decimal(list(texts.values()), options)
    frame = pd.DataFrame(
        {
            names[i]: convert(texts[i], decimal, lines) if i in texts else with_gaps(parts[i])
            for i in kept
        }
    )
    if _is_summary(last, frame):
        raise ValueError(f"Line {last.line} sums up the rows above it. Remove it.")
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


def _is_margin(cells: Cells, position: int) -> bool:
    """Whether an unnamed column is empty, or holds the row numbers that pandas and R add."""
    values = set(map(str.strip, cells.tolist()))
    numbering = position == 0 and len(values) == len(cells) and all(map(str.isdecimal, values))
    return numbering or values == {""}
