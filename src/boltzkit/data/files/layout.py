"""Find the table among the rows of a file: below its title, and with or without a header."""

from collections import Counter
from typing import NamedTuple

from boltzkit.data.files.columns import MISSING_NUMBER
from boltzkit.data.files.header import Verdict, judge
from boltzkit.data.files.numbers import is_number
from boltzkit.data.files.options import Options

LONGEST_TITLE = 100


class Row(NamedTuple):
    line: int
    cells: list[str]


def find_table(rows: list[Row], options: Options) -> tuple[list[str] | None, list[Row]]:
    """Return the header, if there is one, and the rows of data, all equally long."""
    rows = [row for row in rows if any(map(str.strip, row.cells))]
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
        return None, rows
    if not rest:
        raise ValueError(f"There are no rows below the header on line {first.line}.")
    if options.header is None and (again := [r.line for r in rest if r.cells == first.cells]):
        raise ValueError(
            f"Line {again[0]} repeats the header. Remove it, or set the option 'header' if it "
            "is data."
        )
    return [cell.strip() for cell in first.cells], rest


def _title_length(rows: list[Row], width: int, options: Options) -> int:
    """Count the rows above the table."""
    head = [row.cells for row in rows[:LONGEST_TITLE]]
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
