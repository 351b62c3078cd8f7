"""Machines whose log Z and mode shares are known from a small sum.

The truth shares no code with the package. An *event* is that a linear form of the visible
features lies above a threshold; its share tells a machine's modes apart.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln, log_expit, logsumexp
from sklearn.datasets import load_digits

from boltzkit import RBM


class Known(NamedTuple):
    """The energy is -bias . x - x' W x / 2 with one layer, and -bias . x - v' W h with two."""

    visible: str | int  # "binary", "gaussian" with unit variance, or a number of categories
    weights: np.ndarray
    bias: np.ndarray
    log_z: float
    forms: np.ndarray  # [event, visible feature]
    thresholds: np.ndarray
    shares: np.ndarray

    @property
    def is_restricted(self):
        return len(self.bias) > len(self.weights)


def _softplus(x):
    return -log_expit(-x)


def _by_groups(sizes, log_weight, forms):
    """For bits whose energy depends only on each group's count of ones."""
    sizes = np.array(sizes)
    counts = np.indices(sizes + 1).reshape(len(sizes), -1).T
    ways = (gammaln(sizes + 1) - gammaln(counts + 1) - gammaln(sizes - counts + 1)).sum(1)
    log_p, (matrix, thresholds) = ways + log_weight(counts), forms
    shares = np.exp(log_p - logsumexp(log_p)) @ (counts @ matrix.T > thresholds)
    members = np.repeat(np.eye(len(sizes)), sizes, 1)
    return members, (logsumexp(log_p), matrix @ members, thresholds, shares)


def _grouped_spins(sizes, couplings, fields, patterns):
    """Couplings and fields are between the groups' spins. Events are overlaps with patterns."""
    weights = 4 * couplings
    bias = 2 * fields - 2 * (couplings @ sizes - np.diag(couplings))

    def log_weight(k):
        return ((k @ weights * k).sum(1) - k @ np.diag(weights)) / 2 + k @ bias

    forms = patterns, patterns @ sizes / 2 + 0.15 * np.abs(patterns) @ sizes + 0.01
    members, truth = _by_groups(sizes, log_weight, forms)
    whole = members.T @ weights @ members
    return Known("binary", whole - np.diag(np.diag(whole)), bias @ members, *truth)


def magnet(rng):
    """Curie-Weiss, from above its critical point to far below, in a weak field."""
    n = int(rng.integers(40, 150))
    coupling, field = rng.uniform(0.7, 4, (1, 1)) / n, rng.uniform(-2, 2, 1) / n
    return _grouped_spins(np.array([n]), coupling, field, np.ones((1, 1)))


def hopfield(rng):
    """Three patterns of nearly equal depth, which split the spins into four groups."""
    sizes, patterns = (
        rng.integers(12, 24, 4),
        np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1]]),
    )
    strengths = rng.uniform(1.5, 4) * rng.uniform(0.98, 1.02, 3) / sizes.sum()
    fields = rng.normal(size=4) / sizes.sum()
    return _grouped_spins(sizes, patterns.T * strengths @ patterns, fields, patterns)


def first_order(rng):
    """One to three narrow memories in an RBM, each behind a wall of hidden biases."""
    n_memories, copies = int(rng.integers(1, 4)), int(rng.integers(21, 30))
    sizes = rng.integers(30, 60, 2) // (1 if n_memories == 1 else 2)
    patterns = np.array([[1, 1], [1, -1], [-1, -1]])[:n_memories]
    weights, tops = patterns.T * rng.uniform(0.5, 1.2), (patterns > 0) @ sizes
    # At its own pattern, each memory gains about the entropy that the broad mode has.
    gains = (sizes.sum() * np.log(2) + rng.uniform(-2, 4, n_memories)) / copies
    hidden_bias = np.log(np.expm1(gains)) - tops * np.abs(weights[0])

    def log_weight(k):
        return copies * _softplus(k @ weights + hidden_bias).sum(1)

    members, truth = _by_groups(sizes, log_weight, (patterns, tops - 3.5))
    bias = np.concatenate([np.zeros(sizes.sum()), hidden_bias.repeat(copies)])
    return Known("binary", (members.T @ weights).repeat(copies, 1), bias, *truth)


def _blocks(rng, leak):
    """Steep 8 x 6 RBMs side by side. `leak` joins them by weights too weak to change the truth."""
    blocks = [rng.uniform(3, 8) * rng.normal(size=(8, 6)) for _ in range(rng.integers(4, 11))]
    bits, log_z, shares, biases = np.indices([2] * 8).reshape(8, -1).T, 0, [], []
    for block in blocks:
        visible, hidden = -block.sum(1) / 2 + rng.normal(size=8) / 2, -block.sum(0) / 2
        log_p = bits @ visible + _softplus(bits @ block + hidden).sum(1)
        log_z += logsumexp(log_p)
        shares.append(np.exp(log_p - logsumexp(log_p)) @ bits)
        biases.append((visible, hidden))
    weights = block_diag(*blocks)
    weights += leak * rng.normal(size=weights.shape)
    bias = np.concatenate([x for side in zip(*biases, strict=True) for x in side])
    n = len(weights)
    return Known("binary", weights, bias, log_z, np.eye(n), np.full(n, 0.5), np.concatenate(shares))


def steep_blocks(rng):
    return _blocks(rng, 0)


def joined_blocks(rng):
    return _blocks(rng, 1e-5)


def potts(rng):
    """The mean-field Potts model, about its first-order transition."""
    n, q = int(rng.integers(30, 60)), int(rng.integers(3, 5))
    coupling = 2 * (q - 1) * np.log(q - 1) / (q - 2) * rng.uniform(0.9, 1.6) / n
    fields = rng.normal(size=q) / n
    counts = np.indices([n + 1] * (q - 1)).reshape(q - 1, -1).T
    counts = np.column_stack([counts, n - counts.sum(1)])[counts.sum(1) <= n]
    log_p = gammaln(n + 1) - gammaln(counts + 1).sum(1) + counts @ fields
    log_p += coupling * (counts * (counts - 1)).sum(1) / 2
    shares = np.exp(log_p - logsumexp(log_p)) @ (counts > 0.55 * n)
    weights = np.kron(coupling * (1 - np.eye(n)), np.eye(q))
    events = np.tile(np.eye(q), n), np.full(q, 0.55 * n), shares
    return Known(q, weights, np.tile(fields, n), logsumexp(log_p), *events)


def real_units(rng):
    """Gaussian visible units under two groups of like hidden bits: up to four far clusters."""
    n, copies = int(rng.integers(5, 30)), int(rng.integers(11, 16))
    ends = np.linalg.qr(rng.normal(size=(n, 2)))[0] * rng.uniform(8, 16, 2)
    steps, lengths = ends / copies, np.linalg.norm(ends, axis=0)
    hidden_bias = (rng.normal(size=2) - lengths**2 / 2) / copies

    def log_weight(k):
        return np.square(k @ steps.T).sum(1) / 2 + k @ hidden_bias + n * np.log(2 * np.pi) / 2

    log_z, _, _, shares = _by_groups([copies] * 2, log_weight, (np.eye(2), np.full(2, copies / 2)))[
        1
    ]
    bias = np.concatenate([np.zeros(n), hidden_bias.repeat(copies)])
    events = (ends / lengths).T, lengths / 2, shares
    return Known("gaussian", steps.repeat(copies, 1), bias, log_z, *events)


def small_fit(rng):
    """An RBM of 16 hidden units, fitted to a few classes of digits by any sampling rule."""
    X, y = load_digits(return_X_y=True)
    rule, seed = str(rng.choice(["cd", "pcd"])), int(rng.integers(1000))
    model = RBM(16, rule=rule, n_updates=300, l2=0, random_state=seed)
    model.fit(X[np.isin(y, rng.choice(10, 3))] > 7)
    weights, a, b = (
        x.astype(float) for x in (model.weights_, model.visible_bias_, model.hidden_bias_)
    )
    hidden = np.indices([2] * 16).reshape(16, -1).T
    fields = hidden @ weights.T + a
    log_p = hidden @ b + _softplus(fields).sum(1)
    shares = np.exp(log_p - logsumexp(log_p)) @ np.exp(log_expit(fields))
    events = np.eye(64), np.full(64, 0.5), shares
    return Known("binary", weights, np.concatenate([a, b]), logsumexp(log_p), *events)


KINDS = magnet, hopfield, first_order, steep_blocks, joined_blocks, potts, real_units, small_fit


def relabelled(known, rng):
    """The same law, with the states of each unit named in a random order."""
    n, signs = len(known.weights), rng.choice([-1, 1], len(known.bias))
    if isinstance(known.visible, int):
        order = rng.permuted(np.arange(n).reshape(-1, known.visible), axis=1).ravel()
        weights, bias = known.weights[np.ix_(order, order)], known.bias[order]
        return known._replace(weights=weights, bias=bias, forms=known.forms[:, order])
    # The old state is shift + sign * the new one.
    shifts = (signs < 0) * np.where(np.arange(len(signs)) < n, known.visible == "binary", 1)
    whole = known.weights
    if known.is_restricted:
        whole = np.zeros((len(signs),) * 2)
        whole[:n, n:], whole[n:, :n] = known.weights, known.weights.T
    return known._replace(
        weights=known.weights * signs[:n, None] * signs[-known.weights.shape[1] :],
        bias=signs * (known.bias + whole @ shifts),
        log_z=known.log_z - shifts @ known.bias - shifts @ whole @ shifts / 2,
        forms=known.forms * signs[:n],
        thresholds=known.thresholds - known.forms @ shifts[:n],
    )


def suite(n_each, seed):
    for number, kind in itertools.product(range(n_each), KINDS):
        rng = np.random.default_rng([seed, number, KINDS.index(kind)])
        yield kind.__name__, relabelled(kind(rng), rng)
