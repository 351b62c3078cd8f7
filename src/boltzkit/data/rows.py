"""A table under a schema, read a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from ..kernels import random
from ..learning import ranks
from ..learning.loop import Batch, Batches
from .containers import Table, spans, stored_values
from .order import RowOrder
from .schema import Schema

_DRAWS_AN_UPDATE = 2**24  # how far apart the random streams of successive updates start
_CELLS_AT_ONCE = 2**15
_CELLS_FOR_MEANS = 2**25


class Rows:
    def __init__(self, schema: Schema, table: Table) -> None:
        self.schema, self.table = schema, table
        # Sparse and memory-mapped tables may not fit in memory once they are codes.
        is_large = sparse.issparse(table) or isinstance(table, np.memmap)
        schema.positions(table, schema.matches_by_name(table))
        self._codes = None if is_large else schema.codes(table)

    def __len__(self) -> int:
        return int(self.table.shape[0])

    def codes(self, which: slice | np.ndarray) -> np.ndarray:
        return self.schema.codes(self.table[which]) if self._codes is None else self._codes[which]

    def chunks(self, cells_a_row: int, clip: bool = False) -> Iterator[Tensor]:
        """Checked float codes of consecutive rows, for work that needs this much room a row."""
        for span in spans(len(self), max(cells_a_row, self.schema.layer.width)):
            yield _tensor(self.schema.checked(self.codes(span), clip), exact=True)

    @property
    def is_single_precision(self) -> bool:
        return not isinstance(self.table, pd.DataFrame) and self.table.dtype == np.float32

    def states(self, numbers: np.ndarray, counters: Tensor, redraw: bool) -> Tensor:
        """Training states. With `redraw`, probabilities become bits."""
        schema = self.schema
        codes = _tensor(self.codes(numbers), exact=schema.numbers is not None)
        states = schema.states(codes, counters if redraw else None).float()
        if redraw and schema.has_fractions:
            bits = states[:, : schema.n_binary]
            bits.sub_(random.uniform(counters, schema.n_binary)).ceil_().abs_()  # keeps NaN
        return states

    @cached_property
    def gaps_a_row(self) -> np.ndarray | None:
        """How many visible units each row lacks; None if no row lacks any."""
        stored = self.table if self._codes is None else self._codes
        if not any(x.dtype.kind == "f" and np.isnan(x.min()) for x in stored_values(stored)):
            return None
        units = np.bincount(self.schema.place_of_unit)[self.schema.places].astype(np.int32)
        parts = spans(len(self), len(units))
        return np.concatenate([np.isnan(self.codes(span)) @ units for span in parts])


def _tensor(codes: np.ndarray, exact: bool) -> Tensor:
    dtype = (
        np.float64 if exact and codes.dtype.itemsize >= 4 and codes.dtype != "f4" else np.float32
    )
    return torch.from_numpy(np.require(codes, dtype, ["C", "W"]))


@dataclass(frozen=True)
class Source:
    """Training rows, as the learning code wants them."""

    rows: Rows
    order: RowOrder
    device: torch.device
    targets: Tensor | None = None

    @property
    def n_rows(self) -> int:
        """Of the whole table, which row numbers refer to."""
        return len(self.rows)

    @property
    def evidence(self) -> float:
        return self.order.evidence

    @property
    def gaps_a_row(self) -> np.ndarray | None:
        return self.rows.gaps_a_row

    def _states(self, numbers: np.ndarray, redraw: bool) -> Tensor:
        counters = random.streams(random.derive(self.order.seed, "typical"), len(numbers))
        return self.rows.states(numbers, counters, redraw).to(self.device)

    def typical(self, most: int, redraw: bool = True) -> Tensor:
        most = min(most, max(256, _CELLS_FOR_MEANS // 4 // self.rows.schema.layer.width))
        return self._states(self.order.typical(most), redraw)

    def means(self) -> Tensor:
        """Of the features where they are known, with one imagined row so that none is certain."""
        layer, order = self.rows.schema.layer, self.order
        numbers = order.typical(min(2**16, max(4096, _CELLS_FOR_MEANS // layer.width)))
        sums, counts = layer.uniform_mean().double(), torch.ones(layer.width, dtype=torch.float64)
        weight = max(1.0, order.evidence / len(numbers)) if order.weights is not None else 1.0
        for span in spans(len(numbers), layer.width):
            states = self._states(numbers[span], redraw=False).cpu()
            if self.gaps_a_row is None:
                sums, counts = sums + weight * layer.total(states), counts + weight * len(states)
            else:
                sums += weight * layer.known_features(states).sum(0)
                counts += weight * layer.per_column((~states.isnan()).sum(0))
        return (sums / counts).float().to(self.device)

    def whole_batch(self, size: int) -> Batch:
        """The same rows on every rank."""
        return self._batches(0, size, size, redraw=False)(0)

    def batches(self, size: int, redraw: bool = True) -> Batches:
        first, count = ranks.share(size)
        return self._batches(first, count, count * ranks.count(), redraw)

    def _batches(self, first: int, count: int, stride: int, redraw: bool) -> Batches:
        streams = random.streams(random.derive(self.order.seed, "batches"), count, first)

        # Small batches are prepared many at a time, since most of their cost is overhead.
        together = max(1, min(64, _CELLS_AT_ONCE // (stride * self.rows.schema.layer.size)))

        @lru_cache(maxsize=1)
        def prepare(block: int) -> list[Batch]:
            updates = range(block * together, (block + 1) * together)
            numbers = self.order.numbers(updates[0] * stride, together * stride)
            numbers = numbers.reshape(together, stride)[:, first : first + count]
            counters = random.ahead(
                streams, torch.arange(updates.start, updates.stop)[:, None] * _DRAWS_AN_UPDATE
            ).flatten()
            states = self.rows.states(numbers.ravel(), counters, redraw)
            targets = (
                [None] * together
                if self.targets is None
                else self.targets[numbers.ravel()].split(count)
            )
            parts = (tensor.to(self.device).split(count) for tensor in (states, counters))
            return list(map(Batch, *parts, numbers, targets))

        return lambda update: prepare(update // together)[update % together]

    def split(self, n_held_out: int) -> tuple["Source", "Source"]:
        kept, held_out = self.order.split(n_held_out)
        return replace(self, order=kept), replace(self, order=held_out)
