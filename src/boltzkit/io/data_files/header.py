"""Tell a row of names from a row of data.

The sniffers of CleverCSV and DuckDB take the first row of a table of text for names, and cannot
say that they are unsure.
"""

import enum
import re
from collections import Counter
from collections.abc import Sequence

from .columns import MISSING, MISSING_NUMBER
from .numbers import is_number

_SAMPLE_CELLS = 100_000


class Verdict(enum.Enum):
    NAMES = enum.auto()
    PRESUMED_NAMES = enum.auto()
    DATA = enum.auto()
    UNCLEAR = enum.auto()


def judge(first: list[str], rest: Sequence[list[str]], missing: Sequence[str]) -> Verdict:
    """Judge the row `first` by how its cells fit the columns below it."""
    first = [cell.strip() for cell in first]
    n_rows = max(50, _SAMPLE_CELLS // len(first))
    sample = [row for row in rest[:n_rows] if len(row) >= len(first)]
    absent = MISSING.union(missing)
    below = (
        [cell for cell in map(str.strip, column) if cell not in absent]
        for column in (zip(*sample, strict=False) if sample else [()] * len(first))
    )
    is_words = not any(is_number(cell) or cell in MISSING_NUMBER for cell in first)
    pairs, votes = [], Counter[str]()
    for cell, column in zip(first, below, strict=False):
        if cell not in absent:
            pairs.append((cell, column))
            votes[_vote(cell, column)] += 1
        if is_words and votes["misfit"]:  # No other column could outweigh that.
            return Verdict.NAMES
    numbers = [(cell, column) for cell, column in pairs if is_number(cell)]
    others = {value for _, column in numbers for value in column}
    fractions = bool(others) and all("." in value for value in others)
    if _counts_up([cell for cell, _ in numbers]) or (first == ["0", "1"] and fractions):
        unlike = fractions or others <= {"0", "1", "-1"}
        # Two cells are too little to be sure of.
        sure = votes["misfit"] or (others and unlike and len(first) > 2)
        return Verdict.NAMES if sure else Verdict.UNCLEAR
    if votes["misfit"]:
        return Verdict.UNCLEAR if votes["number"] else Verdict.NAMES
    if votes["number"] or votes["seen"] > votes["new"] or not pairs:
        return Verdict.DATA
    if votes["new"] > 2 * votes["seen"]:
        return Verdict.NAMES
    if votes["seen"] or votes["alike"] == len(pairs):
        return Verdict.UNCLEAR
    return Verdict.PRESUMED_NAMES


def _vote(cell: str, column: list[str]) -> str:
    """Say how a cell relates to the column below it.

    number: a number above numbers. misfit: text above numbers, or a number above text.
    seen, new: one of the column's categories, or not. alike: as long as each of its identifiers.
    """
    distinct = set(column)
    # The cell itself is left out, as a header may come again in files that were joined.
    others = [v for v in dict.fromkeys(column) if v not in MISSING_NUMBER and v != cell][:50]
    numbers = sum(map(is_number, others))
    if is_number(cell):
        return "misfit" if others and not numbers and cell not in distinct else "number"
    if 2 * numbers > len(others) and column.count(cell) <= max(1, len(column) // 20):
        return "number" if cell in MISSING_NUMBER else "misfit"
    if cell.lower() in {value.lower() for value in distinct}:
        return "seen"
    if len(distinct) < len(column) and 2 * len(distinct) <= len(column) + 1:
        return "new"
    return "alike" if len(cell) > 3 and {len(v) for v in distinct} == {len(cell)} else "none"


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells look like column numbers or years."""
    if not cells or not all(re.fullmatch("[0-9]{1,4}", cell) for cell in cells):
        return False
    start = int(cells[0])
    least = 3 if start == 0 else 2 if 1900 <= start <= 2100 else 5
    return len(cells) >= least and all(int(cell) == start + i for i, cell in enumerate(cells))
