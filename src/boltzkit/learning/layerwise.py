"""The rows that the upper layers of a stack learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..models.activation import activate
from ..models.machine import Machine
from .gaps import Filler
from .learner import Data
from .loop import Batch, Batches
from .mixture import N_ROWS
from .settings import Settings


@dataclass(frozen=True)
class _Derived:
    """Complete rows, one for each row of other data."""

    below: Data

    gaps_a_row = None

    @property
    def n_rows(self) -> int:
        return self.below.n_rows

    @property
    def effective_rows(self) -> float:
        return self.below.effective_rows


@dataclass(frozen=True)
class Lifted(_Derived):
    """The hidden activities of a machine, computed for each batch and never stored."""

    machine: Machine
    settings: Settings

    def _lift(self, batch: Batch, redraw: bool) -> Tensor:
        machine, name = self.machine, self.settings.activations[1]
        has_gaps = self.below.gaps_a_row is not None
        field = machine.field(0, Filler.forgetful(machine).fill(batch) if has_gaps else batch.rows)
        if redraw and name is None:
            return machine.draw(1, field, random.uniform(batch.counters, machine.layers[1].size))
        return activate(machine, 1, name, field)

    def typical(self, most: int, redraw: bool = True) -> Tensor:
        rows = self.below.typical(most, redraw)
        seed = random.derive(0, *self.machine.weights.shape)
        counters = random.streams(seed, len(rows), device=rows.device)
        return self._lift(Batch(rows, counters, np.empty(0)), redraw)

    def means(self) -> Tensor:
        rows = self.typical(N_ROWS, redraw=False)
        imagined_row = self.machine.layers[1].uniform_mean().to(rows.device)
        return (rows.sum(0) + imagined_row) / (len(rows) + 1)

    def batches(self, size: int, redraw: bool = True) -> Batches:
        below = self.below.batches(size, redraw)

        def batch(update: int) -> Batch:
            lower = below(update)
            return lower._replace(rows=self._lift(lower, redraw))

        return batch


def lifted(data: Data, stack: Sequence[Machine], settings: Sequence[Settings]) -> Data:
    for machine, own in zip(stack, settings, strict=False):
        data = Lifted(data, machine, own)
    return data


@dataclass(frozen=True)
class Labelled(_Derived):
    """Rows with their class as one more unit. `labels` holds those of `below.typical`."""

    labels: Tensor
    n_classes: int

    def typical(self, most: int, redraw: bool = True) -> Tensor:
        rows = self.below.typical(min(most, len(self.labels)), redraw)
        return torch.cat([rows, self.labels[: len(rows)]], 1)

    def means(self) -> Tensor:
        counts = self.labels[:, 0].long().bincount(minlength=self.n_classes) + 1
        return torch.cat([self.below.means(), counts / counts.sum()])

    def batches(self, size: int, redraw: bool = True) -> Batches:
        below = self.below.batches(size, redraw=False)  # Classes are predicted from means.

        def batch(update: int) -> Batch:
            lower = below(update)
            assert lower.targets is not None
            return lower._replace(rows=torch.cat([lower.rows, lower.targets], 1))

        return batch
