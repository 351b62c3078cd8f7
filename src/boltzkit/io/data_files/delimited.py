"""Read delimited text: CSV, TSV and their kin."""

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import parser
from .columns import Cells, holds_numbers
from .dialect import find_dialect, line_start
from .layout import TOP_ROWS, Grid, Layout, find_layout, grid_of_rows
from .numbers import is_whole
from .options import Options, positions
from .streams import content_name, read_text
from .tables import as_table
from .values import Data

_TOP_CHARACTERS = 30_000  # These follow the top rows, which are little of a narrow table.
_LONGEST_TITLE_LINE, _TOP_ROWS_IF_WIDE = 900, 60  # A wide table with no title needs few rows.
# Asking for such a column as text at once saves a second reading.
_CODE_OR_BOOLEAN = re.compile(r" *(0\d+|true|false)", re.IGNORECASE)
# Beside such a number, a point in another column may mark thousands.
_OTHER_MARKS = re.compile(rb",(?<=\d,)\d|\.\d{3}\.\d{3}")
_NUMERAL = re.compile(rb"\b\d")
_BYTES_AT_ONCE = 2**17  # A scan is quickest in pieces that fit the cache.


def read_text_table(path: Path, options: Options) -> Data:
    return as_table(split_text_table(path, options, verbatim=False)).data


def split_text_table(path: Path, options: Options, verbatim: bool) -> Grid:
    """Return the table's cells. Unless they must be `verbatim`, plain numbers come as numbers."""
    text = read_text(path, options.encoding)
    if not text.endswith("\n") or text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    delimiter, n_skipped = find_dialect(text, Path(content_name(path)).suffix.lower(), options)
    options, line = replace(options, delimiter=delimiter), n_skipped + 1
    text, mark = parser.prepared(text[line_start(text, n_skipped) :], delimiter, line)
    n_top = TOP_ROWS if text.find("\n") < _LONGEST_TITLE_LINE else _TOP_ROWS_IF_WIDE
    end = line_start(text, 1, line_start(text, n_top) + _TOP_CHARACTERS)
    try:
        top = parser.split_rows(text[:end], mark, line)
    except pd.errors.ParserError:  # The top ended inside a quoted cell.
        top = parser.split_rows(text, mark, line)
    layout = find_layout(top, options)
    first = layout.rows[0].line
    body = text[line_start(text, first - line) :].encode()
    del text  # The parser is quicker in memory that has been in use.
    filled, empty = _without_empty_lines(body, mark)
    is_plain = not (options.text or options.missing)
    columns = _single_digits(filled, mark, layout.width) if is_plain else None
    if columns is None:
        columns = _columns(filled, mark, layout, options, verbatim)
    if columns is None or _has_empty_row(columns, filled, mark):
        return grid_of_rows(layout, parser.split_rows(body.decode(), mark, first), options)
    lines: Any = np.delete(np.arange(len(columns[0]) + len(empty)), empty) + first
    return Grid(layout, columns, lines, options)


def _without_empty_lines(body: bytes, mark: str) -> tuple[bytes, list[int]]:
    """Also return which lines they were, from 0.

    One inside a quoted cell goes too. That cell keeps a line break, so the result is not used.
    """
    parts = re.split(rf"\n[ \t{re.escape(mark)}]*+(?=\n)".encode(), body)
    ends = itertools.accumulate(part.count(b"\n") + 1 for part in parts[:-1])
    return b"".join(parts), list(ends)


def _single_digits(body: bytes, mark: str, width: int) -> list[Cells] | None:
    """Return the columns of a table of bits or genotypes, whose digits stand at fixed places."""
    if len(body) % (2 * width) or body[2 * width - 1] != ord("\n"):
        return None
    ends = np.array([ord(mark)] * (width - 1) + [ord("\n")], np.uint16)
    digits = np.frombuffer(body, "<u2").reshape(-1, width) - (ends * 256 + ord("0"))
    return list(digits.astype(np.uint8, order="F").T) if digits.max() < 10 else None


def _columns(
    body: bytes, mark: str, layout: Layout, options: Options, verbatim: bool
) -> list[Cells] | None:
    """Let pandas convert the columns, and ask again, as text, for any that it may have spoiled."""
    if verbatim or options.missing or options.decimal == ",":
        return parser.split_columns(body, mark, layout.width, set(range(layout.width)), False)
    as_text = positions(options.text, layout.names, "text")
    for i, cells in enumerate(layout.top_columns):
        is_margin = layout.header and not layout.header[i].strip() and not cells[0].isdecimal()
        if is_margin or any(map(_CODE_OR_BOOLEAN.fullmatch, set(cells))):
            as_text.add(i)
    is_padded = any(cell.startswith(" ") for cell in layout.rows[0].cells)
    while columns := parser.split_columns(body, mark, layout.width, as_text, is_padded):
        if not (spoiled := _spoiled(columns, body, mark, options) - as_text):
            break
        as_text |= spoiled
    return columns


def _spoiled(columns: list[Cells], body: bytes, mark: str, options: Options) -> set[int]:
    """Return the columns whose values may differ from what their cells mean."""
    whole = {i for i, cells in enumerate(columns) if cells.dtype.kind == "i"}
    floats = {i for i, cells in enumerate(columns) if cells.dtype.kind == "f"}
    others = set(range(len(columns))) - whole - floats
    # Booleans have lost their spelling, and huge numbers their last digits.
    spoiled = {i for i in others if pd.api.types.infer_dtype(columns[i]) != "string"}
    if spoiled := spoiled | {i for i in floats if (np.abs(columns[i]) >= 2**53).any()}:
        return spoiled
    # Only text that shows a numeral near its top is worth a search.
    tops = {i: _joined(columns[i][:1000]) for i in others}
    texts = b"\n".join(_joined(columns[i]) for i in others if _NUMERAL.search(tops[i]))
    if not options.decimal and (mark == ";" or _OTHER_MARKS.search(texts)):
        spoiled = floats
    # A cell such as 007 is a code. Any that the text does not account for was converted.
    if _count_leading_zeros(body, mark) == _count_leading_zeros(texts, mark):
        return spoiled
    whole |= {i for i in floats if is_whole(np.nan_to_num(columns[i]))}
    return spoiled | (whole or floats)  # Codes are most likely among whole numbers.


def _joined(cells: Cells) -> bytes:
    return "\n".join(cells[~pd.isna(cells)].tolist()).encode()


def _count_leading_zeros(content: bytes, mark: str) -> int:
    count = int(content[:1] == b"0" and content[1:2].isdigit())
    codes = np.frombuffer(content, np.uint8)
    for start in range(0, len(codes), _BYTES_AT_ONCE):
        part = codes[start : start + _BYTES_AT_ONCE + 2]
        # Line ends, padding and quotes all come before the quote's own code.
        begins = (part[:-2] == ord(mark)) | (part[:-2] <= ord('"'))
        count += int(np.count_nonzero(begins & (part[1:-1] == ord("0")) & (part[2:] - 48 < 10)))
    return count


def _has_empty_row(columns: list[Cells], body: bytes, mark: str) -> bool:
    """pandas gives the same gaps for an empty row, which is no data, as for a row of NA."""
    rows = np.arange(len(columns[0]))
    for cells in filter(holds_numbers, columns):
        if not len(rows := rows[np.isnan(cells[rows])]):
            return False
    return bool(re.search(rf'\n(?:[^\S\n]|["{re.escape(mark)}])*+\n', body.decode()))
