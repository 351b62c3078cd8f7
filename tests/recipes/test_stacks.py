"""What a stack chooses on held-out rows, and how it reads rows that have no label."""

import tracemalloc

import numpy as np
import pytest
import torch
from examples import digits
from scipy.stats import chisquare

from boltzkit import DBN, RBM, DBNClassifier, DBNRegressor
from boltzkit.backends import random
from boltzkit.estimators import fitting
from boltzkit.learning.learner import MachineLearner
from boltzkit.learning.wake_sleep import WakeSleep
from boltzkit.models.belief_net import BeliefNet
from boltzkit.recipes import defaults, fine_tuning, penalties

QUICK = {"n_updates": 20, "n_fine_tune_updates": 20, "random_state": 0}


def test_the_input_penalty_silences_noise(monkeypatch):
    monkeypatch.setattr(fine_tuning, "_FEWEST_UPDATES", 400)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 40))
    y = X[:, 0] + rng.normal(size=len(X)) / 2
    chosen, free = (
        DBNRegressor(
            (16,), n_updates=0, fine_tune_learning_rate=0.02, input_penalty=penalty, random_state=0
        ).fit(X[:150], y[:150])
        for penalty in (None, 0)
    )
    assert "held_out_score" in chosen.history_
    assert "held_out_score" not in free.history_
    assert chosen.score(X[150:], y[150:]) > max(0.7, free.score(X[150:], y[150:]) + 0.05)
    norms = np.linalg.norm(chosen.weights_[0], axis=1)
    assert np.median(norms) < 0.05 * norms[0]


@pytest.mark.parametrize(("peak", "wanted"), [(1, 1), (16, 16), (1000, 64), (0.25, 0.25), (0, 0)])
def test_the_walk_finds_the_best_strength(peak, wanted):
    assert fine_tuning._best_strength(lambda x: -abs(x - peak), 0.01) == wanted


def test_a_negative_input_penalty_is_refused():
    with pytest.raises(ValueError, match="input_penalty"):
        DBNClassifier(input_penalty=-1).fit(*digits())


def test_a_belief_network_searches_for_its_first_layer(monkeypatch):
    monkeypatch.setattr(defaults, "_FEWEST_UPDATES", 20)
    monkeypatch.setattr(penalties, "_LEAST_WORK", 0)
    history = DBN((8, 4), n_updates=20, random_state=0).fit(digits()[0][:200, 18:30]).history_
    assert {x.split(",")[0] for x in history["stage"] if "trying" in x} == {"Layer 1"}


@pytest.mark.parametrize(("n_draws", "is_posterior"), [(1, False), (200, True)])
def test_reweighted_wake_states_follow_the_posterior(n_draws, is_posterior):
    rng, rows = np.random.default_rng(0), torch.ones(500, 2)
    up, down, top = (
        RBM.from_parameters(*map(rng.standard_normal, ((2, 2), 2, 2)))._machine for _ in range(3)
    )
    states = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    log_joint = top.log_marginal(states) + down.log_probability(0, rows[:4], down.field(1, states))
    source = fitting.source_of(RBM(), fitting.Inputs(states.numpy(), None), 0)
    learner = MachineLearner(top, defaults.settings(top, 4, {"rule": "cd"}), source, 0)
    wake_sleep = WakeSleep(BeliefNet([up], [down]), learner, None, 0, n_draws)
    drawn = wake_sleep._wake(rows, None, random.streams(0, len(rows)))[1]
    counts = np.bincount((2 * drawn[:, 0] + drawn[:, 1]).long(), minlength=4)
    p_value = chisquare(counts, len(rows) * log_joint.softmax(0).numpy()).pvalue
    assert (p_value > 1e-4) == is_posterior


@pytest.mark.parametrize("weights", [None, np.arange(50) % 3])
def test_mapped_rows_with_no_label_are_not_copied(weights, tmp_path):
    rows = np.tile(digits()[0], (120, 1)).astype(np.float64)
    np.save(tmp_path / "rows.npy", rows)
    X, y = (x[:50] for x in digits())
    whole = DBNClassifier((4,), **QUICK).fit(X, y, weights, X_unlabeled=rows)
    tracemalloc.start()
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = DBNClassifier((4,), **QUICK).fit(X, y, weights, X_unlabeled=mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
