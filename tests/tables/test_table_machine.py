"""The kernels and the learner of a table machine, against enumeration in float64."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare

from boltzkit.backends import random
from boltzkit.backends.cpu import cell_jumps
from boltzkit.backends.cpu import cells as kernels
from boltzkit.learning.table_learner import TableLearner
from boltzkit.recipes import calibration, copula, tables
from boltzkit.recipes.table_basis import choose_basis
from boltzkit.sampling import cells

N_LEVELS = np.array([2, 3, 5, 17])
ALL = np.array(list(itertools.product(*map(range, N_LEVELS))), np.int16)


def learner_of(is_restricted=False, n_chains=0):
    rng = np.random.default_rng(0)
    rows = ALL[rng.integers(len(ALL), size=300)]
    basis, scales = choose_basis(rows, N_LEVELS, [None, None, np.arange(5.0), np.arange(17.0) ** 2])
    start = copula.start(basis, scales, rows, 300, 0)[0]
    start = copula.without_couplings(basis, scales, 300, True) if is_restricted else start
    learner = TableLearner(start, 5, tables.settings(300, {"n_chains": n_chains}), 0)
    learner.flat += 0.25 * rng.standard_normal(len(learner.flat))
    return learner, rows[:20].copy()


def log_weights(machine):
    """For every state, shaped by the columns."""
    basis = machine.basis
    features = np.hstack([basis.of_column(j).T[x] for j, x in enumerate(ALL.T)]).astype(float)
    total = sum(machine.bias[basis.levels(j)][x].astype(float) for j, x in enumerate(ALL.T))
    if machine.couplings is not None:
        total += np.einsum("ni,ij,nj->n", features, machine.couplings, features) / 2
    hidden = np.array(list(itertools.product((0, 1), repeat=len(machine.hidden_bias))))
    total += logsumexp((features @ machine.weights + machine.hidden_bias) @ hidden.T, 1)
    return total.reshape(N_LEVELS)


def conditional(weights, row, column):
    return softmax(weights[(*row[:column], slice(None), *row[column + 1 :])])


@pytest.mark.parametrize("is_restricted", [False, True])
def test_a_cells_law_is_exact(is_restricted):
    learner, rows = learner_of(is_restricted)
    machine = learner.snapshot()
    found = kernels.laws(machine.cells, rows, rows >= 0)[:, machine.basis.places]
    weights = log_weights(machine)
    exact = [np.hstack([conditional(weights, row, j) for j in range(4)]) for row in rows]
    np.testing.assert_allclose(found, exact, atol=2e-5)
    np.testing.assert_allclose(machine.log_marginal(ALL), weights.ravel(), atol=1e-4)


@pytest.mark.parametrize(("is_restricted", "n_chains"), [(False, 0), (False, 7), (True, 7)])
def test_the_direction_is_the_gradient_of_both_objectives(is_restricted, n_chains):
    learner, rows = learner_of(is_restricted, n_chains)
    rng = np.random.default_rng(1)
    known = rng.random(rows.shape) < 0.7
    learner.chains[:] = ALL[rng.integers(len(ALL), size=n_chains)]

    def objective():
        weights = log_weights(learner.snapshot())
        terms = (conditional(weights, rows[i], j)[rows[i, j]] for i, j in np.argwhere(known))
        total = np.log(list(terms)).sum() / len(rows)
        if n_chains:
            total += weights[*rows.T].mean() - weights[*learner.chains.T].mean()
        return total

    learner.find_direction(learner.snapshot(), rows, known)
    for _ in range(5):
        step = 0.003 * rng.standard_normal(len(learner.flat))
        learner.flat += step
        above = objective()
        learner.flat -= 2 * step
        assert (above - objective()) / 2 == pytest.approx(learner.direction @ step, abs=5e-5)
        learner.flat += step


def assert_follow(drawn, weights):
    counts = np.bincount(np.ravel_multi_index(drawn.T, N_LEVELS), minlength=len(ALL))
    expected = len(drawn) * softmax(weights.ravel())
    common = expected > 5
    pooled = (np.append(x[common], x[~common].sum()) for x in (counts, expected))
    assert chisquare(*pooled).pvalue > 1e-3


@pytest.mark.parametrize("pairs", [[], [[1, 3], [0, 2], [2, 3]]])
def test_sweeps_reach_the_exact_law(pairs):
    machine = replace(learner_of()[0].snapshot(), pairs=np.array(pairs, np.int64).reshape(-1, 2))
    n = 30_000
    drawn = cells.completed(
        machine, np.full((n, 4), -1, np.int16), random.streams(0, n).numpy(), 15
    )
    assert_follow(drawn, log_weights(machine))


def proposal_learner():
    learner = learner_of(n_chains=1)[0]._guide
    for seed in range(3):  # Steps on rows that it has no reason to suit take it off its start.
        rows = ALL[np.random.default_rng(seed).integers(len(ALL), size=20)]
        learner.update(learner.snapshot(), rows, 1.0)
    return learner


@pytest.mark.parametrize(("is_restricted", "given"), [(False, -1), (True, 3)])
def test_jumps_alone_reach_the_exact_law(is_restricted, given):
    machine, proposal = learner_of(is_restricted)[0].snapshot(), proposal_learner().snapshot()
    drawn, weights = np.tile(np.int16([-1, -1, given, -1]), (5_000, 1)), log_weights(machine)
    if given >= 0:
        weights[:, :, np.arange(5) != given] = -50
    counters = random.streams(0, len(drawn)).numpy()
    cell_jumps.jump(machine.cells, proposal.cells, drawn, drawn < 0, counters, 500)  # p / q < 110
    assert_follow(drawn, weights)


def test_the_proposal_is_normalised_and_ascends_its_likelihood():
    learner, rows = proposal_learner(), ALL[::7].copy()

    def log_q(states):
        q = learner.snapshot()
        laws = kernels.laws(q.cells, states, states >= 0)[:, q.basis.places].astype(float)
        return np.log(np.take_along_axis(laws, states + q.basis.starts[:-1], 1)).sum(1)

    assert logsumexp(log_q(ALL)) == pytest.approx(0, abs=1e-5)
    learner.find_direction(learner.snapshot(), rows)
    for seed in range(3):
        step = 0.003 * np.random.default_rng(seed).standard_normal(len(learner.flat))
        step[np.abs(learner.direction) == 0] = 0  # Couplings from later columns stay at 0.
        learner.flat += step
        above = log_q(rows).mean()
        learner.flat -= 2 * step
        assert (above - log_q(rows).mean()) / 2 == pytest.approx(learner.direction @ step, abs=2e-5)
        learner.flat += step


def test_the_laws_of_several_gaps_are_near_their_marginals():
    learner, rows = learner_of()
    machine = learner.snapshot()
    rows[:, 2:] = -1
    exact = softmax(log_weights(machine)[rows[:, 0], rows[:, 1]], (1, 2)).sum(1)
    found = cells.laws(machine, rows, 0)[:, machine.basis.levels(3)]
    assert np.abs(found - exact).sum(1).mean() / 2 < 0.06


def test_calibration_brings_the_columns_laws_to_the_datas():
    machine = learner_of()[0].snapshot()

    def error(own):
        law = softmax(log_weights(own))
        marginals = (np.moveaxis(law, j, 0).reshape(n, -1).sum(1) for j, n in enumerate(N_LEVELS))
        return sum(np.abs(x - 1 / len(x)).sum() for x in marginals)

    assert error(calibration.calibrated(machine, ALL, 256, 0)) < 0.3 * error(machine)


def test_categories_follow_only_the_columns_that_they_tell_about():
    rng = np.random.default_rng(0)
    town = rng.integers(60, size=600)
    rows = np.column_stack([town, town % 2, *rng.integers(2, size=(3, 600))]).astype(np.int16)
    basis = choose_basis(rows, np.array([60, 2, 2, 2, 2]), [None] * 5)[0]
    assert basis.n_features[0] == 1
    assert abs(np.corrcoef(basis.of_column(0)[0], np.arange(60) % 2)[0, 1]) > 0.99


def test_a_number_gains_a_contrast_only_for_values_that_mean_more_than_their_size():
    rng = np.random.default_rng(0)
    size = rng.integers(30, size=600)
    means, n_levels = [None, np.arange(30.0)], np.array([2, 30])
    odd, by_size = size % 2, size + 8 * rng.standard_normal(600) > 15
    marked, plain = (
        choose_basis(np.column_stack([x, size]).astype(np.int16), n_levels, means)[0]
        for x in (odd, by_size)
    )
    assert marked.n_features[1] == plain.n_features[1] + 1
    assert abs(np.corrcoef(marked.of_column(1)[-1], np.arange(30) % 2)[0, 1]) > 0.95
