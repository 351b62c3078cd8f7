"""Numbers as people write them, with either decimal mark and with marks between thousands."""

import re
from collections.abc import Sequence

import numpy as np

_SPACERS = " \u00a0\u202f\u2009'\u2019"
_OTHER = {".": ",", ",": "."}


def _pattern(decimal: str) -> re.Pattern[str]:
    whole = rf"(?:\d++|[1-9]\d{{0,2}}(?:[{_OTHER[decimal]}{_SPACERS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+\u2212]?(?:{digits}|[Ii]nf(?:inity)?)", re.ASCII)


NUMBER = {decimal: _pattern(decimal) for decimal in _OTHER}
_CLEANED = {
    decimal: str.maketrans({decimal: ".", "\u2212": "-"} | dict.fromkeys(other + _SPACERS, ""))
    for decimal, other in _OTHER.items()
}


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def fitting_marks(cells: Sequence[str]) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [decimal for decimal, pattern in NUMBER.items() if all(map(pattern.fullmatch, cells))]


def parse_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Return integers if all values are whole, and floats otherwise."""
    text = "\n".join([*cells, ""]).translate(_CLEANED[decimal])
    plain = re.sub(r"\.(?<=\d\.)0*\n", "\n", text).split()  # 12.0 is whole too.
    try:
        # Going through floats would round integers above 2**53.
        return np.array(plain, dtype=np.int64)
    except (ValueError, OverflowError):
        values = np.array(plain, dtype=np.float64)
    return values.astype(np.int64) if is_whole(values) else values


def is_whole(values: np.ndarray) -> bool:
    """Whether integers hold them exactly."""
    return bool(((np.abs(values) <= 2**53) & (values == np.rint(values))).all())
