"""Tables of plain numbers, all at once: cell by cell, a large one takes up to 50 times as long.

Whatever needs a closer look, such as a gap, a code or a ragged line, makes these functions return
None. The result is always the one that `tables.parse_table` gives.
"""

import numpy as np
import pandas as pd

from boltzkit.data.files.numbers import is_whole
from boltzkit.data.files.options import Options, kept_columns, numbered
from boltzkit.data.files.values import Data, compact

_DIGITS, _FRACTIONAL = b"0123456789", b".eE"


def parse_lines(lines: list[str], options: Options) -> np.ndarray | None:
    """Return a row of numbers for each line."""
    assert options.delimiter is not None
    if not lines or "" in lines or options.missing or options.text or options.decimal == ",":
        return None
    content, mark = ("\n".join(lines) + "\n").encode(), options.delimiter.encode()
    others = content.translate(None, _DIGITS + mark + b"\n")
    # Beside semicolons, a point may well mark thousands.
    if others.translate(None, b"+-" + _FRACTIONAL * (mark != b";")) or mark in _DIGITS + b"+-.eE":
        return None
    codes = np.frombuffer(content, np.uint8)
    if (digits := _single_digits(codes, len(lines), mark)) is not None:
        return digits
    is_digit = codes - ord("0") < 10
    if (is_digit[1:] & (codes[:-1] == ord("0")) & ~np.roll(_is_inside(codes), 1)[:-1]).any():
        return None  # A leading zero marks a code.
    dtype = np.float64 if others.translate(None, b"+-") else np.int64
    try:
        numbers = np.loadtxt(lines, dtype, delimiter=options.delimiter, ndmin=2)
    except ValueError:
        return None
    return numbers if max(-float(numbers.min()), numbers.max()) < 2**53 else None


def _is_inside(codes: np.ndarray) -> np.ndarray:
    """Whether each byte is a digit, a point or a sign: a zero after one leads no cell."""
    return (codes - ord("0") < 10) | (codes == ord(".")) | (codes == ord("-")) | (codes == ord("+"))


def _single_digits(codes: np.ndarray, n_rows: int, mark: bytes) -> np.ndarray | None:
    """Bits and genotypes stand at fixed places."""
    if len(codes) % (2 * n_rows):
        return None
    pairs = codes.view("<u2").reshape(n_rows, -1)
    ends = np.array([mark[0]] * (pairs.shape[1] - 1) + [ord("\n")], np.uint16)
    digits = pairs - (ends * 256 + ord("0"))
    return digits.astype(np.int64) if digits.max() < 10 else None


def as_table(header: list[str] | None, numbers: np.ndarray, options: Options) -> Data | None:
    names = header or numbered(numbers.shape[1])
    if "" in names or len(set(names)) < len(names):
        return None
    if len(kept := kept_columns(names, options)) < len(names):
        names, numbers = [names[i] for i in kept], numbers.take(kept, 1)
    if header is None:
        return compact(numbers.astype(np.int64, copy=False) if is_whole(numbers).all() else numbers)
    frame = pd.DataFrame(numbers, columns=names, copy=False)
    if numbers.dtype.kind == "i":
        return frame
    whole = [name for name, is_so in zip(names, is_whole(numbers), strict=True) if is_so]
    return frame.astype(dict.fromkeys(whole, np.int64)) if whole else frame


def format_lines(frame: pd.DataFrame, delimiter: str) -> list[bytes] | None:
    """Return what pandas would write for the rows, in half its time."""
    if not all(
        isinstance(x, np.dtype) and (x.kind in "iu" or x == np.float64) for x in set(frame.dtypes)
    ):
        return None
    line = delimiter.join(["%r"] * frame.shape[1]) + "\n"
    rows = frame.to_numpy(None if len(set(frame.dtypes)) == 1 else object)
    return [(line % tuple(row.tolist())).replace("nan", "NA").encode() for row in rows]
