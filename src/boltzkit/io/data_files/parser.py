"""Split delimited text with pandas' parser, and name the faults that it would mend in silence."""

import io
import re
import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .columns import MISSING, Cells
from .layout import Row

# pandas pads a short row with empty cells. A last cell of our own shows where each row ended.
_END = "\x1e"
_UNUSED, _STAND_IN = "\x1f", "\x1d"
# Before pandas 3.1, the default could be wrong in the last digit.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


def prepared(text: str, delimiter: str, line: int) -> tuple[str, str]:
    """Return the text and its delimiter as pandas can split them. `line` numbers the first line."""
    if any(mark in text for mark in (_END, _UNUSED, _STAND_IN)):
        raise ValueError("The file holds control characters (codes 29 to 31). Remove them.")
    if not delimiter.isascii():  # The parser takes a single byte.
        text = re.sub(f'("[^"]*")|{delimiter}', lambda found: found[1] or _STAND_IN, text)
        delimiter = _STAND_IN
    if '"' not in text or _has_tidy_quotes(text, delimiter):
        return text, delimiter
    edges = re.escape(delimiter) + r"\n"

    def unpadded(cell: re.Match[str]) -> str:
        if cell[2] is None:  # pandas would read on to the next quote, and swallow whole rows.
            number = line + text.count("\n", 0, cell.start())
            raise ValueError(
                f"Line {number} cannot be split into cells, as a quote is not closed where its "
                "cell ends. Correct the quotes, or set the option 'delimiter'."
            )
        return cell[1] + cell[2]

    quoted_cell = rf'(?<![^{edges}]) *+("(?:[^"]++|"")*+)(?:(") *(?=[{edges}]))?'
    return re.sub(quoted_cell, unpadded, text), delimiter


def _has_tidy_quotes(text: str, delimiter: str) -> bool:
    """Whether quotes come in pairs, and each pair has the edge of a cell on both sides."""
    codes = np.frombuffer(text.encode(), np.uint8)  # Before the first comes the last, a newline.
    quotes = np.flatnonzero(codes == ord('"'))
    outside = codes[quotes[::2] - 1].tobytes() + codes[quotes[1::2] + 1].tobytes()
    return len(quotes) % 2 == 0 and not outside.translate(None, f'\n"{delimiter}'.encode())


def split_rows(text: str, delimiter: str, line: int) -> list[Row]:
    """Return the rows of lines that may differ in length. `line` is the first one's number."""
    # With the delimiter as its line end, pandas returns all cells in a single column.
    row_end = delimiter + _END + delimiter
    cells = _parse(
        text.replace("\n", row_end).encode(),
        sep=_UNUSED,
        lineterminator=delimiter,
        names=[0],
        dtype=object,
        na_filter=False,
        skip_blank_lines=delimiter == " ",
    )[0].to_numpy()
    rows, has_quotes = [], '"' in text
    for before, end in pairwise([-1, *np.flatnonzero(cells == _END).tolist()]):
        row = cells[before + 1 : end].tolist()
        n_breaks = "".join(row).count(_END) if has_quotes else 0
        rows.append(Row(line, [cell.replace(row_end, "\n") for cell in row] if n_breaks else row))
        line += 1 + n_breaks
    return rows


def split_columns(
    content: bytes, delimiter: str, width: int, as_text: set[int], trim: bool
) -> list[Cells] | None:
    """Return the columns, as numbers where pandas finds only numbers and gaps.

    The result is None unless each line is one row of `width` cells. `trim` drops left padding.
    """
    row_end = f"{delimiter}{_END}\n".encode()
    marked = content.replace(b"\n", row_end)
    frame = _parse(
        marked,
        sep=delimiter,
        names=range(width + 1),
        usecols=range(width + 1),
        dtype=dict.fromkeys(as_text, object),
        keep_default_na=False,
        na_values={i: MISSING for i in range(width) if i not in as_text},
        skipinitialspace=trim or delimiter == " ",
    )
    n_lines = (len(marked) - len(content)) // (len(row_end) - 1)
    if (frame.pop(width) == _END).sum() != n_lines:
        return None
    return [column.values for _, column in frame.items()]


def _parse(content: bytes, **settings: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # A column of mixed types is asked for again, as text.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(io.BytesIO(content), header=None, index_col=False, **_EXACT, **settings)
