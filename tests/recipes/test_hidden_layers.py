"""Hidden units that carry something: idle ones are dropped, and a deep machine's top is of use."""

import numpy as np
import pytest
from examples import digits
from sklearn.base import clone

import boltzkit
from boltzkit import DBM, RBM
from boltzkit.recipes import heuristics

BITS = digits()[0][:400, 18:30]
SPARSE = {"l1": 0.002, "l2": 0.0, "n_sweeps": 1, "sampler": "gibbs", "random_state": 0}


def test_idle_units_are_dropped_and_the_law_stays(monkeypatch, tmp_path):
    model = RBM(**SPARSE).fit(BITS)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(pruning=False, revival=False))
    whole = RBM(**SPARSE).fit(BITS)
    assert (whole.transform(BITS).std(0) < 0.005).mean() > 0.5
    assert (model.transform(BITS).std(0) > 0.005).all()
    np.testing.assert_allclose(model.score_samples(BITS), whole.score_samples(BITS), atol=0.05)
    model.save(tmp_path / "model")
    loaded = boltzkit.load(tmp_path / "model").partial_fit(BITS)
    assert len(loaded.get_feature_names_out()) == model.hidden_sizes_[0]


@pytest.mark.parametrize("choice", [{"n_hidden": 64}, {"n_updates": 20}])
def test_a_given_size_and_a_short_run_keep_every_unit(choice):
    assert RBM(**SPARSE | choice).fit(BITS).hidden_sizes_ == [64]


@pytest.mark.parametrize("hidden", ["binary", "spin"])
def test_a_given_size_is_put_to_use_at_little_cost(hidden, monkeypatch):
    model = RBM(64, hidden=hidden, n_updates=800, **SPARSE)
    revived = clone(model).fit(BITS)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(revival=False))
    assert (model.fit(BITS).transform(BITS).std(0) > 0.04).mean() < 0.5
    assert (revived.transform(BITS).std(0) > 0.04).all()
    assert revived.score(BITS) > model.score(BITS) - 0.05


@pytest.mark.parametrize("hidden", ["binary", "spin"])
def test_many_revived_units_do_not_make_real_columns_run_away(hidden):
    rows = np.random.default_rng(0).normal(3, 2, (2600, 2))
    settings = {"n_updates": 600, "n_sweeps": 2, "l1": 0, "l2": 0.002, "random_state": 0}
    model = RBM(256, hidden=hidden, **settings).fit(rows[:600])
    assert set(model.history_["stage"]) == {"Training"}
    assert (model.transform(rows).std(0) > 0.01).all()
    assert model.score(rows[600:]) > -np.log(2 * np.pi * np.e * 4) - 0.15


def test_the_final_run_is_spared_the_units_that_l1_silenced():
    """Columns that are tied in pairs suit L1, and need only a unit for each pair."""
    rng, sizes = np.random.default_rng(0), {}
    pairs = (rng.random((600, 8)) < 0.5).repeat(2, 1) ^ (rng.random((600, 16)) < 0.1)
    rows = np.hstack([pairs, rng.random((600, 16)) < 0.5])

    def note(progress):
        sizes[progress.stage] = progress.model.hidden_sizes_[0]

    model = RBM(n_sweeps=1, random_state=0, callbacks=[note]).fit(rows)
    *trials, final = sizes.values()
    assert model.settings_.l1 > 0
    assert set(trials) == {128}
    assert 8 <= model.hidden_sizes_[0] <= final < 128


def test_an_overwhelming_penalty_has_its_way():
    model = RBM(8, n_updates=400, **SPARSE | {"l2": 5.0}).fit(BITS)
    assert model.transform(BITS).std(0).max() < 0.01


@pytest.mark.parametrize(("sizes", "most_left"), [((48, 24), 0.5), ((32, 24, 16), 0.8)])
def test_a_deep_round_trip_gives_rows_back(sizes, most_left):
    X = digits()[0][:600]
    model = DBM(sizes, n_updates=400, n_sweeps=3, l2=1e-3, random_state=0).fit(X)
    decoded = model.inverse_transform(features := model.transform(X))
    assert (features.std(0) > 0.04).mean() > 0.8
    assert ((decoded - X) ** 2).mean() < most_left * X.var(0).mean()
    np.testing.assert_allclose(model.inverse_transform(features[:3]), decoded[:3], atol=1e-4)
