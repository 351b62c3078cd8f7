"""Likelihoods against enumeration, quadrature and a known solution."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from examples import SHAPES, digits, machine, mixture, with_gaps
from oracle import FALSE_ALARM, Law, ising_log_partition, lattice
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp
from scipy.stats import binom, multivariate_normal

from boltzkit import DBM, DBN, RBM, BoltzmannMachine, DBNClassifier
from boltzkit.likelihood import marginal, partition, pseudo
from boltzkit.sampling import conditional
from boltzkit.units import Binary


def random_rbm(n_visible, n_hidden):
    model = machine([[Binary(n_visible)], [Binary(n_hidden)]])
    return RBM.from_parameters(model.weights, *model.bias.split([n_visible, n_hidden])), Law.of(
        model
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_log_partition_exact_and_annealed(shape):
    model = machine(shape)
    log_z = Law.of(model).log_z
    assert partition.exact(model).value == pytest.approx(log_z, abs=1e-9)
    estimate = partition.annealed(model, mixture(model), None, 0, 200, 1000)
    assert estimate.reliable
    assert estimate.value == max(estimate.forward, estimate.reverse)
    np.testing.assert_allclose(
        [estimate.forward, estimate.reverse], log_z, atol=4 * estimate.stderr
    )


def test_the_annealed_interval_covers_as_often_as_it_claims():
    model = machine([[Binary(8)], [Binary(6)]])
    log_z, n = Law.of(model).log_z, 200
    estimates = [
        partition.annealed(model, mixture(model), None, seed, 100, 64) for seed in range(n)
    ]
    errors = np.array([abs(x.value - log_z) / x.stderr for x in estimates])
    assert (errors < 2).sum() >= binom.ppf(FALSE_ALARM, n, 0.954)
    assert (errors < 0.5).sum() <= binom.isf(FALSE_ALARM, n, 0.45)  # nor is it too wide


def test_a_hurried_estimate_is_unreliable():
    model = machine([[Binary(60)], [Binary(40)]], scale=1.5)
    assert not partition.annealed(model, mixture(model), None, 0, 5, 256).reliable


@pytest.mark.parametrize("coupling", [0.35, 0.44, 0.55])
def test_ising_lattice(coupling):
    assert ising_log_partition(3, coupling) == pytest.approx(
        Law(["spin"] * 9, coupling * lattice(3), np.zeros(9)).log_z
    )
    estimate = BoltzmannMachine.from_parameters(
        coupling * lattice(16), np.zeros(256), visible="spin"
    ).log_partition()
    assert estimate.reliable
    assert estimate.stderr < 0.1
    assert estimate.value == pytest.approx(
        ising_log_partition(16, coupling), abs=3 * estimate.stderr
    )


@pytest.mark.parametrize("sizes", [(6, 3), (4, 7)])
def test_scores_features_and_imputation_with_gaps(sizes):
    model, law = random_rbm(*sizes)
    rows = with_gaps(law.draw(30)[:, : sizes[0]], 0.3)
    np.testing.assert_allclose(model.score_samples(rows), law.log_probability(rows), atol=1e-6)
    assert model.log_likelihood(rows).kind == "exact"
    means = np.array([law.given(row) @ law.states for row in rows])
    np.testing.assert_allclose(model.transform(rows), means[:, sizes[0] :], atol=1e-6)
    np.testing.assert_array_equal(model.impute(rows), means[:, : sizes[0]] > 0.5)


def test_gaps_that_are_too_many_to_enumerate(monkeypatch):
    model, law = random_rbm(8, 6)
    rows = with_gaps(law.draw(200)[:, :8], 0.5)
    wanted = law.log_probability(rows)
    monkeypatch.setattr(conditional, "_MOST_COMPLETIONS", 1)
    np.testing.assert_allclose(model.score_samples(rows), wanted, atol=1e-6)
    monkeypatch.setattr(marginal, "_MOST_HIDDEN_STATES", 1)
    estimate = model.log_likelihood(rows)
    assert estimate.kind == "bound"
    assert estimate.value == pytest.approx(wanted.mean() - 0.01, abs=0.04)
    means = np.array([law.given(row) @ law.states for row in rows])
    assert np.abs(model.transform(rows) - means[:, 8:]).mean() < 0.03
    draws = np.concatenate(model.impute(rows[[0] * 100], n_draws=50))
    assert law.p_value(draws, law.given(rows[0])) > FALSE_ALARM


def test_many_gaps_in_a_machine_with_many_modes():
    """Importance sampling alone falls short here by several nats, with even weights."""
    rng, n_blocks = np.random.default_rng(0), 20
    blocks = [3 * rng.normal(size=(4, 2)) for _ in range(n_blocks)]
    weights = block_diag(*blocks)
    model = RBM.from_parameters(weights, -weights.sum(1) / 2, -weights.sum(0) / 2)
    rows = with_gaps(model.sample(20, random_state=0), 0.9)
    wanted = sum(
        RBM.from_parameters(x, -x.sum(1) / 2, -x.sum(0) / 2).score(rows[:, 4 * i : 4 * i + 4])
        for i, x in enumerate(blocks)
    )
    estimate = model.log_likelihood(rows)
    assert model.log_partition().stderr < estimate.stderr < 0.1
    assert abs(estimate.value - wanted) < 4 * estimate.stderr


def test_probabilities_give_a_bound():
    model, law = random_rbm(4, 3)
    row, bits = np.array([0.2, 0.5, 0.9, 1.0]), np.array(list(itertools.product((0, 1), repeat=4)))
    estimate = model.log_likelihood(row[None])
    assert estimate.kind == "bound"
    assert estimate.value < np.where(bits, row, 1 - row).prod(1) @ law.log_probability(bits)


@pytest.mark.parametrize("shape", SHAPES)
def test_pseudo_likelihood(shape):
    model = machine(shape)
    law, size = Law.of(model), model.layers[0].size
    rows = law.draw(6)[:, :size]
    others = [
        law.log_probability(np.where(np.arange(size) == i, np.nan, rows)) for i in range(size)
    ]
    wanted = (law.log_probability(rows) - others).sum(0)
    np.testing.assert_allclose(
        pseudo.pseudo_log_likelihood(model, torch.tensor(rows).float()), wanted, atol=1e-5
    )


def test_free_energy_and_its_refusals():
    model, law = random_rbm(5, 3)
    rows = law.draw(10)[:, :5]
    np.testing.assert_allclose(
        -model.free_energy(rows), law.log_probability(rows) + law.log_z, atol=1e-6
    )
    with pytest.raises(ValueError, match="missing values"):
        model.free_energy(with_gaps(rows))
    with pytest.raises(ValueError, match="hidden units"):
        BoltzmannMachine(1, n_updates=1).fit(rows).free_energy(rows)


def test_log_partition_is_kept_until_training_goes_on():
    X, _ = digits()
    model = RBM(24, n_updates=50, random_state=0).fit(X)
    first = model.log_partition()
    assert first.kind == "annealed"
    assert model.log_partition() is first
    assert model.partial_fit(X).log_partition().value != first.value


@pytest.mark.parametrize("hidden", ["auto", "binary", "spin", "gaussian", "relu"])
def test_a_mixed_model_sums_to_one_and_matches_its_samples(hidden):
    rng = np.random.default_rng(0)
    group = rng.choice(3, 600)
    x = np.where(rng.random(600) < 0.3, 0, rng.lognormal(group / 2, 0.7))
    table = pd.DataFrame({"x": x, "group": np.array(list("abc"))[group]})
    model = RBM(3, hidden=hidden, n_updates=300, random_state=0).fit(table)
    edges = np.geomspace(1e-3, 500, 500)
    points, widths = np.append(0, np.sqrt(edges[1:] * edges[:-1])), np.append(1, np.diff(edges))
    mass = np.array(
        [
            np.exp(model.score_samples(pd.DataFrame({"x": points, "group": g}))) * widths
            for g in "abc"
        ]
    )
    assert mass.sum() == pytest.approx(1, abs=0.06)
    samples = model.sample(4000, random_state=0, n_sweeps=60)
    for g, row in zip("abc", mass / mass.sum(), strict=True):
        for cut in (0, 1, 3):
            assert ((samples.group == g) & (samples.x <= cut)).mean() == pytest.approx(
                row[points <= cut].sum(), abs=0.03
            )
    marginals = np.exp(model.score_samples(pd.DataFrame({"x": np.nan, "group": list("abc")})))
    np.testing.assert_allclose(marginals, mass.sum(1), atol=0.04)


def test_whole_numbers_have_probabilities():
    table = pd.DataFrame({"n": np.random.default_rng(0).poisson(20, 500)})
    model = RBM(4, n_updates=200, random_state=0).fit(table)
    assert np.exp(model.score_samples(pd.DataFrame({"n": range(80)}))).sum() == pytest.approx(
        1, abs=0.03
    )
    odd = model.log_likelihood(pd.DataFrame({"n": [-1, 2.5]})).value
    assert -50 < odd < model.score_samples(table).min()


def test_gaussian_units_learn_a_normal_law():
    truth = multivariate_normal([1, -20, 3], [[1, 9.5, 0.1], [9.5, 100, 0], [0.1, 0, 0.5]])
    X = truth.rvs(5000, random_state=0)
    estimate = RBM(3, hidden="gaussian", n_updates=1500, random_state=0).fit(X).log_likelihood(X)
    assert estimate.reliable
    assert estimate.value == pytest.approx(truth.logpdf(X).mean(), abs=0.1)


@pytest.mark.parametrize("sizes", [(3, 2), (3, 2, 2)])
def test_deep_machine(sizes, monkeypatch):
    X = digits()[0][:, 26:31]
    model = DBM(sizes, pretrain=len(sizes) > 2, n_updates=200, random_state=0).fit(X)
    edges = np.cumsum([0, 5, *sizes])
    upper = np.zeros((edges[-1], edges[-1]))
    for i, weights in enumerate(model.weights_):
        upper[edges[i] : edges[i + 1], edges[i + 1] : edges[i + 2]] = weights
    law = Law(["binary"] * edges[-1], upper + upper.T, np.concatenate(model.biases_))
    rows = with_gaps(X[:40], 0.1)
    wanted = law.log_probability(rows)
    np.testing.assert_allclose(model.score_samples(rows), wanted, atol=1e-5)
    assert law.p_value(model.sample(5000, random_state=0)) > FALSE_ALARM
    monkeypatch.setattr(conditional, "_MOST_COMPLETIONS", 1)
    monkeypatch.setattr(marginal, "_MOST_HIDDEN_STATES", 1)
    estimate = model.log_likelihood(rows)
    assert estimate.kind == "bound"
    assert abs(estimate.value - wanted.mean()) < 4 * estimate.stderr
    assert np.abs(wanted - model.score_samples(rows)).mean() < 0.05


def test_copies_of_a_row_do_not_shrink_the_error_of_a_bound(monkeypatch):
    X = digits()[0][:, 26:31]
    model = DBM((3, 2), pretrain=False, n_updates=200, random_state=0).fit(X)
    monkeypatch.setattr(conditional, "_MOST_COMPLETIONS", 1)
    monkeypatch.setattr(marginal, "_MOST_HIDDEN_STATES", 1)
    once, often = (model.log_likelihood(X[:1].repeat(n, 0)) for n in (1, 100))
    assert once.stderr > 0
    assert (often.value, often.stderr) == pytest.approx((once.value, once.stderr))


def belief_net_law(model, rows, label=None):
    """log p(row), summed over the first hidden layer, for a network of two."""
    (down,), top = model._model.body.net.down, Law.of(model._model.body.top.machine)
    weights, bias = down.weights.numpy(), down.bias.numpy()[: rows.shape[1]]
    hidden = np.array(list(itertools.product((0, 1), repeat=weights.shape[1])))
    on = expit(hidden @ weights.T + bias.astype(float))
    log_given = (rows == 1) @ np.log(on).T + (rows == 0) @ np.log1p(-on).T
    if label is not None:
        hidden = np.column_stack([hidden, np.full(len(hidden), label)])
    return logsumexp(log_given + top.log_probability(hidden), 1)


def test_belief_net_bound_and_wake_sleep():
    X = digits()[0][:, 18:30]
    settings = {"hidden_sizes": (5, 4), "rule": "cd", "n_updates": 150, "random_state": 0}
    greedy = DBN(**settings).fit(X)
    exact = belief_net_law(greedy, X).mean()

    def mean_bound(n_draws):
        """Equal rows share their draws, so the noise must be averaged over seeds."""
        scores = []
        for greedy._model.seed in range(8 + 120 // n_draws):
            scores.append(greedy.set_params(n_importance_draws=n_draws).score(X))
        return np.mean(scores)

    bounds = [mean_bound(n) for n in (1, 4, 200)]
    assert bounds[0] < bounds[1] < bounds[2] < exact + 0.01
    assert bounds[1] < exact < bounds[2] + 0.03
    gappy = with_gaps(X)
    assert greedy.score(gappy) == pytest.approx(belief_net_law(greedy, gappy).mean(), abs=0.03)
    tuned = DBN(fine_tune="wake_sleep", n_fine_tune_updates=600, **settings).fit(X)
    assert belief_net_law(tuned, X).mean() > exact + 0.02


@pytest.mark.parametrize("given", [{}, {0: 1}])
def test_samples_of_a_class_follow_its_law(given):
    X, y = digits()
    model = DBNClassifier((3, 3), fine_tune="wake_sleep", n_updates=200, random_state=0)
    model.fit(X[y < 3, 26:31], y[y < 3])
    states = Law(["binary"] * 5, np.zeros((5, 5)), np.zeros(5))
    p = np.exp(belief_net_law(model, states.states, label=2)) * states.matching(
        [given.get(0, np.nan)]
    )
    samples = model.sample(10_000, given, random_state=0, n_sweeps=400, label=2)
    assert states.p_value(samples, p / p.sum()) > FALSE_ALARM


def test_belief_net_samples_follow_its_law():
    model = DBN((3, 3), fine_tune="wake_sleep", n_updates=100, random_state=0).fit(
        digits()[0][:, 26:31]
    )
    states = Law(["binary"] * 5, np.zeros((5, 5)), np.zeros(5))
    p = np.exp(belief_net_law(model, states.states))
    assert states.p_value(model.sample(20_000, random_state=0), p) > FALSE_ALARM
    p *= states.matching([1, np.nan, 0])
    assert (
        states.p_value(
            model.sample(20_000, {0: 1, 2: 0}, random_state=0, n_sweeps=400), p / p.sum()
        )
        > FALSE_ALARM
    )
