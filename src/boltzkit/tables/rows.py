"""A table under a schema, read a few rows at a time."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from . import unseen
from .checking import Checked, checked
from .codes import UNSEEN, UnseenCategoryWarning
from .containers import Joined, Subset, Table, spans, stored_values, survey_table, take
from .schema import Schema

Bits = Literal["soft", "whole", "clip"]
_LARGE = sparse.sparray, np.memmap, Subset, Joined


class Rows:
    """Columns of bits may hold probabilities, unless `bits` is "whole". "clip" takes any number.

    `is_complete` says that the table is known to have no gaps.
    """

    def __init__(
        self, schema: Schema, table: Table, bits: Bits = "soft", is_complete: bool = False
    ) -> None:
        self.schema, self.table, self._codes = schema, table, None
        self._bits, self._is_complete = bits, is_complete
        self.has_fractions = False  # in the chunks read so far
        # Sparse and memory-mapped tables may not fit in memory once they are codes.
        if isinstance(table, _LARGE):
            schema.positions(table)
        else:
            self._codes = schema.codes(table)

    def __len__(self) -> int:
        return int(self.table.shape[0])

    def codes(self, which: slice | np.ndarray) -> np.ndarray:
        if self._codes is None:
            return self.schema.codes(take(self.table, which))
        return take(self._codes, which)

    def _checked_parts(
        self, cells_a_row: int, multiple: int = 1
    ) -> Iterator[tuple[slice, Checked]]:
        for span in spans(len(self), max(cells_a_row, self.schema.layer.width), multiple):
            part = checked(self.schema, self.codes(span), self._bits == "clip")
            if part.has_fractions and self._bits == "whole":
                raise ValueError("This needs bits, not probabilities. Draw or round them first.")
            self.has_fractions |= part.has_fractions
            yield span, part

    def _unseen(self, span: slice, codes: np.ndarray) -> tuple[np.ndarray, str]:
        """The mask of the discrete cells that are unseen, and some of them in words."""
        mask = (codes == UNSEEN) & (np.arange(codes.shape[1]) < self.schema.n_built_in)
        return mask, unseen.describe(self.schema, take(self.table, span), mask)

    def chunks(
        self, cells_a_row: int, keeps_unseen: bool = False, multiple: int = 1
    ) -> Iterator[Tensor]:
        """Checked float codes of consecutive rows, for work that needs this much room a row.

        Values that training never saw become gaps, unless the caller `keeps_unseen`.
        """
        has_warned = False
        for span, part in self._checked_parts(cells_a_row, multiple):
            codes = part.codes
            if part.has_unseen:
                mask, cells = self._unseen(span, codes)
                codes = codes if keeps_unseen else np.where(mask, np.nan, codes)
                if not has_warned:
                    fate = "score below all others" if keeps_unseen else "are passed over"
                    message = f"Values not seen in training {fate}: {cells}."
                    warnings.warn(message, UnseenCategoryWarning, stacklevel=2)
                has_warned = True
            yield torch.from_numpy(codes)

    def check_for_training(self) -> None:
        """Refuse any row that could not be learned whole."""
        has_gaps = False
        for span, part in self._checked_parts(1):
            has_gaps |= part.has_gaps
            if part.has_unseen:
                raise ValueError(
                    f"These rows cannot be learned, since the model has no state for some values: "
                    f"{self._unseen(span, part.codes)[1]}. Start again with every value in the "
                    "first rows, or in a `category` dtype. To go on without them, make them NaN."
                )
        self._is_complete = not has_gaps

    def sparse_chunks(self, cells_a_row: int) -> Iterator[Any] | None:
        """The same as CSR matrices, if the table is sparse and holds only bits or probabilities."""
        table, schema = self.table, self.schema
        is_bits = schema.n_binary == table.shape[1] and schema.is_own_codes(table)
        if not (is_bits and sparse.issparse(table)):
            return None
        found = survey_table(table)
        if found is None or found.has_gaps or found.low < 0 or found.high > 1:
            return None
        self.has_fractions = found.has_fractions
        parts = list(spans(len(self), max(cells_a_row, table.nnz // len(self))))
        return iter([table]) if len(parts) == 1 else (table[span] for span in parts)

    @property
    def result_dtype(self) -> type:
        is_single = not isinstance(self.table, pd.DataFrame) and self.table.dtype == np.float32
        return np.float32 if is_single else np.float64

    @cached_property
    def gaps_a_row(self) -> np.ndarray | None:
        """How many visible units each row lacks; None if no row lacks any."""
        stored = self.table if self._codes is None else self._codes
        if self._is_complete or stored.dtype.kind != "f":
            return None
        if not any(np.isnan(x.min()) for x in stored_values(stored)):
            return None
        units = np.bincount(self.schema.place_of_unit)[self.schema.places].astype(np.int32)
        parts = spans(len(self), len(units))
        return np.concatenate([np.isnan(self.codes(span)) @ units for span in parts])
