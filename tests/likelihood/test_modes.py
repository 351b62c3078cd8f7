"""Modes that plain annealing misses, on machines whose truth is a small sum."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from examples import SHAPES, machine, mixture, normal
from oracle import FALSE_ALARM, Law
from scipy.linalg import block_diag
from scipy.special import expit

from boltzkit import RBM, BoltzmannMachine, plots
from boltzkit.learning.rules import contrastive
from boltzkit.sampling import landscape, modes
from boltzkit.sampling.independent import EquilibriumWarning

EVERY_PAIR = 1 - np.eye(100)


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import known_machines
    import reliability

    monkeypatch.setattr("boltzkit.likelihood.partition._MOST_STEPS", 2000)
    return known_machines, reliability


@pytest.mark.parametrize("number", range(8))
def test_one_machine_of_each_kind(suite, number):
    kind, known = list(suite[0].suite(1, seed=99))[number]
    found = suite[1].judge(kind, known, number)
    assert found.is_reliable
    assert abs(found.error) < 0.15
    assert found.share_error < 0.1
    assert not found.has_warned


def narrow_mode(flips):
    """Every weight is 1, and 99% of the mass has all visible units on. Flipped units read 1 - x."""
    signs, shifts = 1 - 2.0 * flips, flips.astype(float)
    weights = signs[:, None] * np.ones((60, 30))
    return RBM.from_parameters(weights, np.zeros(60), np.full(30, shifts.sum() - 58.68))


@pytest.mark.parametrize("n_flipped", [0, 25, 60])
def test_a_narrow_mode_under_any_labelling(n_flipped):
    flips = np.arange(60) < n_flipped
    model = narrow_mode(flips)
    estimate = model.log_partition()
    assert estimate.reliable
    assert estimate.value == pytest.approx(46.71, abs=0.05)
    assert ((model.sample(300, random_state=0) != flips).mean(1) > 0.9).mean() > 0.95


def test_an_estimate_under_a_known_bound_is_raised_and_flagged(monkeypatch):
    monkeypatch.setattr(landscape, "_LIGHT", 1)  # The mode is found, but never annealed from.
    monkeypatch.setattr(landscape, "_NEGLIGIBLE", 1)
    estimate = narrow_mode(np.zeros(60, bool)).log_partition()
    assert estimate.forward < 42 < 46 < estimate.value < 46.72
    assert not estimate.reliable


def test_a_row_above_the_estimate_flags_it():
    model = narrow_mode(np.zeros(60, bool))
    trained = model._model.body.top
    trained.log_z = replace(model.log_partition(), value=41.6)
    estimate = model.log_likelihood(np.ones((1, 60)))
    assert (estimate.value, estimate.reliable) == (0, False)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_mean_field_bound(shape):
    model = machine(shape)
    law, fields = Law.of(model), normal(0, 1, model.units.width)
    log_q = law.features @ fields[0].double().numpy()
    log_q -= np.logaddexp.reduce(log_q)
    wanted = np.exp(log_q) @ (law.log_weights - log_q)
    assert float(modes.mean_field_bound(model, fields)) == pytest.approx(wanted, abs=1e-5)
    assert wanted < modes.search(model, mixture(model), 0).bounds[0] < law.log_z


def test_modes_that_appear_only_in_the_cold():
    model = BoltzmannMachine.from_parameters(
        0.008 * EVERY_PAIR, np.full(100, 0.005), visible="spin"
    )
    share = (model.sample(1000, temperature=0.25, random_state=0).sum(1) > 0).mean()
    assert share == pytest.approx(expit(4), abs=0.02)


def test_gaps_and_given_agree_on_the_modes():
    model = BoltzmannMachine.from_parameters(0.03 * EVERY_PAIR, np.full(100, 0.04), visible="spin")
    row = np.where(np.arange(100), np.nan, -1)[None]
    drawn = np.concatenate(model.impute(row, n_draws=600, random_state=0))
    for rows in (drawn, model.sample(600, {0: -1}, random_state=0)):
        assert (rows.sum(1) > 0).mean() == pytest.approx(0.88, abs=0.05)
    assert (model.impute(row)[0, 1:] == 1).all()


def steep_blocks(n_blocks, leak=0.0):
    rng = np.random.default_rng(0)
    blocks = [8 * rng.normal(size=(4, 3)) for _ in range(n_blocks)]
    weights = np.pad(block_diag(*blocks), ((0, 1), (0, 1)))  # The last two units stand alone.
    laws = [Law.of_layers(["binary"] * 7, x, np.append(-x.sum(1), -x.sum(0)) / 2) for x in blocks]
    biases = -weights.sum(1) / 2, -weights.sum(0) / 2
    return RBM.from_parameters(weights + leak * rng.normal(size=weights.shape), *biases), laws


def test_independent_parts_are_weighed_apart():
    model, laws = steep_blocks(10)
    assert model.log_partition().kind == "exact"
    wanted = sum(law.log_z for law in laws) + 2 * np.log(2)
    assert model.log_partition().value == pytest.approx(wanted, abs=1e-4)
    row = np.where(np.arange(41), np.nan, 1)
    for rows in (model.sample(2000, {0: 1}, random_state=0), model.impute([row] * 2000, 1, 0)[0]):
        assert laws[0].p_value(rows[:, :4], laws[0].given([1])) > FALSE_ALARM
        for i in range(1, 10):
            assert laws[i].p_value(rows[:, 4 * i : 4 * i + 4]) > FALSE_ALARM / 10
        assert rows[:, 40].mean() == pytest.approx(0.5, abs=0.05)


def test_samples_take_longer_until_they_settle_and_else_warn(monkeypatch):
    """Without its modes on the map, one annealing run leaves a third of these chains down."""
    monkeypatch.setattr(landscape, "survey", lambda _, base, seed: landscape.Landscape(base))
    model = BoltzmannMachine.from_parameters(
        0.008 * EVERY_PAIR, np.full(100, 0.005), visible="spin"
    )
    with pytest.warns(EquilibriumWarning, match="800 sweeps.*n_sweeps"):
        rows = model.sample(200, temperature=0.25, random_state=0, n_sweeps=200)
    assert (rows.sum(1) > 0).mean() > 0.9


def test_training_chains_are_offered_a_far_mode():
    model = narrow_mode(np.zeros(60, bool))
    rows = torch.from_numpy(np.random.default_rng(0).random((200, 60)) < 0.5).float()
    rule = contrastive.Persistent(model._machine, replace(model.settings_, n_chains=100), rows, 0)
    rule.prepare(0, rows)
    assert not (rule.samples.mean(1) > 0.9).any()
    rule.prepare(contrastive._UPDATES_A_SEARCH - 1, rows)
    assert (rule.samples.mean(1) > 0.9).float().mean() > 0.4


def runaway_rows(n=400):
    """Sparse rows, in which a few bursts make all columns seem to excite each other."""
    rng = np.random.default_rng(0)
    return rng.random((n, 60)) < rng.choice([0.02, 0.15], (n, 1), p=[0.8, 0.2])


def test_a_model_that_ran_away_is_no_density(tmp_path):
    X = runaway_rows(2000)
    model = BoltzmannMachine(rule="pseudo_likelihood", n_updates=300, l2=0, random_state=0).fit(X)
    assert model.log_partition().value >= -model.free_energy(np.ones((1, 60)))[0] > 10
    for use in (model.score, model.score_samples, lambda _: model.sample(5)):
        with pytest.raises(ValueError, match="rule='pcd'"):
            use(X)
    plots.write_report(model, tmp_path / "page.html", X)
    assert all(x in (tmp_path / "page.html").read_text() for x in ("unlike any", "Couplings"))
    assert model.impute(np.where(np.arange(60) < 30, np.nan, X[:50])).mean() < 0.05
