"""A setting changes only what it names, and each heuristic has a switch that acts."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from examples import digits
from sklearn.base import clone

from boltzkit import DBM, RBM, BoltzmannMachine
from boltzkit.learning import fused
from boltzkit.recipes import defaults, heuristics, penalties

X = digits()[0][:300, 16:40]
PARAMETERS = (
    "n_updates", "batch_size", "n_chains", "n_sweeps", "sampler", "optimizer", "learning_rate",
    "momentum", "centered", "l1", "l2",
)  # fmt: skip


@pytest.fixture
def short_runs(monkeypatch):
    """Default runs of 50 updates, which are still searched."""
    monkeypatch.setattr(defaults, "n_updates", lambda *_: 50)
    monkeypatch.setattr(penalties, "_LEAST_WORK", 0)


def fitted(model, rows=X, **parameters):
    return clone(model).set_params(random_state=0, **parameters).fit(rows)


def weights(model):
    return model._model.body.machine.weights


def has_searched(model):
    return "held_out_score" in model.history_


@pytest.mark.usefixtures("short_runs")
def test_a_penalty_that_is_tried_from_two_starts_is_scored_twice(monkeypatch):
    scores = iter([0, 1, 0, 2, 3, 0])  # for the starts at 1, 10 and 100, and then 3, 1 and 0.3
    monkeypatch.setattr(penalties, "held_out_score", lambda *_: next(scores))
    monkeypatch.setattr(penalties, "_has_collapsed", lambda *_: False)
    model = fitted(RBM(8), np.random.default_rng(0).normal(size=(200, 3)))
    assert model.settings_.l2 == pytest.approx(1 / 200)
    assert next(scores, None) is None


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (RBM(8), X),
        (RBM(8, optimizer="sgd"), 2.0 * X - 1),
        (BoltzmannMachine(), X[:, :10]),
        (BoltzmannMachine(), np.random.default_rng(0).random((200, 10)) < 0.5),
        (DBM((6, 4)), X),
        (DBM((6, 4), rule="cd"), X),
    ],
)
def test_giving_the_value_that_was_chosen_changes_nothing(model, rows):
    unset = fitted(model, rows)
    assert has_searched(unset)
    for name in PARAMETERS:
        given = fitted(model, rows, **{name: getattr(unset.settings_, name)})
        assert given.settings_ == unset.settings_, name
        np.testing.assert_array_equal(weights(given), weights(unset), name)


def test_an_optimizer_changes_only_the_step():
    usual, *others = (
        asdict(fitted(RBM(8, n_updates=5), optimizer=name).settings_)
        for name in ("auto", "sgd", "rmsprop", "adam")
    )
    for other in others:
        changed = {name for name in usual if other[name] != usual[name]}
        assert changed <= {"optimizer", "learning_rate", "momentum"}


@pytest.mark.parametrize(
    ("run", "is_searched"),
    [
        ({"n_updates": 1500}, True),
        ({"n_updates": 1000}, False),
        ({"n_updates": 3600, "batch_size": 10, "n_sweeps": 1}, False),
        ({"l1": 0, "l2": 0}, False),
    ],
)
def test_the_run_decides_whether_to_search(run, is_searched):
    assert has_searched(fitted(RBM(8), **run)) == is_searched


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("given", [{"l1": 0.0}, {"l1": 0.003}, {"l2": 0.0}, {"l2": 0.123}])
def test_a_given_penalty_outlasts_the_search(given):
    model = fitted(RBM(8), **given)
    assert has_searched(model)
    assert replace(model.settings_, **given) == model.settings_


def test_the_fused_driver_smooths_a_state_that_no_row_has(monkeypatch):
    rows, model = X * (np.arange(24) > 0), RBM(8, optimizer="sgd", n_sweeps=1, n_updates=100)
    fast = fitted(model, rows).visible_bias_[0]
    monkeypatch.setattr(fused, "suits", lambda *_: False)
    assert fast == pytest.approx(fitted(model, rows).visible_bias_[0], abs=1e-4)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(smoothing=False))
    assert fast > fitted(model, rows).visible_bias_[0] + 1e-3


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(
    ("switch", "model"),
    [
        ("l2_search", RBM(8)),
        ("warm_start", RBM(8)),
        ("sparse_start", RBM(80, n_updates=5)),
        ("spin_scaling", RBM(8, hidden="spin", n_updates=5)),
        ("deep_sparse_start", DBM((6, 4), n_updates=5)),
        ("narrow_pretraining", DBM((6, 4), n_updates=5)),
        ("halved_upper_weights", DBM((6, 4), n_updates=5)),
    ],
)
def test_a_switch_changes_the_model(switch, model, monkeypatch):
    usual = fitted(model)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(**{switch: False}))
    assert not np.array_equal(weights(fitted(model)), weights(usual))
