"""Infer and draw the missing cells of a table machine's rows. States are negative at gaps."""

import numpy as np
import torch

from ..backends import random
from ..backends.cpu import cell_jumps, cells
from ..models.table_machine import TableMachine

_N_CHAINS, _N_BLIND, _N_LOOKS = 8, 2, 14  # for each row's laws; the last two count sweeps
_SWEEPS_A_ROUND = 4  # Each round of jumps must first weigh the row as it stands.
_WARM_UP = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 1, 1])  # inverse temperatures


def sweeps_a_draw(machine: TableMachine) -> int:
    return 40 if machine.proposal is None else 20


def laws(machine: TableMachine, states: np.ndarray, seed: int) -> np.ndarray:
    """Return each gap's law given its row's known cells, as [row, level].

    That of a row's only gap is exact. Others are averaged over chains, whose random streams
    follow from the row's content, so that a row's result is the same in any batch.
    """
    gaps = states < 0
    found = cells.laws(machine.cells, states, gaps)
    rows = np.flatnonzero((gaps.sum(1) > 1) & machine.draws_gaps)
    if len(rows):
        own = states[rows]
        counters = random.split(random.streams_of_rows(seed, torch.from_numpy(own)), _N_CHAINS)
        found[rows] = sum(
            advance(machine, own.copy(), gaps[rows], chain, _N_BLIND + _N_LOOKS, _N_LOOKS)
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
    machine: TableMachine, states: np.ndarray, free: np.ndarray, counters: np.ndarray,
    n_sweeps: int, n_looks: int = 0, may_jump: bool = True,
) -> np.ndarray:  # fmt: skip
    """Sweep the free cells in place, and return the sum of their laws over the last `n_looks`.

    A row is offered one jump for each sweep, and a blank one starts from the proposal. Other cells
    with no state first anneal from their columns' laws.
    """
    proposal, fresh = machine.proposal if may_jump and n_sweeps else None, states < 0
    if proposal is not None:
        fresh[fresh.all(1)] = False
    if fresh.any():
        cells.sweep(machine.cells, states, fresh, ~counters, _WARM_UP)
    if proposal is None:
        return cells.sweep(machine.cells, states, free, counters, np.ones(n_sweeps), n_looks)
    remaining, totals = range(n_sweeps, 0, -_SWEEPS_A_ROUND), np.zeros((1, 1), np.float32)
    streams = random.split(torch.from_numpy(counters), len(remaining)).view(-1, len(remaining))
    for left, own in zip(remaining, streams.numpy().T.copy(), strict=True):
        count = min(_SWEEPS_A_ROUND, left)
        looks = max(0, n_looks - (left - count))
        cell_jumps.jump(machine.cells, proposal.cells, states, free, ~own, count)
        found = cells.sweep(machine.cells, states, free, own, np.ones(count), looks)
        totals = totals + found if looks else totals
    return totals
