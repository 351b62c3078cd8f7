"""Inputs on which other tools fail their users, under default settings."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from examples import digits
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from boltzkit import (
    DBM,
    DBN,
    RBM,
    BoltzmannMachine,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
    DivergenceError,
    plots,
)
from boltzkit.learning import learner
from boltzkit.recipes import defaults

X, Y = digits()
TRAIN, TEST = X[:1400], X[1400:]
INDEPENDENT_PIXELS = -25


def test_any_row_count():
    scores = [RBM(12, batch_size=64, random_state=0).fit(X[:n]).score(TEST) for n in (1024, 1025)]
    assert min(scores) > -20
    assert abs(scores[0] - scores[1]) < 0.5
    assert RBM(12, random_state=0).fit(X[:1]).score(X[:1]) > -3


@pytest.mark.parametrize(("size", "passes"), [(1, 1), (20, 2), (100, 2)])
def test_partial_fit_in_any_chunks(size, passes):
    model = RBM(12, random_state=0)
    for first in list(range(0, len(TRAIN), size)) * passes:
        assert model.partial_fit(TRAIN[first : first + size]) is model
    assert model.score(TEST) > INDEPENDENT_PIXELS + 2
    assert model.transform(TEST).std(0).mean() > 0.1


def test_rows_sorted_by_class():
    scores = [
        RBM(12, random_state=0).fit(rows).score(TEST)
        for rows in (TRAIN, TRAIN[np.argsort(Y[:1400])])
    ]
    assert abs(scores[0] - scores[1]) < 0.5


def test_sparse_groups_are_separated():
    rng, group = np.random.default_rng(0), np.arange(300) % 4
    bits = rng.random((300, 2000)) < np.where(np.arange(2000) % 4 == group[:, None], 0.034, 0.002)
    features = RBM(16, random_state=0).fit_transform(bits)
    assert (
        adjusted_rand_score(group, KMeans(4, n_init=10, random_state=0).fit_predict(features)) > 0.9
    )


def test_other_codings_give_features_as_good():
    def accuracy(rows):
        features = RBM(32, random_state=0, n_updates=600).fit(rows[:1400]).transform(rows)
        return (
            LogisticRegression(max_iter=2000)
            .fit(features[:1400], Y[:1400])
            .score(features[1400:], Y[1400:])
        )

    clean = accuracy(X)
    assert clean > 0.88
    for rows in (255 * X.astype(np.uint8), 2 * X - 1, (X - X.mean(0)) / X.std(0).clip(0.1)):
        assert accuracy(rows) > clean - 0.04


def test_units_of_measurement_do_not_matter():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(90, 3)) @ rng.normal(size=(3, 3)) * [1, 0.01, 100]
    scores = [RBM(random_state=0).fit(x).score(x) for x in (rows, 100 * rows + 7)]
    assert scores[0] - scores[1] == pytest.approx(3 * np.log(100), abs=0.1)
    rows = np.column_stack([rows, np.full(90, 2.5)])
    model = RBM(random_state=0).fit(rows)
    assert model.score(rows) == pytest.approx(scores[0], abs=0.2)
    assert (model.sample(200)[:, 3] == 2.5).all()
    assert model.log_likelihood(rows).kind == "annealed"  # The constant adds no noise to bound.


@pytest.mark.parametrize("optimizer", ["auto", "sgd", "adam"])
def test_a_wild_learning_rate_is_named(optimizer):
    with pytest.raises(DivergenceError, match="learning_rate"):
        RBM(12, learning_rate=1000, optimizer=optimizer).fit(X)


def test_a_run_that_diverges_by_itself_starts_again(monkeypatch):
    usual = defaults.settings
    monkeypatch.setattr(learner, "_STEEPEST", 25)
    monkeypatch.setattr(
        defaults, "settings", lambda *x: usual(*x[:2], x[2] | {"learning_rate": 8.0})
    )
    model = RBM(12, n_updates=300, random_state=0).fit(TRAIN)
    assert model.settings_.learning_rate < 8
    assert model.score(TEST) > INDEPENDENT_PIXELS


def test_two_far_patterns_share_the_probability():
    rows = np.repeat([[0], [1]], 200, 0) * np.ones(40)
    model = RBM(random_state=0).fit(rows)
    assert 0.4 < (model.sample(2000).mean(1) > 0.5).mean() < 0.6
    np.testing.assert_allclose(np.exp(model.score_samples(rows[[0, -1]])), 0.5, atol=0.1)


def test_far_clusters_get_their_shares():
    rng, shares = np.random.default_rng(0), np.array([0.5, 0.25, 0.15, 0.1])
    patterns = rng.random((4, 200)) < 0.5
    rows = patterns[rng.choice(4, 4000, p=shares)] ^ (rng.random((4000, 200)) < 0.1)

    def joint(rows):
        flips = (rows[:, None] != patterns).sum(2)
        return np.log(shares) + flips * np.log(0.1) + (200 - flips) * np.log(0.9)

    model = RBM(32, random_state=0).fit(rows[:3000])
    estimate = model.log_likelihood(rows[3000:])
    assert estimate.reliable
    assert estimate.value == pytest.approx(logsumexp(joint(rows[3000:]), 1).mean(), abs=2)
    np.testing.assert_allclose(
        np.bincount(joint(model.sample(2000)).argmax(1)) / 2000, shares, atol=0.05
    )
    given = dict(enumerate(patterns[3, :30]))
    assert (joint(model.sample(200, given)).argmax(1) == 3).mean() > 0.95
    assert model.diagnose(rows[:3000], n_samples=200).mixing_time == np.inf


def test_clusters_of_numbers_outlive_the_search():
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [5, 0], [0, 5]])
    rows = centres[rng.choice(3, 2200)] + rng.normal(size=(2200, 2))
    train, test = rows[:200], rows[200:]
    truth = logsumexp([multivariate_normal(x).logpdf(test) for x in centres], 0).mean() - np.log(3)
    assert RBM(random_state=0).fit(train).score(test) > truth - 0.15


def test_missing_is_not_half():
    rows = np.column_stack([np.where(np.arange(80) % 2, 1, np.nan), np.arange(80) % 3 == 0])
    assert RBM(random_state=0).fit(rows).sample(1000)[:, 0].mean() > 0.95


def test_a_copied_column_is_imputed():
    rows = np.repeat(np.random.default_rng(0).integers(0, 2, (90, 1)), 2, 1)
    filled = RBM(random_state=0).fit(rows).impute([[1, np.nan], [np.nan, 0], [1, 0]])
    np.testing.assert_array_equal(filled, [[1, 1], [0, 0], [1, 0]])


def test_frequencies_match_before_the_first_update():
    table = pd.DataFrame({"kind": np.repeat(list("abc"), [700, 200, 100])})
    scores = (
        RBM(n_updates=0, random_state=0)
        .fit(table)
        .score_samples(pd.DataFrame({"kind": list("abc")}))
    )
    np.testing.assert_allclose(np.exp(scores), [0.7, 0.2, 0.1], atol=0.005)


def test_regression_in_the_targets_units():
    x = np.random.default_rng(0).normal(size=(300, 1))
    y = 1000 + 50 * x[:, 0]
    assert DBNRegressor(random_state=0).fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.9


def test_depth_costs_little():
    scores = [
        DBNClassifier((64,) * n, random_state=0).fit(TRAIN, Y[:1400]).score(TEST, Y[1400:])
        for n in (1, 3)
    ]
    assert min(scores) > max(0.92, scores[0] - 0.02)


@pytest.mark.parametrize(("sizes", "n_updates"), [((64, 32), None), ((64, 128), 600)])
def test_a_deep_machine_has_features(sizes, n_updates):
    features = DBM(sizes, n_updates=n_updates, random_state=0).fit(TRAIN).transform(X)
    classifier = LogisticRegression(max_iter=1000).fit(features[:1400], Y[:1400])
    assert classifier.score(features[1400:], Y[1400:]) > 0.75
    assert features.std(0).max() > 0.15


def test_a_deep_machine_does_not_memorise_a_few_wide_rows():
    rng = np.random.default_rng(0)
    rows = rng.random((400, 150)) < rng.uniform(0.3, 0.7, (2, 150))[np.arange(400) % 2]
    model = DBM((64, 16), random_state=0).fit(rows[:150])
    assert model.score(rows[150:]) > 150 * np.log(0.5) - 2


@pytest.mark.parametrize("model", [RBM(48), DBM((48, 24))], ids=repr)
def test_spins_are_learned_as_bits_are(model):
    def fitted(rows, hidden):
        settings = {"hidden": hidden, "n_updates": 600, "n_sweeps": 3, "random_state": 0}
        return clone(model).set_params(**settings).fit(rows)

    spins = 2.0 * X - 1
    wanted = fitted(TRAIN, "binary").score(TRAIN)
    for rows, hidden in ((spins[:1400], "spin"), (spins[:1400], "binary"), (TRAIN, "spin")):
        assert abs(fitted(rows, hidden).score(rows) - wanted) < 0.5


def test_a_generative_classifier_draws_its_classes():
    model = DBNClassifier((48, 96), fine_tune="wake_sleep", random_state=0)
    model.fit(TRAIN[:700], Y[:700], X_unlabeled=TRAIN[700:])
    assert model.score(TEST, Y[1400:]) > 0.88
    judge = LogisticRegression(max_iter=1000).fit(X, Y)
    assert (judge.predict(model.sample(200, label=4)) == 4).mean() > 0.8


def test_the_autoencoder_beats_principal_components():
    model = DBNAutoencoder((64, 6), n_updates=400, random_state=0).fit(TRAIN)
    basis = np.linalg.svd(TRAIN - TRAIN.mean(0), full_matrices=False)[2][6:]
    error = np.square(model.inverse_transform(model.transform(TEST)) - TEST).sum(1).mean()
    assert error == pytest.approx(-model.score(TEST), rel=1e-4)
    assert error < 0.85 * np.square((TEST - TRAIN.mean(0)) @ basis.T).sum(1).mean()


def test_memory_does_not_follow_the_rows(tmp_path):
    peaks = []
    for n in (100, 70_000, 700_000):
        np.save(tmp_path / f"{n}.npy", np.resize(X.astype(np.uint8), (n, 64)))
        rows = np.load(tmp_path / f"{n}.npy", mmap_mode="r")
        tracemalloc.start()
        DBN((32, 16), n_updates=20, random_state=0).fit(rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2**20


def test_watching_changes_nothing(capsys):
    quiet, watched = (
        RBM(12, n_updates=120, random_state=0, verbose=x).fit(X) for x in (False, True)
    )
    np.testing.assert_array_equal(quiet.weights_, watched.weights_)
    output = capsys.readouterr()
    assert "120/120" in output.err
    assert not output.out
    np.testing.assert_array_equal(watched.sample(5), quiet.sample(5))
    assert "Sampling" in capsys.readouterr().err


def test_diagnostics_tell_models_apart():
    good, untrained = (
        RBM(32, n_updates=n, random_state=0).fit(TRAIN).diagnose(TRAIN, TEST) for n in (500, 0)
    )
    assert good.covariance_correlation > 0.9 > 0.2 > untrained.covariance_correlation
    assert good.mixing_time > untrained.mixing_time == 1
    assert (good.dead_units, good.memorises) == (0, False)
    parrot = RBM(64, n_updates=600, l2=0, random_state=0).fit(X[:20]).diagnose(X[:20], TEST)
    assert parrot.memorises
    assert parrot.gap > 10 > good.gap
    stuck = RBM.from_parameters(np.zeros((64, 3)), np.zeros(64), [-9, -9, 9]).diagnose(TEST)
    assert (stuck.dead_units, stuck.saturated_units) == (2, 1)


def test_diagnostics_follow_weights_and_pairs_of_different_sites():
    rng = np.random.default_rng(0)
    family = rng.choice(list("ACDE"), (900, 6))
    family[:300, 1], family[300:, 3] = family[:300, 0], family[300:, 2]
    family, weights = ["".join(row) for row in family], np.repeat([1, 0.01], [300, 600])
    good, untrained = (
        BoltzmannMachine(n_updates=n, random_state=0).fit(family, sample_weight=weights)
        for n in (300, 0)
    )
    found = good.diagnose(family, sample_weight=weights)
    assert found.covariance_correlation > found.resample_correlation - 0.1 > 0.8
    assert good.diagnose(family).covariance_correlation < 0.7
    assert abs(untrained.diagnose(family, sample_weight=weights).covariance_correlation) < 0.3


def test_copying_shows_when_every_row_stands_twice():
    twice = np.repeat(X[:20], 2, 0)
    parrot = RBM(64, n_updates=600, l2=0, random_state=0).fit(twice).diagnose(twice)
    assert parrot.memorises
    assert parrot.copied_share > 0.2
    narrow = X[:, 18:30]  # Rows this short repeat by chance.
    assert not RBM(12, n_updates=300, random_state=0).fit(narrow).diagnose(narrow).memorises


def test_means_are_compared_in_the_users_units(tmp_path):
    table = pd.DataFrame({"mass": np.random.default_rng(0).lognormal(0, 1, 300)})
    model = RBM(4, n_updates=100, random_state=0).fit(table)
    heavier = table.mass.mask(table.index < 30, 40).to_frame()
    wanted = (heavier.mass.mean() - table.mass.mean()) / heavier.mass.std()
    assert model.diagnose(heavier).mean_error == pytest.approx(wanted, abs=0.03)
    plots.write_report(model, tmp_path / "page.html", heavier)
    assert f"{heavier.mass.mean():.4g} / " in (tmp_path / "page.html").read_text()
