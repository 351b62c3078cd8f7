"""Samplers against the exact law."""

import numpy as np
import pytest
import torch
from examples import SHAPES, machine, mixture
from oracle import FALSE_ALARM, Law

from boltzkit import RBM, BoltzmannMachine
from boltzkit.backends import random
from boltzkit.sampling import gibbs, independent, jumps, tempering
from boltzkit.units import Gaussian

N = 40_000


def chains_at(states, free=None):
    return gibbs.Chains(
        torch.tensor(states, dtype=torch.float32), random.streams(3, len(states)), free
    )


def plain(model, chains, n_sweeps):
    gibbs.plain_step(model, chains, n_sweeps, int(not model.is_lateral), None, 0)


@pytest.mark.parametrize("step", [gibbs.step, plain])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_sweep_follows_the_transition_matrix(shape, step):
    model = machine(shape)
    law = Law.of(model)
    chains = chains_at(law.states[[5] * N])
    step(model, chains, 1)
    order = np.roll(np.arange(model.units.size), -model.layers[0].size)
    assert law.p_value(chains.states, law.after_sweep(np.eye(len(law.p))[5], order)) > FALSE_ALARM
    assert law.p_value(chains.states) < FALSE_ALARM


def jump(model, chains, n_sweeps):
    proposal = jumps.near_rows(
        model, mixture(model), torch.tensor(Law.of(model).draw(5)).float()[:, model.span(0)]
    )
    for _ in range(n_sweeps):
        assert jumps.jump(model, proposal, chains).float().mean() > 0.1


@pytest.mark.parametrize("clamped", [False, True])
@pytest.mark.parametrize("step", [gibbs.step, plain, jump])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_exact_law_is_kept(shape, step, clamped):
    model = machine(shape)
    law = Law.of(model)
    row = np.full(model.units.size, np.nan)
    row[[0, 3]] = 1 if clamped else np.nan
    free = torch.tensor(np.isnan(row)).repeat(N, 1) if clamped else None
    chains = chains_at(law.draw(N, law.given(row)), free)
    step(model, chains, 3)
    assert law.p_value(chains.states, law.given(row)) > FALSE_ALARM


@pytest.mark.parametrize("shape", SHAPES)
def test_tempering_reaches_the_law(shape):
    model = machine(shape, scale=2.5)
    law, betas = Law.of(model), tempering.ladder(model.device)[[0, 3, 5, 7]]
    chains = chains_at(law.states[[0] * 20_000])
    for _ in range(60):
        tempering.step(model, mixture(model), chains, betas, 1)
    assert law.p_value(chains.states[::4]) > FALSE_ALARM


def test_overshooting_keeps_a_gaussian_law():
    model = machine([[Gaussian(2)], [Gaussian(2)]], scale=1.5)
    weights = model.weights.double().numpy()
    covariance = np.linalg.inv(
        1.5 * np.eye(4) - np.block([[0 * weights, weights], [weights.T, 0 * weights]])
    )
    chains = chains_at(np.zeros((N, 4)))
    gibbs.burn_in(model, chains, 80)
    white = (chains.states.numpy() - covariance @ model.bias.numpy()) @ np.linalg.inv(
        np.linalg.cholesky(covariance)
    ).T
    np.testing.assert_allclose(white.mean(0), 0, atol=4.5 / N**0.5)
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=6 / N**0.5)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("given", "temperature"), [({}, 1.0), ({0: 1, 2: 0}, 1.0), ({1: 1}, 2.0)])
@pytest.mark.parametrize("kind", ["wide", "narrow", "lateral"])
def test_sample(kind, given, temperature, exact, monkeypatch):
    if not exact:
        monkeypatch.setattr(independent, "_MOST_EXACT_STATES", 1)
    rng = np.random.default_rng(0)
    n = 7 if kind == "narrow" else 11
    bias, upper = rng.normal(size=n), np.triu(rng.normal(size=(n, n)), 1)
    if kind == "lateral":
        model = BoltzmannMachine.from_parameters(upper + upper.T, bias, n_hidden=n - 5)
        law = Law(["binary"] * n, (upper + upper.T) / temperature, bias / temperature)
    else:
        model = RBM.from_parameters(upper[:5, 5:], bias[:5], bias[5:])
        law = Law.of_layers(["binary"] * n, upper[:5, 5:] / temperature, bias / temperature)
    rows = model.sample(10_000, given, temperature, random_state=0, n_sweeps=40)
    assert law.p_value(rows, law.given([given.get(i, np.nan) for i in range(5)])) > FALSE_ALARM


def test_sample_weighs_modes_that_no_chain_crosses():
    n, field = 40, 0.02
    model = BoltzmannMachine.from_parameters(
        0.2 * (1 - np.eye(n)), np.full(n, field), visible="spin"
    )
    share = (model.sample(2000, random_state=0).sum(1) > 0).mean()
    assert share == pytest.approx(1 / (1 + np.exp(-2 * n * field)), abs=0.04)


def test_repeated_gibbs_calls_make_a_chain():
    model = machine("binary")
    rbm = RBM.from_parameters(model.weights, model.bias[:4], model.bias[4:], random_state=0)
    rows = np.zeros((N, 4))
    for _ in range(25):
        rows = rbm.gibbs(rows)
    assert Law.of(model).p_value(rows) > FALSE_ALARM
