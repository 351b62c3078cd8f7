"""Every state of a few discrete units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine
from ..units import Layer

MOST_STATES = 2**20
_MOST_CELLS = 2**31  # states times the width of the other layer
_CELLS_AT_ONCE = 2**19


def fill_by_number(
    layer: Layer, rows: Tensor, numbers: Tensor, owner: Tensor | None = None
) -> Tensor:
    """The completions of NaN cells that have these numbers. `owner` tells each one's row."""
    radix = torch.where(rows.isnan(), layer.constant("n_states", rows.device), 1)
    # Floats divide many times faster than integers, and hold these numbers exactly.
    places, radix = (x.to(rows.dtype) for x in (radix.cumprod(1) // radix, radix))
    if owner is not None:
        rows, places, radix = (x.index_select(0, owner) for x in (rows, places, radix))
    shifted = (numbers.to(rows.dtype)[:, None] / places).floor_()
    digits = shifted.addcmul_((shifted / radix).floor_(), radix, value=-1)
    return torch.where(rows.isnan(), layer.nth_state(digits), rows, out=digits)


def completions(layer: Layer, rows: Tensor) -> tuple[Tensor, Tensor]:
    """All completions of each row's NaN cells, and the row that each belongs to."""
    counts = layer.log_count(rows.isnan()).exp().round().long()
    owner = torch.repeat_interleave(counts)
    numbers = torch.arange(len(owner), device=rows.device) - (counts.cumsum(0) - counts)[owner]
    return fill_by_number(layer, rows, numbers, owner), owner


@dataclass(eq=False)
class Enumeration:
    """The states of one layer of a machine, with the other summed out."""

    machine: Machine
    side: int
    n_states: int

    def _states(self, numbers: Tensor) -> Tensor:
        layer = self.machine.layers[self.side]
        return fill_by_number(
            layer, self.machine.bias.new_full((1, layer.size), torch.nan), numbers
        )

    def chunks(self) -> Iterator[Tensor]:
        size = max(1, _CELLS_AT_ONCE // self.machine.units.width)
        for first in range(0, self.n_states, size):
            last = min(first + size, self.n_states)
            yield self._states(torch.arange(first, last, device=self.machine.device))

    def log_marginals(self) -> Tensor:
        """Unnormalised, in the order of `chunks`."""
        return torch.cat([self.machine.log_marginal(x, self.side) for x in self.chunks()])

    def cumulative(self) -> Tensor:
        return self.log_marginals().softmax(0).cumsum(0)

    def draw(self, cumulative: Tensor, counters: Tensor) -> Tensor:
        """Exact draws of the first layer."""
        coarse, fine = random.uniform(counters, 2).double().T
        u = coarse + (fine - 0.5) * 2.0**-random.BITS  # one number is too coarse for rare states
        states = self._states(torch.searchsorted(cumulative, u).clamp_(max=self.n_states - 1))
        if self.side == 0:
            return states
        u = random.uniform(counters, self.machine.layers[0].size)
        return self.machine.draw(0, self.machine.field(1, states), u)


def enumerate_machine(machine: Machine, most: int = MOST_STATES) -> Enumeration | None:
    """The enumeration of the layer with fewer states; None if even that has too many."""
    log_count, side = min((float(x.log_count()), side) for side, x in enumerate(machine.layers))
    limit = min(most, _MOST_CELLS / machine.layers[machine.opposite(side)].width)
    if log_count > math.log(limit) + 1e-9:
        return None
    return Enumeration(machine, side, round(math.exp(log_count)))
