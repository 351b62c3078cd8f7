"""A table under a schema, read a few rows at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from .containers import Table, spans, stored_values, survey_table, take
from .schema import Schema


class Rows:
    def __init__(self, schema: Schema, table: Table, is_complete: bool = False) -> None:
        """`is_complete` says that the table is known to have no gaps."""
        self.schema, self.table, self._codes, self._is_complete = schema, table, None, is_complete
        # Sparse and memory-mapped tables may not fit in memory once they are codes.
        if isinstance(table, sparse.sparray | np.memmap):
            schema.positions(table)
        else:
            self._codes = schema.codes(table)

    def __len__(self) -> int:
        return int(self.table.shape[0])

    def codes(self, which: slice | np.ndarray) -> np.ndarray:
        if self._codes is None:
            return self.schema.codes(take(self.table, which))
        return take(self._codes, which)

    def chunks(self, cells_a_row: int, clip: bool = False) -> Iterator[Tensor]:
        """Checked float codes of consecutive rows, for work that needs this much room a row."""
        for span in spans(len(self), max(cells_a_row, self.schema.layer.width)):
            yield torch.from_numpy(self.schema.checked(self.codes(span), clip))

    def sparse_chunks(self, cells_a_row: int) -> Iterator[Any] | None:
        """The same as CSR matrices, if the table is sparse and holds only bits or probabilities."""
        table, schema = self.table, self.schema
        is_bits = schema.n_binary == table.shape[1] and schema.is_own_codes(table)
        if not (is_bits and sparse.issparse(table)):
            return None
        found = survey_table(table)
        if found is None or found.has_gaps or found.low < 0 or found.high > 1:
            return None
        parts = list(spans(len(self), max(cells_a_row, table.nnz // len(self))))
        return iter([table]) if len(parts) == 1 else (table[span] for span in parts)

    @property
    def is_single_precision(self) -> bool:
        return not isinstance(self.table, pd.DataFrame) and self.table.dtype == np.float32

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
