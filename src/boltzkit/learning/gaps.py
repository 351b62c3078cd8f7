"""The data's side of the gradient: states for the cells that a row does not give."""

import numpy as np
import torch
from torch import Tensor

from ..kernels import random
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

    def __init__(self, machine: Machine, gaps_a_row: np.ndarray | None, n_rows: int) -> None:
        self.machine = machine
        self.is_deep = bool(machine.n_latent) and not machine.is_lateral
        self.is_needed = gaps_a_row is not None or machine.n_latent > 0
        self.typical = machine.units.mean(
            machine.bias, machine.precision
        )  # where mean field starts
        self.starts, n_kept = None, 0
        if self.is_needed and not self.is_deep and n_rows * machine.n_latent <= _MOST_KEPT_CELLS:
            counts = machine.n_latent + (
                np.zeros(n_rows, int) if gaps_a_row is None else gaps_a_row
            )
            if 0 < counts.sum() <= _MOST_KEPT_CELLS:
                self.starts, n_kept = counts.cumsum() - counts, int(counts.sum())
        self.kept = machine.bias.new_full((n_kept,), torch.nan)

    @classmethod
    def forgetful(cls, machine: Machine) -> "Filler":
        """For a machine that no longer learns, whose draws need no place in a checkpoint."""
        return cls(machine, np.zeros(0, int), 0)

    def fill(self, batch: Batch) -> Tensor:
        """States of the first layer."""
        machine = self.machine
        if not self.is_needed:
            return batch.rows
        rows = machine.with_latent(batch.rows)
        if self.is_deep:
            return self._by_mean_field(rows, batch.counters)
        missing = rows.isnan()
        chains = gibbs.init(machine, rows, batch.counters, clamp=True)
        filled = chains.states[:, machine.span(0)]
        if self.starts is None:
            gibbs.burn_in(machine, chains, _COLD_SWEEPS)
            return filled
        starts = torch.from_numpy(self.starts[batch.numbers]).to(machine.device)
        places = (starts[:, None] + missing.cumsum(1) - 1)[missing]
        last = self.kept[places]
        filled[missing] = torch.where(last.isnan(), filled[missing], last)
        gibbs.burn_in(machine, chains, _WARM_SWEEPS)
        # A row may stand twice in a batch. NumPy lets the last write win; PyTorch leaves it open.
        drawn = filled[missing]
        if self.kept.is_cpu:
            self.kept.numpy()[places.numpy()] = drawn.numpy()
        else:
            self.kept[places] = drawn
        return filled

    def _by_mean_field(self, rows: Tensor, counters: Tensor) -> Tensor:
        machine, n_visible = self.machine, self.machine.n_visible
        (field, _), (means, _) = mean_field.infer(
            machine, rows, self.typical, _MEAN_FIELD_ITERATIONS
        )
        visible = rows[:, :n_visible]
        if visible.isnan().any():
            drawn = machine.draw(0, field, random.uniform(counters, rows.shape[1]))
            visible = torch.where(visible.isnan(), drawn[:, :n_visible], visible)
        return torch.cat([visible, means[:, -machine.n_latent :]], 1)
