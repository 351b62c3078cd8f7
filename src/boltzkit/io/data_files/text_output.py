"""Write delimited text."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .dialect import MARKS
from .formulas import guarded
from .numbers import is_number
from .values import Data, as_frame, is_bare

_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".txt": "\t", ".hapt": " "}
_ROWS_AT_ONCE = 4096


def encode_text_table(data: Data, name: str) -> bytes:
    frame = as_frame(data)
    return encode_rows([] if is_bare(frame) else [list(frame.columns)], frame, name)


def encode_rows(
    above: Sequence[Sequence[str]],
    frame: pd.DataFrame,
    name: str,
    delimiter: str | None = None,
    guard: Callable[[str], str] = guarded,
    gap: str = "NA",
) -> bytes:
    """Return the rows `above`, such as a header, and then the frame's. `name` is the file's."""
    delimiter = delimiter or _DELIMITERS.get(Path(name).suffix.lower(), ",")
    width = frame.shape[1]
    # Quotes keep any mark inside a cell from being taken for the delimiter.
    spaces_may_split = width == 1 or not name.lower().endswith((".csv", ".tsv"))
    risky = re.compile(f'["\r\n{MARKS}{re.escape(delimiter)}{" " if spaces_may_split else ""}]')

    def spelled(value: Any) -> str:
        text = guard(str(value))
        if not text and (width == 1 or delimiter == " "):
            return '""'
        if not risky.search(text) or (delimiter == ";" and is_number(text)):
            return text
        return '"' + text.replace('"', '""') + '"'

    frame = frame.set_axis(range(width), axis=1)
    for i, dtype in enumerate(list(frame.dtypes)):
        if dtype.kind not in "iuf":
            frame[i] = _each_spelled(frame[i], spelled, gap)
        elif dtype.kind == "f" and dtype.itemsize < 8:  # As doubles, they would gain false digits.
            numbers = frame[i].to_numpy(f"f{dtype.itemsize}", na_value=np.nan)
            frame[i] = pd.Series(numbers.astype(str), frame.index, object).mask(np.isnan(numbers))
    line = delimiter.replace("%", "%%").join(["%s"] * width) + "\n"
    lines = [(line % tuple(map(spelled, row))).encode() for row in above]
    for top in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[top : top + _ROWS_AT_ONCE]
        is_uniform = len(set(part.dtypes)) == 1 and not part.isna().to_numpy().any()
        rows = part.to_numpy() if is_uniform else part.to_numpy(object, na_value=spelled(gap))
        lines += [(line % tuple(row.tolist())).encode() for row in rows]
    return b"".join(lines)


def _each_spelled(column: pd.Series, spelled: Callable[[Any], str], gap: str) -> pd.Series:
    if column.dtype == object:  # Else 1, 1.0 and True would count as one value.
        column = column.map(str, na_action="ignore")
    codes, values = pd.factorize(column)
    return pd.Series(
        np.array([*map(spelled, values), spelled(gap)], object)[codes], column.index, object
    )
