"""The Potts learner for families, against a naive statement of its objective."""

import signal

import numpy as np
import pytest
import torch
from planted import planted_family

import boltzkit
from boltzkit import BoltzmannMachine, read_alignment
from boltzkit.learning import potts
from boltzkit.tables.order import RowOrder

RULE = {"rule": "pseudo_likelihood", "random_state": 0}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(potts, "_BLOCK_WIDTH", 15)


def related(alphabet, n=200, n_sites=7):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(alphabet), size=(n, n_sites))
    codes[::2, 5], codes[::3, 1] = codes[::2, 0], codes[::3, 2]
    return codes, ["".join(row) for row in np.array(list(alphabet))[codes]]


def best_couplings(codes, weights, n_letters, has_gap, l2):
    """Maximise the pseudo-likelihood of the residues, given that they are no gaps."""
    one_hot = torch.eye(n_letters).double()[codes][..., has_gap:]
    n_sites, q = one_hot.shape[1:]
    halves = torch.zeros(n_sites * q, n_sites * q, dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(n_sites * q, dtype=torch.float64, requires_grad=True)
    apart = 1 - torch.block_diag(*[torch.ones(q, q)] * n_sites)
    optimizer = torch.optim.LBFGS([halves, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        couplings = (halves + halves.T) * apart
        log_p = (one_hot.flatten(1) @ couplings + bias).view(one_hot.shape).log_softmax(2)
        value = l2 / 4 * couplings.square().sum()
        value = value - (log_p * one_hot).sum((1, 2)) @ torch.tensor(weights / weights.sum())
        value.backward()
        return value

    optimizer.step(loss)
    return ((halves + halves.T) * apart).detach().numpy().reshape(n_sites, q, n_sites, q)


def zero_sum(couplings):
    couplings = couplings - couplings.mean(1, keepdims=True)
    return couplings - couplings.mean(3, keepdims=True)


@pytest.mark.parametrize("alphabet", ["-ACGU", "ACGU"])
def test_it_reaches_the_optimum(alphabet, monkeypatch):
    defaults = boltzkit.recipes.families._for_pseudo_likelihood
    monkeypatch.setattr(
        "boltzkit.recipes.families._for_pseudo_likelihood",
        lambda *given: defaults(*given[:2], given[2] | {"smoothing": 0.0}),
    )
    (codes, rows), has_gap = related(alphabet), int("-" in alphabet)
    weights = np.random.default_rng(1).uniform(0.1, 1, len(rows))
    model = BoltzmannMachine(l2=0.05, n_updates=60, **RULE).fit(rows, sample_weight=weights)
    got = model.couplings_.reshape(7, len(alphabet), 7, -1)[:, has_gap:, :, has_gap:]
    wanted = best_couplings(codes, weights, len(alphabet), has_gap, 0.05)
    np.testing.assert_allclose(zero_sum(got), zero_sum(wanted), atol=2e-3)
    np.testing.assert_array_equal(model.couplings_, model.couplings_.T)


def test_gaps_keep_their_runs():
    rows = ["---" + x[3:] if i % 4 == 0 else x for i, x in enumerate(related("ACGU", 400)[1])]
    model = BoltzmannMachine(**RULE).fit(rows)
    odds = [np.exp(model.mutation_scores(row).iloc[0]) for row in ("A--ACGU", "ACGACGU")]
    within, outside = (x["-"] / x.sum() for x in odds)
    assert within > 0.8  # Independent gaps would give 0.25 in both.
    assert outside < 0.1


def test_a_mask_holds_and_a_wild_rate_is_refused():
    rows, mask = related("ACGU")[1], np.ones((7, 7))
    mask[0, 5] = mask[5, 0] = 0
    couplings = BoltzmannMachine(mask=mask, **RULE).fit(rows).couplings_.reshape(7, 4, 7, 4)
    assert not couplings[0, :, 5].any()
    assert couplings[1, :, 2].max() > 0.3
    with pytest.raises(boltzkit.DivergenceError, match="learning_rate"):
        BoltzmannMachine(learning_rate=1e3, **RULE).fit(rows)


def test_a_stopped_run_resumes_to_the_same_bits(tmp_path):
    (path := tmp_path / "a.a2m").write_text(planted_family())
    family, checkpoint = read_alignment(path), tmp_path / "checkpoint"
    settings = RULE | {"n_updates": 12, "batch_size": 100}

    def interrupt(progress):
        if progress.update == 5:
            assert progress.model.contacts().loc[0, ["i", "j"]].tolist() == [25, 31]
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        BoltzmannMachine(checkpoint=checkpoint, callbacks=[interrupt], **settings).fit(family)
    resumed, whole = boltzkit.load(checkpoint).resume(family), BoltzmannMachine(**settings)
    np.testing.assert_array_equal(resumed.couplings_, whole.fit(family).couplings_)


def test_the_size_limit_lies_past_1500_sites(monkeypatch):
    monkeypatch.setattr("boltzkit.backends.devices.capacity", lambda device: 2**30)
    rows = ["-ACDEFGHIKLMNPQRSTVWY" * 80] * 2
    with pytest.raises(MemoryError, match=r"7\.9 GB"):
        BoltzmannMachine(**RULE).fit([row[:1500] for row in rows])
    with pytest.raises(ValueError, match="limit"):
        BoltzmannMachine(**RULE).fit(rows)


@pytest.mark.parametrize("count", [1, 30, 100, 500])
def test_balanced_batches_give_each_row_its_weight(count):
    weights = 1 / np.random.default_rng(0).integers(1, 9, 100)
    draw, totals = RowOrder(100, weights, 0).balanced(count), np.zeros(100)
    for number in range(4000):
        rows, shares = draw(number)
        assert len(set(rows)) == len(rows) == min(count, 100)
        totals[rows] += shares / 4000
    np.testing.assert_allclose(totals, weights / weights.sum(), atol=6e-4)
