"""Whether columns of numbers are bits, spins or amounts. Arrays and frames share this one rule."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

# A table whose every value is below this holds small amounts, and not probabilities.
LEAST_TOP_PROBABILITY = 1e-6


class Values(NamedTuple):
    """What each column holds, gaps aside. The ends of a column with no value are NaN."""

    low: np.ndarray
    high: np.ndarray
    only_bits: np.ndarray
    only_spins: np.ndarray

    @classmethod
    def of(cls, part: np.ndarray) -> "Values":
        gaps = part != part
        return cls(
            np.fmin.reduce(part).astype(float),
            np.fmax.reduce(part).astype(float),
            (gaps | (part == 0) | (part == 1)).all(0),
            (gaps | (np.abs(part) == 1)).all(0),
        )

    @classmethod
    def of_row_chunks(cls, parts: Iterable[np.ndarray]) -> "Values":
        def merged(a: Values, b: Values) -> Values:
            ends = np.fmin(a.low, b.low), np.fmax(a.high, b.high)
            return cls(*ends, a.only_bits & b.only_bits, a.only_spins & b.only_spins)

        return reduce(merged, map(cls.of, parts))

    @classmethod
    def of_columns(cls, columns: Iterable[np.ndarray]) -> "Values":
        each = (cls.of(np.append(column, np.nan)[:, None]) for column in columns)
        return cls(*map(np.concatenate, zip(*each, strict=True)))

    @property
    def are_probabilities(self) -> bool:
        low, high = np.fmin.reduce(self.low), np.fmax.reduce(self.high)
        return bool(low >= 0 and LEAST_TOP_PROBABILITY <= high <= 1 and not self.only_bits.all())


def types_of(values: Values, is_first_chunk: bool, fixes_constants: bool) -> list[str]:
    """A type for each column. One that does not vary follows the others.

    Beside amounts, `fixes_constants` gives such a column a single state instead, since a Gaussian
    unit would have only noise to learn. The first chunk of a stream cannot show that a column will
    stay as it is, or within 0 and 1.
    """
    is_amount = ~(values.only_bits | values.only_spins)
    varies = values.low < values.high
    has_amounts = (is_amount & varies).any() or (is_amount.any() and not varies.any())
    has_bits = (values.only_bits & ~values.only_spins).any()
    has_spins = (values.only_spins & ~values.only_bits).any()
    is_spin = values.only_spins & (~values.only_bits | (has_spins and not has_bits))
    if has_amounts:
        is_amount = is_amount | ~varies | is_first_chunk
    fixes_constants &= bool(has_amounts and varies.any()) and not is_first_chunk
    is_fixed = (values.low == values.high) & fixes_constants
    kinds = np.select([is_fixed, is_amount, is_spin], ["categorical", "gaussian", "spin"], "binary")
    return list(kinds.tolist())
