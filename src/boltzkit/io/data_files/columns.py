"""Give each column of cells its type: numbers or text, with gaps."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .formulas import unguarded
from .numbers import NUMBER, fitting_marks, is_number, is_whole, parse_numbers
from .options import Options

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"})
# Among text, these may be categories.
MISSING_NUMBER = MISSING | {"-", "--", "\u2013", "\u2014", ".", "na", "n.a.", "None", "none"}
FEWEST_MEASUREMENTS = 5  # Fewer distinct numbers may be categories.

_CODE = re.compile(r"0\d+|[-+]?\d{19,}")
# Numbers with a unit or a currency, or with an accountant's minus, but no date such as 1.2.2020.
_AMOUNT = re.compile(
    r"(?!\d+\.\d\d?\.\d)\(?-?[$€£]? ?\d[\d.,]*+(?:[-)]| ?[%$€£]| [^\d\s]{1,4}|[mck]?[mg])?"
)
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
    cells: Cells
    spellings: list[str]  # The distinct cells, before they were tidied into `values`.

    @classmethod
    def from_cells(cls, name: str, cells: Cells, options: Options, verbatim: bool) -> "Column":
        codes, distinct = pd.factorize(cells)
        spellings = values = distinct.tolist()
        missing = options.missing
        if options.is_text and "'" in "".join(values):
            values = list(map(unguarded, values))
        values = list(map(str.strip, values))
        # In a column that is kept as text, "NA" may well be Namibia.
        absent = frozenset({""}) if verbatim else MISSING
        if not verbatim and mostly_numbers(values, MISSING_NUMBER.union(missing)):
            absent = MISSING_NUMBER
        absent = absent.union(missing)
        if not absent.isdisjoint(values):
            present = np.array([value not in absent for value in values] + [False])
            codes = np.where(present, np.cumsum(present) - 1, -1)[codes]
            values = [value for value in values if value not in absent]
        return cls(name, values, codes, verbatim, cells, spellings)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    @cached_property
    def marks(self) -> list[str]:
        """The decimal marks under which this is a column of numbers."""
        if not all(map(is_number, self.values[:1])) or self.is_code:
            return []
        return fitting_marks(self.values)

    @cached_property
    def is_code(self) -> bool:
        """Whether numbers would lose a leading zero, or digits that 64 bits cannot hold."""
        found = filter(_CODE.fullmatch, self.values)
        return self.verbatim or any(
            x[0] == "0" or len(x) > 20 or abs(int(x)) >= 2**63 for x in found
        )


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
    if decimal in column.marks:
        numbers = np.append(parse_numbers(column.values, decimal), 0)
        return with_gaps(numbers[column.codes], column.codes < 0)
    values = column.values
    if not column.verbatim:
        if _may_be_amounts(column) and not column.is_code:
            _refuse_stray_text(column, decimal, lines)
        values = _merge_spellings(column)
    if values == column.spellings and column.cells.dtype != object:
        return column.cells
    return pd.Series(np.array([*values, np.nan], dtype=object)).values.take(column.codes)


def with_gaps(numbers: np.ndarray, gaps: np.ndarray | None = None) -> Any:
    """Whole numbers become integers. Without `gaps`, NaN marks them."""
    if gaps is None:
        if numbers.dtype.kind != "f" or (numbers[:100] % 1 > 0).any():
            return numbers if numbers.dtype.kind == "f" else numbers.astype(np.int64, copy=False)
        numbers = np.where(gaps := np.isnan(numbers), 0, numbers)
        numbers = numbers.astype(np.int64) if is_whole(numbers) else numbers
    if not gaps.any():
        return numbers
    if numbers.dtype.kind == "i" and not gaps.all():
        return pd.arrays.IntegerArray(numbers, gaps)
    return np.where(gaps, np.nan, numbers)


def mostly_numbers(values: list[str], absent: frozenset[str]) -> bool:
    sample = [value for value in values[:50] if value not in absent]
    return 2 * sum(map(is_number, sample)) > len(sample)


def _may_be_amounts(column: Column) -> bool:
    """Whether a sample of the rows has a number, which spares most text a closer look."""
    codes = column.codes[column.codes >= 0]
    sample = {column.values[code] for code in codes[:: 1 + len(codes) // 100]}
    return any(is_number(value) or _AMOUNT.fullmatch(value) for value in sample)


def _refuse_stray_text(column: Column, decimal: str, lines: Sequence[int]) -> None:
    """One mistyped cell must not turn a measurement into hundreds of categories."""
    numeric = np.array([is_number(value) for value in column.values])
    amounts = numeric | [bool(_AMOUNT.fullmatch(value)) for value in column.values]
    # A few distinct values may well be categories, such as "1", "2", "3+" or doses.
    if not numeric.all() and not any(
        kind.sum() >= least and column.counts[kind].sum() >= 0.75 * column.counts.sum()
        for kind, least in ((numeric, FEWEST_MEASUREMENTS), (amounts, 10))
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


def _merge_spellings(column: Column) -> list[str]:
    """Give words that differ only in case, spacing or Unicode form their commonest spelling."""
    values = column.values
    folded = unicodedata.normalize("NFKC", "\0".join(values)).lower()
    words = " ".join(folded.split()).split("\0")
    if len(set(words)) >= len(values):
        return values
    spellings: dict[str, dict[str, int]] = {}
    for word, value, count in zip(words, values, column.counts.tolist(), strict=True):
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
