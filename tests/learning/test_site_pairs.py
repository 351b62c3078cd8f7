"""Potts models of families by persistent chains, whose penalty differs between pairs of sites."""

import signal

import numpy as np
import pytest
import torch

import boltzkit
from boltzkit import BoltzmannMachine
from boltzkit.learning.mixture import fit_to_rows
from boltzkit.learning.steps.site_pairs import factors_of_pairs
from boltzkit.recipes import heuristics, mode_weights


def family(n_rows, seed):
    """Of twelve sites, 0 and 7 are mostly alike."""
    codes = np.random.default_rng(seed).integers(4, size=(n_rows, 12))
    codes[: n_rows * 4 // 5, 7] = codes[: n_rows * 4 // 5, 0]
    return ["".join(row) for row in np.array(list("ACGU"))[codes]]


def test_a_pair_that_stands_out_is_spared():
    sizes = torch.ones(6, 6).fill_diagonal_(0)
    sizes[1, 4] = sizes[4, 1] = 3
    factors = factors_of_pairs(torch.kron(sizes, torch.ones(2, 2)), 6)
    assert factors[0, 1] == pytest.approx(1)
    assert factors[1, 4] == factors[4, 1] == pytest.approx((2 / (1 + 3**2)) ** 0.5)
    assert (factors_of_pairs(torch.zeros(4, 4), 2) == 1).all()


def test_it_beats_any_even_penalty(monkeypatch):
    train, test = family(150, 0), family(2000, 1)
    score = BoltzmannMachine(random_state=0).fit(train).score(test)
    monkeypatch.setattr(heuristics, "active", heuristics.Heuristics(site_pair_prior=False))
    for l2 in (0.03, 0.1, 0.3):
        even = BoltzmannMachine(l1=0, l2=l2, n_updates=400, random_state=0).fit(train)
        assert score > even.score(test) + 0.05


@pytest.mark.parametrize(("n_inside", "lowest", "highest"), [(0, 0, 0.02), (600, 0.45, 0.75)])
def test_a_mode_is_lowered_only_if_few_rows_lie_in_it(n_inside, lowest, highest):
    parameters = 0.2095 * (1 - np.eye(30)), np.full(30, -3.0)
    machine = BoltzmannMachine.from_parameters(*parameters)._machine
    rows = torch.tensor(np.random.default_rng(0).random((1000, 30)) < 0.07).float()
    base, rows[:n_inside] = fit_to_rows(machine, rows, 0), 1

    def share_of_the_mode():
        model = BoltzmannMachine.from_parameters(parameters[0], machine.bias.numpy())
        return (model.sample(1000, random_state=0).mean(1) > 0.5).mean()

    assert 0.45 < share_of_the_mode() < 0.75
    mode_weights.lower_stray_modes(machine, base, rows, 0)
    assert lowest <= share_of_the_mode() < highest


@pytest.mark.parametrize("began_with_the_prior", [True, False])
def test_a_stopped_run_ends_as_it_would_have(began_with_the_prior, tmp_path, monkeypatch):
    rows, settings = family(150, 0), {"n_updates": 70, "random_state": 0}

    def interrupt(progress):
        if progress.update == 50:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        switches = heuristics.Heuristics(site_pair_prior=began_with_the_prior)
        patch.setattr(heuristics, "active", switches)
        whole = BoltzmannMachine(**settings).fit(rows)
        with pytest.raises(KeyboardInterrupt):
            BoltzmannMachine(checkpoint=tmp_path / "a", callbacks=[interrupt], **settings).fit(rows)
    resumed = boltzkit.load(tmp_path / "a").resume(rows)
    np.testing.assert_array_equal(resumed.couplings_, whole.couplings_)
