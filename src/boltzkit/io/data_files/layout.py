"""Find the table among the rows of a file: below its title, and with or without a header."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .columns import FEWEST_MEASUREMENTS, MISSING_NUMBER, Cells, mostly_numbers
from .formulas import unguarded
from .header import Verdict, judge
from .numbers import is_number
from .options import Options, listing, numbered, positions

_LONGEST_TITLE = 100
TOP_ROWS = 2 * _LONGEST_TITLE + 1  # Most of these belong to the table, and so they show its layout.
_IN_BRACKETS = re.compile(r"[(\[].*[)\]]")
# A cell such as "<5" or "3+" is a stray value, but "1/s" and "10^9" are units.
_UNIT = re.compile(r"(?![<>=~\u2264\u2265 ]*[-+$€£(]*[.,]?\d).+|.*[/^].*")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    """What the top of a table shows."""

    names: list[str]  # Columns that the header does not name are numbered.
    header: list[str] | None  # As it is spelled in the file.
    units: list[str] | None
    rows: list[Row]  # The first rows of data, all equally long.

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def top_columns(self) -> list[tuple[str, ...]]:
        return list(zip(*(row.cells for row in self.rows[:TOP_ROWS]), strict=True))


@dataclass(frozen=True)
class Grid:
    """A table's cells, before they are given types."""

    layout: Layout
    columns: list[Cells]
    lines: Sequence[int]  # Where each row stands in the file.
    options: Options  # With what the file itself has settled, such as its delimiter.


def find_layout(top: list[Row], options: Options) -> Layout:
    rows = _filled(top)
    if not rows:
        raise ValueError("The file holds no rows.")
    # The last of equally common lengths wins, as titles come first.
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    # Delimiters at the ends of the lines make no column.
    width = min(width, max(extent(row.cells) for row in rows))
    start = 0 if options.skip_rows is not None else _title_length(rows, width, options)
    titled, rows = start > 0, _rectangle(rows[start:], width)
    first, rest = rows[0], rows[1:]
    has_header = options.header
    if has_header is None:
        verdict = judge(first.cells, [row.cells for row in rest], options.missing)
        if verdict is Verdict.UNCLEAR:
            raise ValueError(
                f"Line {first.line} may hold column names or data. Say which with the option "
                "'header', or skip lines above the table with 'skip_rows'."
            )
        has_header = verdict is not Verdict.DATA
    if not has_header:
        if titled and width == 2 and options.delimiter == "," and _all_digits(rows):
            raise ValueError(
                "This may be one column with decimal commas, or two under a title. Set the "
                "option 'delimiter' to ';' for the first, or 'skip_rows' for the second."
            )
        return Layout(numbered(width), None, None, rows)
    if not rest:
        raise ValueError(f"There are no rows below the header on line {first.line}.")
    spelled = map(unguarded, first.cells) if options.is_text else first.cells
    names = [name.strip() or str(i) for i, name in enumerate(spelled)]
    below = Layout(names, first.cells, rest[0].cells, rest[1:])
    if below.rows and _holds_units(rest[0], below, options):
        warnings.warn(f"Line {rest[0].line} holds units, and is skipped.", stacklevel=2)
        return below
    return Layout(names, first.cells, None, rest)


def grid_of_rows(layout: Layout, rows: list[Row], options: Options) -> Grid:
    """Return the grid of the rows of data, which may still hold empty and ragged ones."""
    rows = _rectangle(_filled(rows), layout.width)
    cells = np.array([row.cells for row in rows], dtype=object, order="F")
    return Grid(layout, list(cells.T), [row.line for row in rows], options)


def _filled(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(map(str.strip, row.cells))]


def _holds_units(row: Row, below: Layout, options: Options) -> bool:
    """Whether the row under the header has words above the numbers, and nothing else."""
    cells, absent = list(map(str.strip, row.cells)), MISSING_NUMBER.union(options.missing)
    if any(map(is_number, cells)) or row.cells == below.header:
        return False
    units, others, is_measured = [], [], False
    as_text = positions(options.text, below.names, "text")
    for i, (cell, column) in enumerate(zip(cells, below.top_columns, strict=True)):
        values = list(map(str.strip, column))
        if cell in absent:
            continue
        if cell in values:
            return False
        if i not in as_text and _UNIT.fullmatch(cell) and mostly_numbers(values, absent):
            units.append(cell)
            is_measured |= len(set(values)) >= FEWEST_MEASUREMENTS
        elif not _IN_BRACKETS.fullmatch(cell):
            others.append(cell)
    if others and len(units) > 1:
        raise ValueError(
            f"Line {row.line} may hold units or data: it has {listing(units)} above numbers. "
            "If it holds units, remove it. If it is data, add these to the option 'missing'."
        )
    # A lone word above a few distinct numbers may be a category, as in "many", 1, 2, 3.
    return not others and (len(units) > 1 or is_measured or any(map(_IN_BRACKETS.fullmatch, units)))


def _title_length(rows: list[Row], width: int, options: Options) -> int:
    """Count the rows above the table."""
    head = [row.cells for row in rows[:_LONGEST_TITLE]]
    full = next(
        (i for i, cells in enumerate(head) if len(cells) >= width >= extent(cells) > width / 2), 0
    )
    if full == 0:
        return 0
    below = [row.cells for row in rows[full + 1 :]]
    if judge(head[full][:width], below, options.missing) is Verdict.NAMES:
        return full
    # With no clear header below it, a short row could be data. Only a remark is safe to skip.
    seen = MISSING_NUMBER.union(cells[0].strip() for cells in below)
    for i, cells in enumerate(head[:full]):
        text = cells[0].strip()
        lone = extent(cells) == 1 and text not in seen and not is_number(text)
        if not lone and not text.startswith("#"):
            return i
    return full


def _rectangle(rows: list[Row], width: int) -> list[Row]:
    ragged = [row for row in rows if len(row.cells) < width or extent(row.cells) > width]
    if ragged:
        line, count = ragged[0].line, len(ragged[0].cells)
        more = f" ({len(ragged)} lines differ)" if len(ragged) > 1 else ""
        raise ValueError(
            f"Line {line} has {count} cell{'s' * (count > 1)} where most have {width}{more}. "
            "Correct the file, or set the option 'delimiter' or 'skip_rows'."
        )
    return [row if len(row.cells) == width else Row(row.line, row.cells[:width]) for row in rows]


def extent(cells: list[str]) -> int:
    """Count the cells up to the last that is filled."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _all_digits(rows: list[Row]) -> bool:
    return all(cell.lstrip("-").isdecimal() for row in rows for cell in row.cells)
