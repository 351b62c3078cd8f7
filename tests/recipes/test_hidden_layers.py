"""Hidden units that carry something: idle ones are dropped, and a deep machine's top is of use."""

import numpy as np
import pytest
from examples import digits

import boltzkit
from boltzkit import DBM, RBM
from boltzkit.recipes import heuristics

BITS = digits()[0][:400, 18:30]
SPARSE = {"l1": 0.002, "l2": 0.0, "n_sweeps": 1, "sampler": "gibbs", "random_state": 0}


def test_idle_units_are_dropped_and_the_law_stays(monkeypatch, tmp_path):
    model = RBM(**SPARSE).fit(BITS)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(pruning=False))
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


def test_a_deep_round_trip_gives_rows_back():
    X = digits()[0][:600]
    model = DBM((48, 24), n_updates=400, n_sweeps=3, l2=1e-3, random_state=0).fit(X)
    decoded = model.inverse_transform(features := model.transform(X))
    assert ((decoded - X) ** 2).mean() < 0.5 * X.var(0).mean()
    np.testing.assert_allclose(model.inverse_transform(features[:3]), decoded[:3], atol=1e-4)
