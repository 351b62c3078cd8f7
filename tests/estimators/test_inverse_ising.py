"""Newton steps, standard errors and the choice of edges."""

import signal

import numpy as np
import pandas as pd
import pytest
from examples import graph
from oracle import Law
from scipy import sparse

import boltzkit
from boltzkit import BoltzmannMachine, plots


@pytest.fixture(scope="module")
def law():
    return Law.of(graph(3, 4, degree=4, scale=0.6))


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.05), (0.02, 0.01)])
def test_newton_steps_end_at_the_penalised_maximum(law, l1, l2):
    X, weights = law.draw(3000), np.random.default_rng(0).random(3000)
    mask = 1 - np.eye(7) - np.eye(7)[::-1] + np.diag(np.arange(7) == 3)
    model = BoltzmannMachine(rule="exact", mask=mask, l1=l1, l2=l2).fit(X, sample_weight=weights)
    assert model.settings_.optimizer == "newton" and len(model.history_["update"]) < 15
    couplings, shares = model.couplings_, weights / weights.sum()
    fitted = Law(law.units, couplings, model.bias_)
    np.testing.assert_allclose(fitted.p @ fitted.states, shares @ X, atol=1e-5)
    slopes = X.T * shares @ X - fitted.states.T * fitted.p @ fitted.states - l2 * couplings
    is_zero = couplings == 0
    assert is_zero[mask == 0].all() and is_zero[mask == 1].any() == bool(l1)
    np.testing.assert_allclose(slopes[~is_zero], l1 * np.sign(couplings[~is_zero]), atol=1e-5)
    assert (abs(slopes[is_zero & (mask == 1)]) <= l1 + 1e-5).all()


@pytest.mark.parametrize("l2", [None, 0])
def test_silent_and_repeated_cells_get_finite_parameters(law, l2):
    bits = law.draw(1000) > 0
    X = np.column_stack([bits, bits[:, 0], np.zeros(1000, bool)])
    model = BoltzmannMachine(rule="exact", l2=l2).fit(X)
    assert abs(model.couplings_[-1]).max() < 1 and model.couplings_[0, 7] > 5
    assert np.isfinite(model.coupling_errors(X)).all()


def test_a_stopped_newton_run_resumes(law, tmp_path):
    def interrupt(progress):
        if progress.update == 2:
            signal.raise_signal(signal.SIGINT)

    X, settings = law.draw(1000), {"rule": "exact", "select_edges": True, "random_state": 0}
    with pytest.raises(KeyboardInterrupt):
        BoltzmannMachine(checkpoint=tmp_path / "run", callbacks=[interrupt], **settings).fit(X)
    resumed, whole = boltzkit.load(tmp_path / "run").resume(X), BoltzmannMachine(**settings).fit(X)
    assert np.array_equal(resumed.couplings_, whole.couplings_)
    assert resumed.history_ == whole.history_


@pytest.mark.parametrize("rule", ["exact", "pseudo_likelihood"])
def test_errors_match_the_fisher_information(law, rule):
    i, j = np.triu_indices(7, 1)
    features = np.hstack([law.states[:, i] * law.states[:, j], law.states])
    information = 5000 * np.cov(features.T, aweights=law.p, ddof=0)
    wanted = np.sqrt(np.linalg.inv(information).diagonal()[: len(i)])
    settings = {"rule": rule, "n_updates": 0}
    model = BoltzmannMachine(**settings).fit(law.draw(500))
    model._machine.weights[:], model._machine.bias[:] = (
        model._machine.bias.new_tensor(x) for x in (law.couplings, law.bias)
    )
    ratios = model.coupling_errors(law.states, sample_weight=5000 * law.p)[i, j] / wanted
    # No estimator beats maximum likelihood, and pseudo-likelihood comes close.
    assert ratios.min() > 0.99 and ratios.max() < (1.001 if rule == "exact" else 1.1)


def test_intervals_cover_a_sparse_graph():
    size = 600
    step = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    mask = (step + step.T).tocsr()
    X = BoltzmannMachine.from_parameters(0.5 * mask, visible="spin").sample(
        500, n_sweeps=40, random_state=0
    )
    model = BoltzmannMachine(mask=mask, rule="pseudo_likelihood", n_updates=200, random_state=0)
    errors = model.fit(X).coupling_errors(X)
    assert np.array_equal(errors.indices, mask.indices)
    # Four deviations of a share of 600.
    assert np.mean(abs(model.couplings_.data - 0.5) < 1.96 * errors.data) == pytest.approx(
        0.95, abs=0.036
    )


def test_the_planted_edges_are_selected(law):
    couplings = 0.6 * np.sign(law.couplings)
    X = Law(law.units, couplings, law.bias).draw(4000)
    order = [4, 0, 5, 1, 6, 2, 3]
    frame, wanted = pd.DataFrame(X[:, order]), (couplings != 0)[order][:, order]
    model = BoltzmannMachine(rule="exact", select_edges=True).fit(frame)
    assert np.array_equal(model.couplings_ != 0, wanted)
    assert np.array_equal(model.coupling_errors(frame) > 0, wanted)
    mask = np.ones((7, 7))
    mask[0] = mask[:, 0] = 0
    assert not model.set_params(mask=mask).fit(frame).couplings_[0].any()
    noise = np.random.default_rng(0).random((500, 15)) < 0.2
    assert not model.set_params(mask=None).fit(noise).couplings_.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.set_params(n_hidden=1).fit(np.eye(3)), "n_hidden=0"),
        (lambda x: x.fit(np.where(np.eye(3), np.nan, [0, 1, 1])), "3 have gaps"),
        (lambda x: x.fit(["AC", "CD", "DA"]), "two values"),
        (lambda x: x.set_params(optimizer="newton", rule="pcd").fit(np.eye(3)), "rule='exact'"),
        (lambda x: x.fit(np.eye(3)).set_params(optimizer="newton").partial_fit(np.eye(3)), "fit"),
        (lambda x: x.set_params(rule="auto").fit(np.arange(99.0).reshape(-1, 3)), "two values"),
        (lambda x: x.partial_fit(np.eye(3)), "Call fit"),
        (lambda x: x.fit(np.eye(3, 5000)), "Give a mask"),
        (lambda x: x.fit(np.eye(3)).coupling_errors(np.full((1, 3), np.nan)), "1 have gaps"),
    ],
)
def test_what_cannot_be_tested_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(BoltzmannMachine(select_edges=True, rule="exact"))


def test_the_figures_show_the_model(law, tmp_path):
    X = law.draw(1000)
    model = BoltzmannMachine(rule="exact").fit(X)
    (lines,) = plots.network(model, n_edges=4).axes[0].collections
    strongest = np.sort(abs(np.triu(model.couplings_)), None)[-4:]
    np.testing.assert_allclose(abs(lines.get_array()), strongest)
    counts, shares = plots.activity(model, X, X[:10]).axes[0].lines[1].get_data()
    np.testing.assert_allclose(shares, np.bincount((X > 0).sum(1))[counts] / 1000)
    plots.write_report(model, tmp_path / "report.html", X)
    page = (tmp_path / "report.html").read_text()
    assert all(f"<h2>{x}</h2>" in page for x in ("Active units", "Network", "Specific heat"))
