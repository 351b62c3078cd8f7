"""Excel workbooks."""

import datetime
import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from .layout import Grid, Row, find_layout, grid_of_rows
from .limits import check_size, size_limit
from .options import Options, pick
from .streams import parsing, unpacked_size
from .tables import as_table
from .values import Data, as_frame, is_bare

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_575, 16_384, 32_767
_EXACT_INTEGERS = 10**15  # Excel keeps 15 digits, so a longer integer is stored as text.
_BYTES_A_CELL, _FIX = 16, "delete any stray cells, or save the sheet as .csv"
_TIMES = datetime.datetime, datetime.date, datetime.time, datetime.timedelta


def read_excel(path: Path, options: Options) -> Data:
    return as_table(split_excel(path, options)[0]).data


def split_excel(path: Path, options: Options) -> tuple[Grid, np.ndarray]:
    """Return the table's cells as text, and a matrix of their values as they are stored."""
    options = replace(options, delimiter=None)
    sheets = _load(path, computed=False)
    name = pick(list(sheets), options.sheet, "sheet")
    cells = sheets[name]
    width = max(map(len, cells))
    check_size(_BYTES_A_CELL * len(cells) * width, path, _FIX)
    if formulas := [cell for row in cells for cell in row if cell.data_type == "f"]:
        cells = _load(path, computed=True).get(name, [])
        # A formula that gives empty text has no value either, but it has a type.
        known = {c.coordinate for row in cells for c in row if _has_result(c)}
        if unknown := [cell.coordinate for cell in formulas if cell.coordinate not in known]:
            raise ValueError(
                f"The formula in cell {unknown[0]} has no stored result. "
                "Open the file in a spreadsheet program and save it."
            )
    # Numbers that are stored as such must never be taken for "1.234", a thousand and more.
    if any(isinstance(cell.value, float) for row in cells for cell in row):
        options = replace(options, decimal=options.decimal or ".")
    values = np.array([[x.value for x in row] + [None] * (width - len(row)) for row in cells], "O")
    rows = [
        Row(line, [cell_text(value, options.decimal) for value in row])
        for line, row in enumerate(values.tolist(), 1)
    ]
    layout = find_layout(rows[options.skip_rows :], options)
    grid = grid_of_rows(layout, rows[layout.rows[0].line - 1 :], options)
    return grid, values[np.subtract(grid.lines, 1), : layout.width]


def encode_excel(data: Data, name: str) -> bytes:
    frame = as_frame(data)
    return encode_rows([] if is_bare(frame) else [list(frame.columns)], frame)


def encode_rows(above: Sequence[Sequence[Any]], frame: pd.DataFrame) -> bytes:
    """Return a workbook of the rows `above`, such as a header, and then the frame's."""
    if len(frame) > _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(f"A table of shape {frame.shape} is too large for Excel. Write to .csv.")
    below = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [[_storable(value) for value in row] for row in [*above, *below]]
    lacks_edge = all(row[-1] is None for row in rows)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("data")
    for row in rows:
        # Blank cells at the edge of a table would not count as part of it.
        if row[-1] is None and (lacks_edge or all(value is None for value in row)):
            row[-1] = "NA"
        sheet.append([_cell(sheet, value) for value in row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _load(path: Path, computed: bool) -> dict[str, list[Any]]:
    """Return the cells of each sheet that has any."""
    sheets, limit = {}, size_limit(path)
    check_size(unpacked_size(path, "Excel"), path, _FIX)
    with path.open("rb") as file, parsing("Excel"), warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving.
        warnings.simplefilter("ignore", UserWarning)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=computed).worksheets:
            # Some programs store a wrong size, which would cut the table.
            sheet.reset_dimensions()
            cells, width = [], 0
            for row in sheet.iter_rows():
                cells.append(row)
                # One stray cell far from the table makes a huge grid of a tiny file.
                if _BYTES_A_CELL * len(cells) * (width := max(width, len(row))) > limit:
                    break
            if any(cell.value is not None for row in cells for cell in row):
                sheets[sheet.title] = cells
    return sheets


def _has_result(cell: Any) -> bool:
    return cell.value is not None or cell.data_type != "n"


def cell_text(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _storable(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if value is None or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int) and abs(value) < _EXACT_INTEGERS:
        return value
    if type(value) in _TIMES and getattr(value, "tzinfo", None) is None:
        return value
    text = str(value)
    if ILLEGAL_CHARACTERS_RE.search(text) or len(text) > _LONGEST_TEXT:
        raise ValueError(f"Excel cannot hold the text {text[:40]!r}. Write to .csv instead.")
    return text or None


def _cell(sheet: Any, value: Any) -> Any:
    """openpyxl would store "=1+1" as a formula, and round a float to 16 digits."""
    if not isinstance(value, str | float):
        return value
    cell = WriteOnlyCell(sheet, str(value))
    cell.data_type = "s" if isinstance(value, str) else "n"
    return cell
