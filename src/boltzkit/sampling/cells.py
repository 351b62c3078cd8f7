"""Infer and draw the missing cells of a table machine's rows. States are negative at gaps."""

import numpy as np
import torch

from ..backends import random
from ..backends.cpu import cells
from ..models.table_machine import TableMachine

_N_CHAINS, _N_LOOKS = 4, 10  # for each row's laws
N_SWEEPS = 40  # for a draw
_WARM_UP = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 1, 1])  # inverse temperatures


def laws(machine: TableMachine, states: np.ndarray, seed: int) -> np.ndarray:
    """Return each gap's law given its row's known cells, as [row, level].

    That of a row's only gap is exact. Others are averaged over chains, whose random streams
    follow from the row's content, so that a row's result is the same in any batch.
    """
    gaps = states < 0
    found = cells.laws(machine.cells, states, gaps)
    rows = np.flatnonzero((gaps.sum(1) > 1) & machine.draws_gaps)
    if len(rows):
        own, betas = states[rows], np.append(_WARM_UP, np.ones(_N_LOOKS))
        counters = random.split(random.streams_of_rows(seed, torch.from_numpy(own)), _N_CHAINS)
        found[rows] = sum(
            cells.sweep(machine.cells, own.copy(), gaps[rows], chain, betas, _N_LOOKS)
            for chain in counters.numpy().reshape(-1, _N_CHAINS).T.copy()
        ) / (_N_CHAINS * _N_LOOKS)
    return found[:, machine.basis.places]


def _independent(machine: TableMachine, states: np.ndarray, counters: np.ndarray) -> np.ndarray:
    found, drawn = laws(machine, states, 0), states.copy()
    u = random.uniform(torch.from_numpy(counters), states.shape[1]).numpy()
    for column, gaps in enumerate(states.T < 0):
        totals = found[gaps, machine.basis.levels(column)].cumsum(1)
        drawn[gaps, column] = (totals < u[gaps, column, None] * totals[:, -1:]).sum(1)
    return drawn


def completed(
    machine: TableMachine, states: np.ndarray, counters: np.ndarray, n_sweeps: int
) -> np.ndarray:
    """Return the rows with their gaps drawn."""
    if not machine.draws_gaps:  # Each gap then follows the known cells alone.
        return _independent(machine, states, counters)
    drawn = states.copy()
    advance(machine, drawn, states < 0, counters, n_sweeps)
    return drawn


def advance(
    machine: TableMachine, states: np.ndarray, free: np.ndarray, counters: np.ndarray, n_sweeps: int
) -> None:
    """Sweep the free cells in place. Any with no state first anneal from their columns' laws."""
    if (fresh := states < 0).any():
        cells.sweep(machine.cells, states, fresh, ~counters, _WARM_UP)
    cells.sweep(machine.cells, states, free, counters, np.ones(n_sweeps))
