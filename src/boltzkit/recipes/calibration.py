"""Correct a table machine's biases, so that its samples have the columns' own laws.

The few chains of training leave those laws a few per cent off. Here many fresh samples are raked:
the smallest tilt of their weights that gives them the data's shares is added to the biases.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, sparse
from scipy.special import logsumexp, softmax

from ..backends import random
from ..models.table_machine import Basis, TableMachine
from ..sampling import cells

FEWEST_CHAINS = 64  # With fewer, the samples would be too few to improve on training.
_SAMPLES_A_CHAIN = 8, 8, 16  # in each round
_N_LOOKS = 16
_IMAGINED_SHARE, _IMAGINED_ROWS = 0.2, 5


def _one_hot(basis: Basis, states: np.ndarray) -> sparse.csr_array:
    levels = (states + basis.starts[:-1]).ravel()
    ends = np.arange(len(states) + 1) * states.shape[1]
    return sparse.csr_array((np.ones(len(levels)), levels, ends), (len(states), basis.starts[-1]))


def tilt(basis: Basis, samples: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a change of each level's bias.

    Imagined rows, which have the right shares already, hold it back where samples say little.
    """
    rows, wanted = _one_hot(basis, samples), len(samples) * shares
    imagined = _IMAGINED_SHARE * wanted.clip(0) + _IMAGINED_ROWS
    scales = 1 / np.sqrt(wanted.clip(0) + imagined)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        change = x * scales
        logits, growth = rows @ change, np.exp(change)
        value = len(samples) * logsumexp(logits) - wanted @ change + imagined @ (growth - change)
        slope = len(samples) * softmax(logits) @ rows - wanted + imagined * (growth - 1)
        return value, slope * scales

    start, options = np.zeros(len(shares)), {"maxiter": 25}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return (found.x * scales).astype(np.float32)


def calibrated(machine: TableMachine, states: np.ndarray, n_chains: int, seed: int) -> TableMachine:
    """`states` are training rows, whose gaps are drawn, since they need not fall at random."""

    def drawn(rows: np.ndarray, *purpose: int, n_looks: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the completed rows, and the sum of all the laws that were looked at."""
        counters = random.streams(random.derive(seed, "calibration", *purpose), len(rows)).numpy()
        own, n_sweeps = rows.copy(), cells.sweeps_a_draw(machine)
        return own, cells.advance(machine, own, rows < 0, counters, n_sweeps, n_looks).sum(0)

    basis, blank = machine.basis, np.full((n_chains, states.shape[1]), -1, np.int16)
    shares = _one_hot(basis, drawn(states)[0]).mean(0)
    for number, each in enumerate(_SAMPLES_A_CHAIN):
        rows, laws = zip(
            *(drawn(blank, number, i, n_looks=_N_LOOKS) for i in range(each)), strict=True
        )
        samples = np.vstack(rows)
        # The cells' laws over many sweeps show how far chance has put these samples' shares off.
        exact = np.sum(laws, 0)[basis.places] / (_N_LOOKS * len(samples))
        wanted = shares + _one_hot(basis, samples).mean(0) - exact
        machine = replace(machine, bias=machine.bias + tilt(basis, samples, wanted))
    return machine
