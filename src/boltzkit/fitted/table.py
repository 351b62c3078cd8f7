"""The body of a model of a table. It works on the CPU, from the few features of each column."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ..backends import random
from ..backends.cpu.cells import STRONGEST
from ..backends.devices import CPU
from ..couplings import States
from ..learning.mixture import N_ROWS, completed, fit_to_rows
from ..learning.trained import RunawayError, Trained
from ..likelihood.marginal import Marginals, Region, log_marginals
from ..models import potts_form
from ..models.machine import Machine
from ..models.table_machine import TableMachine
from ..sampling import cells
from ..units import Layer
from .body import Draw, Law, VisibleMeans
from .machines import Connected, Restricted

_DRAWS_FOR_HIDDEN = 8


@dataclass(eq=False)
class Tabular(Law):
    TAKES_SPARSE, STAYS_ON_HOST = False, True

    table: TableMachine
    layer: Layer  # the visible units
    seed: int

    @cached_property
    def bottom(self) -> Trained:  # type: ignore[override]
        """The same law with a weight for each level. log Z and the diagnostics work on that."""
        machine = self.machine
        counters = random.streams(random.derive(self.seed, "modes"), N_ROWS // 4)
        blank = torch.full((1, self.layer.size), torch.nan)
        rows = self.sampler(blank, 1, self.N_SWEEPS)(counters)
        chains = completed(machine, rows, self.seed)[:, machine.span(0)]
        return Trained(machine, self.seed, fit_to_rows(machine, rows, self.seed), chains)

    @property
    def top(self) -> Trained:  # type: ignore[override]
        return self.bottom

    @cached_property
    def machine(self) -> Machine:
        return potts_form.expanded(self.table, self.layer)

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name not in ("bottom", "machine")
        }

    @property
    def N_SWEEPS(self) -> int:  # type: ignore[override]
        return cells.sweeps_a_draw(self.table)

    @property
    def device(self) -> torch.device:
        return CPU

    @property
    def visible(self) -> Layer:
        return self.layer

    @property
    def hidden_sizes(self) -> list[int]:
        return [len(self.table.hidden_bias)]

    @property
    def widest(self) -> int:
        return int(self.table.basis.padded_starts[-1])

    @property
    def bottom_width(self) -> int:
        return self.widest

    def expect(self, states: Tensor, statistic: Callable[[Tensor], Tensor]) -> Tensor:
        """The statistic must be linear, as all are that discrete units need."""
        laws = cells.laws(self.table, potts_form.levels_of(states), self.seed)
        return statistic(torch.from_numpy(laws @ self._features_of_levels))

    @cached_property
    def _features_of_levels(self) -> object:
        return potts_form.features_of_levels(self.layer)

    def completions(self, states: Tensor, counters: Tensor, each: int, seed: int) -> Tensor:
        """Each draw has a machine of its own, or pooled intervals would be too narrow."""
        own, drawn = random.split(counters, each).view(-1, each), []
        for number in range(each):
            table = self.table.perturbed(np.random.default_rng([seed, number]))
            drawn.append(self._completed(table, states, own[:, number].clone(), self.N_SWEEPS))
        return torch.stack(drawn, 1).flatten(0, 1)

    def _completed(
        self, table: TableMachine, states: Tensor, counters: Tensor, n_sweeps: int
    ) -> Tensor:
        levels = potts_form.levels_of(states)
        drawn = cells.completed(table, levels, counters.numpy(), n_sweeps)
        return self.layer.nth_state(torch.from_numpy(drawn).float())

    def sampler(
        self, given: Tensor, temperature: float, n_sweeps: int,
        shares: Mapping[int, np.ndarray] | None = None,
    ) -> Draw:  # fmt: skip
        """`shares` holds, for some columns, the part of each level that a condition allows."""
        if not self.table.draws_gaps:
            raise RunawayError(
                "This model has seen only rows that are mostly gaps, so it fills and scores cells, "
                "but has no law of whole rows. Use impute, impute_proba or cell_scores."
            )
        table = self.table.at_temperature(temperature).within(shares or {})
        # Cooling can take the hidden weights beyond the kernels' range.
        if temperature < 1 and np.abs(table.cells.effects).max(initial=0) > STRONGEST:
            if shares:
                raise ValueError(
                    f"Sets and intervals need a higher temperature than {temperature}."
                )
            return self.bottom.sampler(given, temperature, n_sweeps)
        return lambda x: self._completed(table, given.expand(len(x), -1), x, n_sweeps)

    def hidden_means(self, states: States) -> Tensor:
        if not self.hidden_sizes[0]:
            raise ValueError("A machine with no hidden units has no features. Set n_hidden.")

        def means(rows: Tensor) -> Tensor:
            field = self.table.hidden_field(potts_form.levels_of(rows))
            return torch.from_numpy(expit(field)).float()

        found, gappy = means(states), states.isnan().any(1)
        if self.table.draws_gaps and gappy.any():
            counters = random.streams_of_rows(self.seed, states[gappy])
            drawn = self.completions(states[gappy], counters, _DRAWS_FOR_HIDDEN, self.seed)
            found[gappy] = means(drawn).unflatten(0, (-1, _DRAWS_FOR_HIDDEN)).mean(1)
        return found

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        return (Restricted if self.table.couplings is None else Connected)(
            self.bottom
        ).visible_means(hidden)

    def log_marginals(self, states: States, region: Region | None, seed: int) -> Marginals:
        """Hidden units are not coupled to each other, so a complete row has a closed form."""
        gappy, levels = states.isnan().any(1), potts_form.levels_of(states)
        values = torch.from_numpy(self.table.log_marginal(levels.clip(0)))
        values -= potts_form.log_offset(self.table, self.layer)
        if not gappy.any():
            return Marginals(values)
        found = log_marginals(self.bottom.conditional, states[gappy], None)
        values[gappy], variances = found.values.double(), None
        if found.variances is not None:
            variances = torch.zeros_like(values).masked_scatter_(gappy, found.variances.double())
        return Marginals(values, variances, found.is_bound)
