"""A sparse graph in the forms that kernels and tensor operations take."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .cpu.launch import Kernel
from .layout import Array


class Neighbours(NamedTuple):
    """The rows of some units, in compressed form."""

    units: Tensor
    starts: Tensor  # each unit's first entry, and then the number of entries
    others: Tensor  # for each entry, the unit at the other end
    edges: Tensor  # for each entry, the number of its edge

    def sums(self, weights: Tensor, by_unit: Tensor) -> Tensor:
        """Return sum_j weight_ij x_j for each unit i. Both it and `by_unit` are [unit, row]."""
        each = weights.index_select(0, self.edges)
        return embedding_bag(
            self.others, by_unit, self.starts, mode="sum", per_sample_weights=each,
            include_last_offset=True,
        )  # fmt: skip


@Kernel
def _colour_greedily(
    task: int, n_tasks: int, starts: Array, others: Array, taken_for: Array, colours: Array
) -> None:
    for unit in range(len(colours)):
        for entry in range(starts[unit], starts[unit + 1]):
            if others[entry] < unit:
                taken_for[colours[others[entry]]] = unit
        while taken_for[colours[unit]] == unit:
            colours[unit] += 1


class Adjacency:
    """`pairs` is an int32 array [2, edge], in which each edge stands once."""

    def __init__(self, pairs: Array, size: int) -> None:
        self.pairs, self.size = pairs, size
        order = np.argsort(pairs.ravel(), kind="stable")
        counts = np.bincount(pairs.ravel(), minlength=size)
        self.starts = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
        self.others = pairs[::-1].ravel()[order]
        self.edges = (order % max(1, pairs.shape[1])).astype(np.int32)
        self._on_device: dict[tuple[bool, torch.device], list[Neighbours]] = {}

    @cached_property
    def colours(self) -> Array:
        """No two neighbours have the same colour, so one colour's units can be redrawn together."""
        colours, taken_for = np.zeros(self.size, np.int32), np.full(self.size + 1, -1, np.int32)
        _colour_greedily(1, self.starts, self.others, taken_for, colours)
        return colours

    @cached_property
    def order(self) -> Array:
        """Every back end sweeps the units in this order."""
        return np.argsort(self.colours, kind="stable").astype(np.int32)

    def _of_units(self, units: Array, device: torch.device) -> Neighbours:
        counts = np.diff(self.starts)[units]
        starts = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
        entries = np.arange(starts[-1]) + np.repeat(self.starts[units] - starts[:-1], counts)
        arrays = units.astype(np.int64), starts, self.others[entries], self.edges[entries]
        return Neighbours(*(torch.from_numpy(x).to(device) for x in arrays))

    def neighbours(self, device: torch.device, by_colour: bool = False) -> list[Neighbours]:
        """Return the rows of all units, or of each colour's. A CUDA graph cannot upload them."""
        if (by_colour, device) not in self._on_device:
            groups = [np.arange(self.size)]
            if by_colour:
                groups = np.split(self.order, np.bincount(self.colours).cumsum()[:-1])
            self._on_device[by_colour, device] = [self._of_units(x, device) for x in groups]
        return self._on_device[by_colour, device]
