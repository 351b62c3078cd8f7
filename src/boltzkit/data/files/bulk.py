"""Split a well-formed table all at once: row by row, a large one takes up to 50 times as long.

pandas does the work. It is more lenient than `delimited` and `layout` are, and cannot name a bad
line, so at any doubt they get the file. The result is always the one that they would give.
"""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.data.files.columns import MISSING, MISSING_NUMBER, Cells, holds_numbers
from boltzkit.data.files.numbers import is_number, is_whole
from boltzkit.data.files.options import Options

# Before pandas 3.1, the default could be wrong in the last digit.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}
_MARKS = ",;\t| "


def split_columns(text: str, width: int, as_text: set[int], options: Options) -> list[Cells] | None:
    """Each column's numbers, if they need no closer look, and else its cells.

    `text` has a newline before and after each line.
    """
    mark = options.delimiter
    if mark is None or mark not in _MARKS:
        return None
    if options.missing or options.decimal == ",":
        as_text = set(range(width))
    content = text.encode()
    codes = np.frombuffer(content, np.uint8)
    n_rows = int(np.count_nonzero(codes == ord("\n"))) - 1
    if not as_text and (digits := _single_digits(codes[1:], n_rows, width, mark)) is not None:
        return list(digits.T)
    if not _is_rectangle(text, codes, n_rows * (width - 1), mark):
        return None

    def read(**choices: Any) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content), sep=mark, header=None, skiprows=1, skipinitialspace=True,
            skip_blank_lines=False, keep_default_na=False, low_memory=False, **_EXACT, **choices,
        )  # fmt: skip

    try:
        frame = read(na_values=list(MISSING))
    except (ValueError, OverflowError):
        return None
    if frame.shape != (n_rows, width):
        return None
    columns = [column.values for _, column in frame.items()]
    for doubtful in _doubts(codes, columns, as_text, mark):
        for i, column in read(usecols=doubtful, dtype=str).items() if doubtful else ():
            columns[i] = column.values
    return columns


def _single_digits(codes: np.ndarray, n_rows: int, width: int, mark: str) -> np.ndarray | None:
    """Bits and genotypes stand at fixed places."""
    if len(codes) != 2 * n_rows * width:
        return None
    ends = np.array([ord(mark)] * (width - 1) + [ord("\n")], np.uint16)
    digits = codes.view("<u2").reshape(n_rows, width) - (ends * 256 + ord("0"))
    return digits.astype(np.uint8, order="F") if digits.max() < 10 else None


def _is_rectangle(text: str, codes: np.ndarray, n_marks: int, mark: str) -> bool:
    """pandas refuses a long row, but pads a short or empty one and mends stray quotes."""
    if re.search(rf'\n(?:[^\S\n]|["{mark}])*+\n', text):
        return False
    if mark == " " and any(padding in text for padding in ("  ", " \n", "\n ")):
        return False
    is_mark = codes == ord(mark)
    if '"' in text:
        quotes = np.flatnonzero(is_quote := codes == ord('"'))
        outside = codes[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]
        if len(quotes) % 2 or not np.isin(outside, list(f'\n"{mark}'.encode())).all():
            return False
        is_mark &= ~np.logical_xor.accumulate(is_quote)
    return bool(np.count_nonzero(is_mark) == n_marks)


def _doubts(
    codes: np.ndarray, columns: list[Cells], as_text: set[int], mark: str
) -> Iterator[list[int]]:
    """The columns to read again as text. The caller replaces each lot before it takes the next."""

    def numeric() -> list[int]:
        return [i for i, column in enumerate(columns) if holds_numbers(column)]

    yield [i for i, column in enumerate(columns) if i in as_text or not _is_faithful(column)]
    texts = [column for column in columns if not holds_numbers(column)]
    if mark == ";" or any(map(_may_be_numbers, texts)):  # A point may then mark thousands.
        yield [i for i in numeric() if columns[i].dtype.kind == "f"]
    if not numeric() or not (n_codes := _count_leading_zeros(codes, mark)):
        return
    for whole_only in (True, False):  # Such a code is most likely among whole numbers.
        if n_codes != _count_in_cells((x for x in columns if not holds_numbers(x)), mark):
            yield [i for i in numeric() if not whole_only or is_whole(np.nan_to_num(columns[i]))]


def _is_faithful(column: Cells) -> bool:
    """Booleans have lost their spelling, and huge numbers their digits."""
    if holds_numbers(column):
        return not ((column >= 2**53) | (column <= -(2**53))).any()
    return bool(pd.api.types.infer_dtype(column) == "string")


def _may_be_numbers(column: Cells) -> bool:
    first = next((cell for cell in column if isinstance(cell, str)), "").strip()
    return first in MISSING_NUMBER or is_number(first)


def _count_leading_zeros(codes: np.ndarray, mark: str) -> int:
    """A cell such as 007 is a code, and no number."""
    begins = (codes[:-2] == ord(mark)) | (codes[:-2] <= ord('"'))  # or after padding, or a quote
    return int(np.count_nonzero(begins & (codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10)))


def _count_in_cells(columns: Iterable[Cells], mark: str) -> int:
    texts = ("\n".join(["", *column[~pd.isna(column)].tolist()]) for column in columns)
    return sum(_count_leading_zeros(np.frombuffer(x.encode(), np.uint8), mark) for x in texts)
