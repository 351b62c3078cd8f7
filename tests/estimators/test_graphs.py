"""BoltzmannMachine on sparse graphs."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from examples import graph, torus
from oracle import FALSE_ALARM, Law, ising_log_partition
from scipy import sparse, stats

import boltzkit
from boltzkit import BoltzmannMachine
from boltzkit.couplings import Sparse
from boltzkit.sampling.independent import EquilibriumWarning

CRITICAL = np.log(1 + np.sqrt(2)) / 2
SURE = stats.t.isf(FALSE_ALARM / 2, 15)  # standard errors, from at least 16 groups


def exact_figures(side, beta, step=1e-4):
    before, log_z, after = (ising_log_partition(side, beta + k * step) for k in (-1, 0, 1))
    energy, variance = (before - after) / (2 * step), (before - 2 * log_z + after) / step**2
    return log_z, energy, log_z + beta * energy, beta**2 * variance


def ring(size):
    step = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    return (step + step.T).tocsr()


@pytest.mark.parametrize("n_hidden", [0, 2])
def test_every_method_agrees_with_the_dense_machine(n_hidden, tmp_path):
    made = graph(9, 0)
    couplings, bias, law = made.coupling.matrix(), made.bias.numpy(), Law.of(made)
    dense, model = (
        BoltzmannMachine.from_parameters(x, bias, n_hidden=n_hidden)
        for x in (couplings.toarray(), sparse.coo_matrix(couplings))
    )
    model.save(tmp_path / "model")
    model = pickle.loads(pickle.dumps(boltzkit.load(tmp_path / "model")))
    assert sparse.issparse(model.couplings_) and not (model.couplings_ != couplings).nnz
    X = model.sample(20_000, given={0: 1}, random_state=0)
    assert law.p_value(X, law.given([1])) > FALSE_ALARM
    X = X[:30]
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    calls = [
        lambda x: x.score_samples(gappy),
        lambda x: x.impute(gappy),
        lambda x: x.coupling_scores(),
        lambda x: x.contacts().score,
        lambda x: x.thermodynamics([0.5, 2]).to_numpy(float),
    ]
    if n_hidden:
        calls += [lambda x: x.transform(gappy), lambda x: x.inverse_transform(X[:, :2])]
    else:
        calls += [
            lambda x: x.pseudo_log_likelihood(X),
            lambda x: x.mutation_scores(X[0]),
            lambda x: x.to_torch()(torch.from_numpy(X)).detach(),
        ]
    for call in calls:
        np.testing.assert_allclose(call(model), call(dense), atol=1e-4)
    after = model.partial_fit(gappy).couplings_
    assert np.array_equal(after.indices, couplings.indices) and (after != couplings).nnz


def test_a_graph_may_have_no_edges():
    model = BoltzmannMachine.from_parameters(sparse.csr_array((40, 40)), np.ones(40))
    assert model.log_partition().value == pytest.approx(40 * np.log1p(np.e))
    X = model.sample(500, n_sweeps=1, random_state=0)
    assert X.mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.015)
    assert model.partial_fit(X).couplings_.nnz == 0


def test_a_critical_lattice_mixes():
    model = BoltzmannMachine.from_parameters(CRITICAL * torus(20), visible="spin")
    spins = model.sample(1000, n_sweeps=1, random_state=0)
    energies, magnetisations = model.free_energy(spins) / CRITICAL, spins.mean(1)
    assert stats.ttest_1samp(energies, exact_figures(20, CRITICAL)[1]).pvalue > FALSE_ALARM
    assert stats.ttest_1samp(magnetisations, 0).pvalue > FALSE_ALARM


def test_a_large_glass_warns():
    couplings = sparse.triu(torus(46), format="csr")
    couplings.data = np.random.default_rng(0).choice([-4.0, 4.0], couplings.nnz)
    model = BoltzmannMachine.from_parameters(couplings + couplings.T, visible="spin")
    with pytest.warns(EquilibriumWarning):
        model.sample(2, n_sweeps=40)


def test_a_large_graph_needs_no_matrix(tmp_path):
    size = 2100
    model = BoltzmannMachine.from_parameters(0.2 * ring(size), visible="spin")
    found = model.log_partition()
    assert found.reliable and found.stderr < 0.3
    assert abs(found.value - size * np.log(2 * np.cosh(0.2))) < SURE * found.stderr
    row = np.ones((1, size))
    row[0, ::3] = np.nan
    assert (model.impute(row) == 1).all()
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50 * size


def test_thermodynamics_matches_kaufman():
    model = BoltzmannMachine.from_parameters(torus(6), visible="spin")
    frame = model.thermodynamics([3.5, 1.8, 2.4])
    assert frame.reliable.all()
    for temperature, row in frame.iterrows():
        values, errors = row.to_numpy(float)[:8].reshape(4, 2).T
        assert (abs(values - exact_figures(6, 1 / temperature)) < SURE * errors).all()
        assert (errors < 0.02 * abs(values)).all()


def test_a_small_machine_has_exact_thermodynamics():
    model = BoltzmannMachine.from_parameters(torus(4), visible="spin")
    values, errors = model.thermodynamics(2.0).to_numpy(float)[0, :8].reshape(4, 2).T
    np.testing.assert_allclose(values, exact_figures(4, 0.5), rtol=1e-5)
    assert not errors.any()


@pytest.mark.parametrize("rule", ["pcd", "pseudo_likelihood"])
def test_a_mask_picks_the_sparse_coupling(rule, tmp_path):
    mask = torus(16)
    spins = BoltzmannMachine.from_parameters(0.3 * mask, visible="spin").sample(
        500, n_sweeps=40, random_state=0
    )
    # Bits are sorted ahead of spins, so the units stand in another order than the columns.
    frame = pd.DataFrame(spins)
    frame[100] = frame[100] > 0
    settings = {"rule": rule, "n_updates": 100, "random_state": 0}
    model = BoltzmannMachine(mask=mask, **settings).fit(frame)
    assert isinstance(model._machine.coupling, Sparse)
    found = model.couplings_
    assert np.array_equal(found.indices, mask.indices)
    assert np.median(found.data) == pytest.approx(0.3, abs=0.02)
    assert found[[100]].data.mean() == pytest.approx(0.6, abs=0.15)
    model.save(tmp_path / "model")
    assert not (boltzkit.load(tmp_path / "model").mask != mask).nnz
    same = BoltzmannMachine(mask=mask.toarray(), **settings).fit(frame).couplings_
    assert isinstance(same, np.ndarray) and np.array_equal(same, found.toarray())


@pytest.mark.parametrize("rule", ["pcd", "exact", "pseudo_likelihood"])
@pytest.mark.parametrize("kind", ["spin", "binary"])
def test_without_biases_only_couplings_are_learned(rule, kind):
    couplings = 0.5 * ring(5).toarray()
    X = Law([kind] * 5, couplings, np.zeros(5)).draw(20_000)
    model = BoltzmannMachine(rule=rule, fit_bias=False, n_updates=200, random_state=0).fit(X)
    assert not model.bias_.any()
    np.testing.assert_allclose(model.couplings_, couplings, atol=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BoltzmannMachine.from_parameters(sparse.triu(ring(5))), "symmetric"),
        (lambda: BoltzmannMachine.from_parameters(sparse.eye_array(5)), "zero diagonal"),
        (lambda: BoltzmannMachine.from_parameters(np.nan * ring(5)), "finite"),
        (lambda: BoltzmannMachine.from_parameters(ring(5), np.zeros(4)), "bias for each"),
        (lambda: BoltzmannMachine.from_parameters(torus(20), mask=ring(400)), "forbids"),
        (lambda: BoltzmannMachine(mask=2 * ring(5)).fit(np.eye(5)), "of 0 and 1"),
        (lambda: BoltzmannMachine(mask=sparse.triu(ring(5))).fit(np.eye(5)), "symmetric"),
        (lambda: BoltzmannMachine.from_parameters(ring(5)).thermodynamics([1, 0]), "above 0"),
        (lambda: BoltzmannMachine.from_parameters(ring(20_000)).coupling_scores(), "couplings_"),
        (lambda: BoltzmannMachine(fit_bias=False).fit(["AC", "CD", "DA"]), "bits and spins"),
        (lambda: boltzkit.RBM(2, sampler="clusters").fit(np.eye(5)), "Cluster moves need"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
