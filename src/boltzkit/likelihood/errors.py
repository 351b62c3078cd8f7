"""Standard errors of the couplings of a machine whose bits and spins are all seen."""

import numpy as np

from ..models import graphs
from ..models.machine import Machine
from . import regressions
from .moments import Terms
from .regressions import RIDGE, Patterns

_CELLS_AT_ONCE = 2**25


def by_information(
    machine: Machine, pairs: np.ndarray, couplings: np.ndarray, n_rows: float, fit_bias: bool
) -> np.ndarray:
    """Return the errors of maximum likelihood, from the exact Fisher information."""
    lows, bias = graphs.lower_states(machine.units), machine.bias.cpu().numpy()
    parameters = np.concatenate([couplings, bias]).astype(float)
    information = n_rows * Terms(lows, pairs, np.arange(len(lows))).moments(parameters)[1]
    prior = np.append(RIDGE * (1 - lows[pairs]).prod(0) ** 2, np.full(len(lows) * fit_bias, 1e-6))
    variances = np.linalg.inv(information[: len(prior), : len(prior)] + np.diag(prior)).diagonal()
    return np.sqrt(variances[: len(couplings)])


def by_regressions(
    machine: Machine, pairs: np.ndarray, couplings: np.ndarray, data: Patterns
) -> np.ndarray:
    """Return the errors of pseudo-likelihood, which those of maximum likelihood hardly undercut.

    Each of a coupling's two units gives an estimate of it. This is the error of their mean,
    weighted by precision. Their correlation is that of each row's influence on them.
    """
    lows, n_edges = graphs.lower_states(machine.units).astype(float), pairs.shape[1]
    ranges, field = 1 - lows, machine.field(0, machine.bias.new_tensor(lows[None]))[0].cpu().numpy()
    variances, fits = np.empty((2, n_edges)), []
    for unit, (others, edges) in enumerate(regressions.neighbours_of(pairs, len(lows))):
        inputs, ends = data.inputs(others), (others < unit).astype(int)
        coefficients = ranges[unit] * np.append(couplings[edges] * ranges[others], field[unit])
        p = regressions.chances(inputs, coefficients)
        covariance = regressions.covariance(inputs, data.counts * p * (1 - p))[:-1]
        variances[ends, edges] = covariance.diagonal()
        fits.append((others, (ends, edges), coefficients, covariance))

    squares, products = np.full((2, n_edges), 1e-300), np.zeros(n_edges)
    stride = max(64, _CELLS_AT_ONCE // max(1, 2 * n_edges))
    for first in range(0, len(data.counts), stride):
        part = Patterns(*(x[..., first : first + stride] for x in data))
        influences, roots = np.empty((2, n_edges, len(part.counts))), np.sqrt(part.counts)
        for unit, (others, places, coefficients, covariance) in enumerate(fits):
            inputs = part.inputs(others)
            misses = part.bits[unit] - regressions.chances(inputs, coefficients)
            influences[places] = covariance @ (inputs * (misses * roots))
        squares += np.einsum("sep,sep->se", influences, influences)
        products += np.einsum("ep,ep->e", *influences)
    correlations = products / np.sqrt(squares).prod(0)
    shares = (variances[::-1] / variances.sum(0)) * np.sqrt(variances)
    errors = np.sqrt(np.square(shares).sum(0) + 2 * correlations * shares.prod(0))
    return np.asarray(errors / ranges[pairs].prod(0))
