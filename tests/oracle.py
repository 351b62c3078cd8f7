"""Naive float64 enumeration. It shares no code with the package."""

import itertools

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chisquare

FALSE_ALARM = 1e-4  # of each statistical test, had its seed been drawn afresh


class Law:
    """A discrete machine. A unit is "binary", "spin" or a number of categories."""

    def __init__(self, units, couplings, bias):
        self.units = units
        self.couplings = np.asarray(couplings, float)
        self.bias = np.asarray(bias, float)
        self.options = [
            {"binary": (0, 1), "spin": (-1, 1)}.get(unit) or range(unit) for unit in units
        ]
        self.states = np.array(list(itertools.product(*self.options)), float)
        self.features = self.features_of(self.states)
        self.log_weights = (
            self.features @ self.bias + (self.features @ self.couplings * self.features).sum(1) / 2
        )
        self.log_z = logsumexp(self.log_weights)
        self.p = np.exp(self.log_weights - self.log_z)

    @classmethod
    def of_layers(cls, units, weights, bias):
        n, m = np.shape(weights)
        return cls(
            units,
            np.block([[np.zeros((n, n)), weights], [np.transpose(weights), np.zeros((m, m))]]),
            bias,
        )

    @classmethod
    def of(cls, machine):
        """Reads a machine's numbers and calls none of its methods."""
        blocks = [block for layer in machine.layers for block in layer.blocks]
        units = [
            b.n_states if b.name == "categorical" else b.name for b in blocks for _ in range(b.size)
        ]
        if hasattr(machine.coupling, "pairs"):
            half = np.zeros((len(units), len(units)))
            half[tuple(machine.coupling.pairs)] = machine.weights.numpy()
            return cls(units, half + half.T, machine.bias.numpy())
        build = cls if len(machine.layers) == 1 else cls.of_layers
        return build(units, machine.weights.numpy(), machine.bias.numpy())

    def features_of(self, states):
        pairs = zip(np.asarray(states).T, self.units, strict=False)
        return np.hstack(
            [
                x[:, None] if isinstance(unit, str) else np.eye(unit)[x.astype(int)]
                for x, unit in pairs
            ]
        )

    def matching(self, row):
        """The states that agree with a row of leading units, in which NaN matches anything."""
        row = np.asarray(row, float)
        return ((self.states[:, : len(row)] == row) | np.isnan(row)).all(1)

    def log_probability(self, rows):
        return np.array([np.log(self.p[self.matching(row)].sum()) for row in rows])

    def given(self, row):
        p = self.p * self.matching(row)
        return p / p.sum()

    def draw(self, n, p=None, seed=0):
        return self.states[
            np.random.default_rng(seed).choice(len(self.p), n, p=self.p if p is None else p)
        ]

    def after_sweep(self, p, order):
        """The law after redrawing these units in turn."""
        shape = [len(options) for options in self.options]
        joint, p = self.p.reshape(shape), p.reshape(shape)
        for unit in order:
            p = p.sum(unit, keepdims=True) * joint / joint.sum(unit, keepdims=True)
        return p.ravel()

    def p_value(self, rows, p=None):
        """Chi-square of rows of leading units against `p`. Rare states are pooled."""
        rows = np.asarray(rows, float)
        shape = [len(options) for options in self.options[: rows.shape[1]]]
        expected = (self.p if p is None else p).reshape(np.prod(shape), -1).sum(1) * len(rows)
        digits = [
            np.searchsorted(options, x) for options, x in zip(self.options, rows.T, strict=False)
        ]
        seen = np.bincount(np.ravel_multi_index(digits, shape), minlength=len(expected))
        if seen[expected == 0].any():
            return 0.0
        order = np.argsort(expected)
        n_pooled = max((expected < 10).sum(), np.searchsorted(expected[order].cumsum(), 10) + 1)
        seen, expected = (
            np.add.reduceat(x[order], [0, *range(n_pooled, len(x))]) for x in (seen, expected)
        )
        return chisquare(seen, expected).pvalue


def ising_log_partition(side, coupling):
    """Kaufman's (1949) solution for a periodic square lattice."""
    k = np.arange(2 * side)
    gamma = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(np.pi * k / side))
    gamma[0] = 2 * coupling + np.log(np.tanh(coupling))
    terms = [
        np.prod(2 * f(side * gamma[parity::2] / 2)) for parity in (0, 1) for f in (np.cosh, np.sinh)
    ]
    return np.log(sum(terms) / 2) + side * side / 2 * np.log(2 * np.sinh(2 * coupling))


def lattice(side):
    ring = np.roll(np.eye(side), 1, 0) + np.roll(np.eye(side), -1, 0)
    return np.kron(ring, np.eye(side)) + np.kron(np.eye(side), ring)


def numerical_gradient(function, x, step=1e-5):
    x = np.array(x, float)
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + d) - function(x - d)) / (2 * step) for d in nudges], x.shape)
