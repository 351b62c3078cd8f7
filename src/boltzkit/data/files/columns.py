"""Give each column of cells its type: numbers or text, with gaps."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.data.files.numbers import NUMBER, fitting_marks, is_number, is_whole, parse_numbers
from boltzkit.data.files.options import Options

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"})
# Among text, these may be categories.
MISSING_NUMBER = MISSING | {"-", "--", "\u2013", "\u2014", ".", "na", "n.a.", "None", "none"}

_CODE = re.compile(r"0\d+|\d{19,}")
# Numbers with a unit or a currency, or with an accountant's minus.
_AMOUNT = re.compile(r"\(?-?[$€£]? ?\d[\d.,]*+(?:[-)]| ?[%$€£]| [^\d\s]{1,4}|[mck]?[mg])?")
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1+ ?)+")
_LETTER_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})

# A column as a NumPy or pandas array: of text, or of the numbers that it plainly holds.
Cells = Any


def holds_numbers(cells: Cells) -> bool:
    return cells.dtype.kind in "iuf"


@dataclass
class Column:
    """A column as its distinct values, so that each is interpreted once."""

    name: str
    values: list[str]
    codes: np.ndarray  # For each row, a position in `values`, or -1 if the cell is missing.
    verbatim: bool

    @classmethod
    def from_cells(
        cls, name: str, cells: Cells, missing: Sequence[str], verbatim: bool
    ) -> "Column":
        codes, distinct = pd.factorize(cells)
        values = list(map(str.strip, distinct.tolist()))
        absent = MISSING.union(missing)
        if not verbatim and _mostly_numbers(values, MISSING_NUMBER.union(missing)):
            absent |= MISSING_NUMBER
        present = np.array([value not in absent for value in values] + [False])
        codes = np.where(present, np.cumsum(present) - 1, -1).astype(np.int32)[codes]
        return cls(name, [value for value in values if value not in absent], codes, verbatim)

    @cached_property
    def marks(self) -> list[str]:
        """The decimal marks under which this is a column of numbers."""
        return [] if self.is_code else fitting_marks(self.values)

    @cached_property
    def is_code(self) -> bool:
        return self.verbatim or any(map(_CODE.fullmatch, self.values))


def find_decimal(columns: Sequence[Column], options: Options) -> str:
    """Take the decimal mark from the columns that allow only one."""
    if options.decimal:
        return options.decimal
    if evidence := [column.marks[0] for column in columns if len(column.marks) == 1]:
        return max(".,", key=evidence.count)
    # A point is taken as decimal, except in the files of countries that write decimal commas.
    doubtful = re.compile("[.,]" if options.delimiter == ";" else ",")
    for column in columns:
        if column.marks and (value := next(filter(doubtful.search, column.values), None)):
            raise ValueError(
                f"In column {column.name!r}, {value!r} may have a decimal mark or a thousands "
                "mark. Set the option 'decimal' to '.' or ','."
            )
    return "."


def convert(column: Column, decimal: str, lines: Sequence[int]) -> Any:
    """Return the column as a NumPy or pandas array."""
    gaps = column.codes < 0
    if decimal in column.marks:
        return with_gaps(np.append(parse_numbers(column.values, decimal), 0)[column.codes], gaps)
    values = column.values
    if not column.verbatim:
        counts = np.bincount(column.codes[~gaps], minlength=len(values))
        if not column.is_code:
            _refuse_stray_text(column, counts, decimal, lines)
        values = _merge_spellings(values, counts)
    return pd.Series(np.array([*values, np.nan], dtype=object)).values.take(column.codes)


def with_gaps(numbers: np.ndarray, gaps: np.ndarray | None = None) -> Any:
    """Whole numbers become integers. Without `gaps`, NaN marks them."""
    if gaps is None:
        numbers = np.where(gaps := np.isnan(numbers), 0, numbers)
        numbers = numbers.astype(np.int64) if is_whole(numbers) else numbers
    if not gaps.any():
        return numbers
    if numbers.dtype.kind == "i" and not gaps.all():
        return pd.arrays.IntegerArray(numbers, gaps)
    return np.where(gaps, np.nan, numbers)


def _mostly_numbers(values: list[str], absent: frozenset[str]) -> bool:
    sample = [value for value in values[:50] if value not in absent]
    return 2 * sum(map(is_number, sample)) > len(sample)


def _refuse_stray_text(
    column: Column, counts: np.ndarray, decimal: str, lines: Sequence[int]
) -> None:
    """One mistyped cell must not turn a measurement into hundreds of categories."""
    numeric = np.array([is_number(value) for value in column.values])
    amounts = numeric | [bool(_AMOUNT.fullmatch(value)) for value in column.values]
    # A few distinct values may well be categories, such as "1", "2", "3+" or doses.
    if not numeric.all() and not any(
        kind.sum() >= least and counts[kind].sum() >= 0.75 * counts.sum()
        for kind, least in ((numeric, 5), (amounts, 10))
    ):
        return
    stray = next(i for i, v in enumerate(column.values) if not NUMBER[decimal].fullmatch(v))
    cause = f"Line {lines[int(np.argmax(column.codes == stray))]} has {column.values[stray]!r}"
    if numeric[stray]:
        raise ValueError(
            f"{cause} in column {column.name!r}, but the decimal mark is {decimal!r}. Use one "
            "mark, set the option 'decimal', or name the column in the option 'text'."
        )
    raise ValueError(
        f"{cause} among the numbers of column {column.name!r}. Write a plain number, add the "
        "value to the option 'missing', or name the column in the option 'text'."
    )


def _merge_spellings(values: list[str], counts: np.ndarray) -> list[str]:
    """Give words that differ only in case, spacing or Unicode form their commonest spelling."""
    spellings: dict[str, dict[str, int]] = {}
    words = [" ".join(unicodedata.normalize("NFKC", value).lower().split()) for value in values]
    for word, value, count in zip(words, values, counts.tolist(), strict=True):
        group = spellings.setdefault(word, {})
        group[value] = group.get(value, 0) + count
    answers = set(spellings) in _LETTER_ANSWERS
    commonest = {
        word: max(sorted(group), key=group.__getitem__)
        for word, group in spellings.items()
        if len(group) > 1 and (answers or _is_word(word))
    }
    return [commonest.get(word, value) for word, value in zip(words, values, strict=True)]


def _is_word(text: str) -> bool:
    """Case carries meaning in alleles, genotypes, units and chemical symbols."""
    return text == "no" or (sum(map(str.isalpha, text)) >= 3 and not _GENOTYPE.fullmatch(text))
