"""Inference about the missing cells of each row.

Few discrete gaps are enumerated. Otherwise the clamped sampler runs on streams keyed by the
row's content, so a row's result is the same in any batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..models.machine import Machine, has_gaps, pad_missing
from ..models.mixture import Mixture
from . import gibbs
from .enumeration import completions
from .gibbs import Chains
from .jumps import equilibrate, jump, start_in_mixture
from .landscape import Part

N_CHAINS, N_LOOKS = 4, 16  # chains for each row, and how often each is read
_BURN_IN, _SWEEPS_A_LOOK, _BURN_IN_FOR_DRAWS = 40, 3, 200
_JUMPS_IN_PARTS = 8
_MOST_COMPLETIONS, _MOST_PRODUCTS = 2**10, 2**24
_CELLS_AT_ONCE = 2**21


def group_logsumexp(values: Tensor, owner: Tensor, n_groups: int) -> Tensor:
    top = values.new_full((n_groups,), -math.inf).scatter_reduce_(0, owner, values, "amax")
    return top + values.new_zeros(n_groups).index_add_(0, owner, (values - top[owner]).exp()).log()


class Maps(NamedTuple):
    """Where chains start and jump to. `parts` have modes that sweeps alone would not weigh."""

    mixture: Mixture
    parts: Sequence[Part] = ()

    def jump_in_parts(self, chains: Chains) -> None:
        assert chains.free is not None
        for part in self.parts:
            own = Chains(chains.states[:, part.units], chains.counters, chains.free[:, part.units])
            jump(part.machine, part.landscape.mixture, own)
            chains.states[:, part.units] = own.states


@dataclass(eq=False)
class Conditional:
    """Rows are states of the first layer, with NaN in the cells to infer."""

    machine: Machine
    find_maps: Callable[[], Maps]
    seed: int

    def find_base(self) -> Mixture:
        return self.find_maps().mixture

    def parts(self, rows: Tensor, copies: int = 1) -> Iterator[tuple[Tensor, bool]]:
        """Groups of row numbers that fit in memory, and whether each can be enumerated.

        Units past the end of the rows count as missing.
        """
        each = self.machine.layers[0].constant("log_counts", rows.device)
        log_counts = each[rows.shape[1] :].sum().expand(len(rows))
        if has_gaps(rows):
            log_counts = log_counts + torch.where(rows.isnan(), each[: rows.shape[1]], 0).sum(1)
        counts = log_counts.exp().round()
        products = max(self.machine.weights.numel(), self.machine.units.width)
        limit = min(_MOST_COMPLETIONS, max(1, _MOST_PRODUCTS // products))
        few = counts * copies <= max(limit, copies)
        room = max(1, _CELLS_AT_ONCE // self.machine.units.width)
        for small in (True, False):
            numbers = torch.where(few == small)[0]
            cost = counts[numbers] * copies if small else torch.full_like(numbers, N_CHAINS)
            sizes = (cost.cumsum(0) // room).unique_consecutive(return_counts=True)[1]
            yield from ((part, small) for part in numbers.split(sizes.tolist()))

    def enumerated(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All completions, the row of each, and their unnormalised log probabilities."""
        states, owner = completions(self.machine.layers[0], rows)
        return states, owner, self.machine.log_marginal(states)

    def draws(self, rows: Tensor, counters: Tensor, each: int) -> Tensor:
        """Independent completions, [row, draw, unit], from a random stream for each row."""
        chains = self._chains(rows, counters, each, _BURN_IN_FOR_DRAWS)
        return chains.states[:, self.machine.span(0)].unflatten(0, (-1, each))

    def _chains(self, rows: Tensor, counters: Tensor, each: int, n_sweeps: int) -> Chains:
        counters = random.split(counters, each)
        rows = pad_missing(rows, self.machine.units.size).repeat_interleave(each, 0)
        maps = self.find_maps()
        chains = start_in_mixture(maps.mixture, rows, counters)
        for _ in range(_JUMPS_IN_PARTS):
            maps.jump_in_parts(chains)
        equilibrate(self.machine, maps.mixture, chains, n_sweeps)
        return chains

    def fields(self, rows: Tensor, side: int, n_looks: int = N_LOOKS) -> Iterator[Tensor]:
        """Draws of the field on one layer, with `N_CHAINS` rows for each given row."""
        chains = self._chains(rows, random.streams_of_rows(self.seed, rows), N_CHAINS, _BURN_IN)
        for _ in range(n_looks):
            self.find_maps().jump_in_parts(chains)
            yield gibbs.step(self.machine, chains, _SWEEPS_A_LOOK, first_side=1 - side).field

    def looks(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Fields on the first layer and a state drawn from each, as [row, look, column or unit].

        Look k comes from chain k % `N_CHAINS`. The states' given cells are meaningless.
        """
        fields = self.fields(rows, 0, -(-count // N_CHAINS))
        field = torch.cat([x.unflatten(0, (-1, N_CHAINS)) for x in fields], 1)[:, :count]
        counters = random.split(random.streams_of_rows(random.derive(self.seed), rows), count)
        u = random.uniform(counters, self.machine.layers[0].size)
        return field, self.machine.draw(0, field.flatten(0, 1), u).unflatten(0, (-1, count))

    def expect(self, rows: Tensor, side: int, statistic: Callable[[Tensor], Tensor]) -> Tensor:
        """The conditional mean of a function of one layer's mean features.

        Columns of units that a row gives are meaningless.
        """
        machine, order, results = self.machine, [], []
        for part, small in self.parts(rows):
            if small:
                states, owner, log_p = self.enumerated(rows[part])
                shares = (log_p - group_logsumexp(log_p, owner, len(part))[owner]).exp()
                first = machine.layers[0]
                means = (
                    machine.mean(1, machine.field(0, states)) if side else first.features(states)
                )
                values = statistic(means) * shares[:, None]
                result = values.new_zeros(len(part), values.shape[1]).index_add_(0, owner, values)
            else:
                total = torch.zeros((), device=machine.device)
                for field in self.fields(rows[part], side):
                    total = total + statistic(machine.mean(side, field))
                result = total.double().unflatten(0, (-1, N_CHAINS)).mean(1) / N_LOOKS
            order.append(part)
            results.append(result)
        return torch.cat(results)[torch.cat(order).argsort()]
