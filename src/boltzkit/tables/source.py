"""Training rows, as the learning code wants them: batches of states on its device."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..backends.devices import CPU, capacity, upload
from ..learning import ranks
from ..learning.loop import Batch, Batches
from .alignments import sequence_clusters
from .containers import spans
from .order import RowOrder
from .rows import Rows

_DRAWS_AN_UPDATE = 2**24  # how far apart the random streams of successive updates start
# Batches are prepared many at a time, since most of a small one's cost is overhead.
_MOST_TOGETHER, _CPU_CELLS_AT_ONCE, _GPU_CELLS_AT_ONCE = 64, 2**20, 2**23
_CELLS_FOR_MEANS = 2**25
_RESIDENT_SHARE = 0.25  # of the GPU's free memory; larger data streams from the host


@dataclass(frozen=True)
class Source:
    rows: Rows
    order: RowOrder
    device: torch.device
    targets: Tensor | None = None
    _on_device: dict[str, Tensor | None] = field(default_factory=dict)  # shared with its splits

    @property
    def n_rows(self) -> int:
        """This counts the whole table, which row numbers refer to."""
        return len(self.rows)

    @property
    def effective_rows(self) -> float:
        return self.order.effective_rows

    @property
    def gaps_a_row(self) -> np.ndarray | None:
        return self.rows.gaps_a_row

    def _codes(self, which: slice | np.ndarray) -> Tensor:
        return torch.from_numpy(self.rows.schema.floats(self.rows.codes(which)))

    def _resident(self) -> Tensor | None:
        """All rows, if they are their own states and the GPU has room for them."""
        if self.device == CPU or self.rows.schema.has_real:
            return None
        if not self._on_device:
            shape, states = (self.n_rows, self.rows.schema.layer.size), None
            if 4 * shape[0] * shape[1] <= _RESIDENT_SHARE * capacity(self.device):
                states = torch.empty(shape, dtype=torch.float32, device=self.device)
                for span in spans(*shape):
                    states[span].copy_(self._codes(span))
            self._on_device["states"] = states
        return self._on_device["states"]

    def _states(self, numbers: np.ndarray, counters: Tensor, redraw: bool) -> tuple[Tensor, Tensor]:
        """The states and their streams, on the device. `redraw` turns probabilities into bits."""
        schema, resident = self.rows.schema, self._resident()
        if resident is None:
            states = schema.states(self._codes(numbers), counters if redraw else None)
            states = upload(states, self.device)
        else:
            states = resident.index_select(0, upload(torch.from_numpy(numbers), self.device))
        counters = upload(counters, self.device)
        if redraw and schema.has_fractions:
            bits = states[:, : schema.n_binary]
            bits.sub_(random.uniform(counters, schema.n_binary)).ceil_().abs_()  # keeps NaN
        return states, counters

    def _typical_states(self, numbers: np.ndarray, redraw: bool) -> Tensor:
        counters = random.streams(random.derive(self.order.seed, "typical"), len(numbers))
        return self._states(numbers, counters, redraw)[0]

    def typical(self, most: int, redraw: bool = True, width: int = 0) -> Tensor:
        """`width` is the room that the caller needs for a row, if less than its features'."""
        most = min(most, max(256, _CELLS_FOR_MEANS // 4 // (width or self.rows.schema.layer.width)))
        return self._typical_states(self.order.typical(most), redraw)

    def means(self) -> Tensor:
        """Average the known features, with one imagined row so that no state is certain."""
        layer, order = self.rows.schema.layer, self.order
        numbers = order.typical(min(2**14, max(4096, _CELLS_FOR_MEANS // layer.width)))
        sums = layer.uniform_mean().double().to(self.device)
        counts = torch.ones_like(sums)
        weight = 1.0 if order.weights is None else max(1.0, order.effective_rows / len(numbers))
        for span in spans(len(numbers), layer.width):
            states = self._typical_states(numbers[span], redraw=False)
            if self.gaps_a_row is None:
                sums, counts = sums + weight * layer.total(states), counts + weight * len(states)
            else:
                sums += weight * layer.known_features(states).sum(0)
                counts += weight * layer.per_column((~states.isnan()).sum(0))
        return (sums / counts).float()

    def weighted_chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield every row's state once, on the CPU and with its weight."""
        order, schema = self.order, self.rows.schema
        weights = np.ones(order.n_rows) if order.weights is None else order.weights
        for span in spans(order.n_rows, schema.layer.width):
            codes = self._codes(span if order.among is None else order.among[span])
            yield schema.states(codes), torch.tensor(weights[span])

    def whole_batch(self, size: int) -> Batch:
        """Return a batch that has the same rows on every rank."""
        return self._batches(0, size, size, False, 1)(0)

    def batches(self, size: int, redraw: bool = True, n_updates: int = _MOST_TOGETHER) -> Batches:
        """`n_updates` keeps a short run from preparing more batches than it uses."""
        first, count = ranks.share(size)
        return self._batches(first, count, count * ranks.count(), redraw, n_updates)

    def weighted_batches(self, size: int) -> Batches:
        """Return batches of distinct rows with their shares, which are the same on every rank."""
        draw = self.order.balanced(size)

        def batch(update: int) -> Batch:
            numbers, shares = draw(update)
            counters = random.streams(random.derive(self.order.seed, "batch", update), len(numbers))
            weights = upload(torch.from_numpy(shares).float(), self.device)
            return Batch(*self._states(numbers, counters, True), numbers, shares=weights)

        return batch

    def _batches(self, first: int, count: int, stride: int, redraw: bool, most: int) -> Batches:
        streams = random.streams(random.derive(self.order.seed, "batches"), count, first)
        room = _CPU_CELLS_AT_ONCE if self.device == CPU else _GPU_CELLS_AT_ONCE
        together = max(1, min(most, _MOST_TOGETHER, room // (stride * self.rows.schema.layer.size)))
        ready: dict[int, Batch] = {}

        def prepare(start: int) -> None:
            numbers = self.order.numbers(start * stride, together * stride)
            numbers = numbers.reshape(together, stride)[:, first : first + count]
            counters = random.ahead(streams, np.arange(start, start + together) * _DRAWS_AN_UPDATE)
            tensors = [*self._states(numbers.ravel(), counters, redraw)]
            if self.targets is not None:
                tensors.append(self.targets[numbers.ravel()])
            parts = (x.split_with_sizes([count] * together) for x in tensors)
            for update, (states, own, *targets) in enumerate(zip(*parts, strict=True), start):
                ready[update] = Batch(states, own, numbers[update - start], *targets)

        def batch(update: int) -> Batch:
            if update not in ready:
                ready.clear()
                prepare(update)
            return ready.pop(update)

        return batch

    def split(self, n_held_out: int) -> tuple["Source", "Source"]:
        """Weighted sequences have near copies, which would flatter a model if they were parted."""
        is_family = self.rows.schema.container == "sequences" and self.order.weights is not None
        clusters = sequence_clusters(self.rows.codes(slice(None))) if is_family else None
        kept, held_out = self.order.split(n_held_out, clusters)
        return replace(self, order=kept), replace(self, order=held_out)
