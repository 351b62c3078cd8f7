"""The data's side of the gradient: states for the cells that a row does not give."""

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..backends.devices import upload
from ..backends.graphs import Graphs
from ..models.machine import Machine
from ..sampling import gibbs, mean_field
from .loop import Batch

_MOST_KEPT_CELLS = 2**24
_WARM_SWEEPS, _COLD_SWEEPS = 8, 25
_MEAN_FIELD_ITERATIONS = 8


class Filler:
    """Draws missing cells from their conditional law, as in stochastic EM.

    Each row's last draw is kept, if all fit in 64 MB, so that its chain persists from one pass
    to the next. A deep machine takes its latent units from mean-field inference instead.
    """

    def __init__(
        self, machine: Machine, gaps_a_row: np.ndarray | None, n_rows: int, typical: Tensor
    ) -> None:
        self.machine = machine
        self.is_deep = bool(machine.n_latent) and not machine.is_lateral
        self.has_gaps = gaps_a_row is not None
        self._graphs = Graphs(machine.device, machine.coupling.mark_changed)
        self.is_needed = self.has_gaps or machine.n_latent > 0
        self.typical = typical  # the mean features, where mean field starts
        self.starts, n_kept = None, 0
        if self.is_needed and not self.is_deep and n_rows * machine.n_latent <= _MOST_KEPT_CELLS:
            counts = np.full(n_rows, machine.n_latent) + (0 if gaps_a_row is None else gaps_a_row)
            if 0 < counts.sum() <= _MOST_KEPT_CELLS:
                self.starts, n_kept = counts.cumsum() - counts, int(counts.sum())
        self._slots = machine.bias.new_full((n_kept + 1,), torch.nan)  # The last is for waste.

    @property
    def kept(self) -> Tensor:
        return self._slots[:-1]

    @classmethod
    def forgetful(cls, machine: Machine) -> "Filler":
        """Make one for a machine that no longer learns, whose draws no checkpoint needs."""
        return cls(machine, np.zeros(0, int), 0, machine.units.mean(machine.bias))

    def fill(self, batch: Batch) -> Tensor:
        """Return complete states of the first layer."""
        if not self.is_needed:
            return batch.rows
        if self.is_deep:
            return self._graphs.run(self._by_mean_field, batch.rows, batch.counters)
        rows, counters, starts, keeps = batch.rows, batch.counters, None, None
        if self.starts is not None:
            # A row may stand twice in a batch, and PyTorch leaves open which write would win.
            is_first = np.zeros((len(batch.numbers), 1), bool)
            is_first[np.unique(batch.numbers, return_index=True)[1]] = True
            arrays = self.starts[batch.numbers, None], is_first
            starts, keeps = (upload(torch.from_numpy(x), self.machine.device) for x in arrays)
        if rows.is_cpu and not self.machine.n_latent:
            return self._only_gappy_rows(rows, counters, starts, keeps)
        return self._graphs.run(self._by_sweeps, rows, counters, starts, keeps)

    def _only_gappy_rows(
        self, rows: Tensor, counters: Tensor, starts: Tensor | None, keeps: Tensor | None
    ) -> Tensor:
        """Give the same result as sweeping all rows, which a GPU does to keep its shapes fixed."""
        is_swept, filled = rows.isnan().any(1), rows.clone()
        is_swept[0] = True  # Its stream shows how far all must move on.
        own = counters[is_swept]
        starts, keeps = (None if x is None else x[is_swept] for x in (starts, keeps))
        filled[is_swept] = self._by_sweeps(rows[is_swept], own, starts, keeps)
        counters += own[0] - counters[0]
        return filled

    def _by_sweeps(
        self, rows: Tensor, counters: Tensor, starts: Tensor | None, keeps: Tensor | None
    ) -> Tensor:
        machine = self.machine
        chains = gibbs.init(machine, rows, counters, clamp=True)
        filled = chains.states[:, machine.span(0)]
        if starts is None or keeps is None or chains.free is None:
            gibbs.burn_in(machine, chains, _COLD_SWEEPS)
            return filled
        missing, waste = chains.free[:, machine.span(0)], len(self._slots) - 1
        places = missing.cumsum(1).add_(starts - 1).masked_fill_(~missing, waste)
        last = self._slots.take(places)
        torch.where(missing & (last == last), last, filled, out=filled)
        gibbs.burn_in(machine, chains, _WARM_SWEEPS)
        self._slots.scatter_(0, places.masked_fill_(~keeps, waste).flatten(), filled.flatten())
        return filled

    def _by_mean_field(self, rows: Tensor, counters: Tensor) -> Tensor:
        machine = self.machine
        _, (field, _), (means, _) = mean_field.infer(
            machine, rows, self.typical, _MEAN_FIELD_ITERATIONS, gaps=self.has_gaps
        )
        if self.has_gaps:
            drawn = machine.draw(0, field, random.uniform(counters, machine.layers[0].size))
            rows = torch.where(rows.isnan(), drawn[:, : machine.n_visible], rows)
        return torch.cat([rows, means[:, -machine.n_latent :]], 1)
