"""Every model on the GPU: training from graphs, inference, files and limits."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from examples import MODELS, digits, outputs, people, task, torus, with_gaps

import boltzkit
from boltzkit import DBM, RBM, BoltzmannMachine
from boltzkit.backends import devices, graphs, random
from boltzkit.backends.prepared import Prepared
from boltzkit.estimators.run import Run
from boltzkit.recipes import mode_weights
from boltzkit.tables import source

BITS = digits()[0][:90, 18:30]
BRIEF = {"n_updates": 10, "batch_size": 8, "n_sweeps": 1, "random_state": 0, "device": "cuda"}


@pytest.fixture
def quick_kernels(monkeypatch):
    """On the simulated GPU, the CPU's kernels stand in for the slowly interpreted ones."""
    if torch.cuda.is_available():
        return
    from simulated_gpu import opaque

    class Sweeper:
        def __init__(self, weights, layout, edges):
            self.weights, self.shape = weights.clone(), (layout, edges)  # It can go stale.

        def sweep(self, bias, states, counters, free, path, n_sweeps, first_side):
            def on_host(weights, bias, states, counters, free, path, fields, log_weights):
                arguments = bias, states, counters.clone(), free, path, n_sweeps, first_side
                prepared = Prepared(weights, is_symmetric=len(self.shape[1]) == 2)
                results = prepared.sweep_on_cpu(*self.shape, *arguments, (0 * bias).numpy(), 0)
                fields.copy_(results[0]), log_weights.copy_(results[1])

            results = bias.new_empty(len(states), len(bias)), counters.double()
            opaque(on_host, self.weights, bias, states, counters, free, path, *results)
            return results

    def uniform(counters, width):
        def on_host(own, out):
            out.copy_(torch.from_numpy(random.cpu.uniform(own.numpy(), width)))

        out = counters.new_empty(len(counters), width, dtype=torch.float32)
        opaque(on_host, counters, out)
        return out

    for name in ("_BURN_IN", "_BURN_IN_FOR_DRAWS"):  # Each operation takes 100 times as long here.
        monkeypatch.setattr(f"boltzkit.sampling.conditional.{name}", 8)
    for name in ("_WARM_SWEEPS", "_COLD_SWEEPS"):
        monkeypatch.setattr(f"boltzkit.learning.gaps.{name}", 2)
    for name in ("_SCREENING", "_WEIGHING"):
        monkeypatch.setattr(f"boltzkit.sampling.landscape.{name}", (8, 16))
    monkeypatch.setattr("boltzkit.learning.mixture._ITERATIONS", 2)
    monkeypatch.setattr("boltzkit.backends.cuda.sweeps.Sweeper", Sweeper)
    monkeypatch.setattr("boltzkit.backends.cuda.random.uniform", uniform)


def parameters(model):
    weights = model.couplings_ if isinstance(model, BoltzmannMachine) else model.weights_
    return np.concatenate([x.ravel() for x in weights])


def assert_graphs_change_nothing(monkeypatch, model, X, y=None):
    """Returns the names of the methods that were captured."""
    captured, capture = set(), graphs.Graphs._capture
    monkeypatch.setattr(
        graphs.Graphs, "_capture", lambda *x: captured.add(x[1].__name__) or capture(*x)
    )
    replayed = parameters(model.fit(X, y))
    monkeypatch.setattr(graphs, "_WARM_UP_CALLS", 10**9)
    np.testing.assert_array_equal(replayed, parameters(model.fit(X, y)))
    return captured


def test_whole_updates_replay_with_the_triton_kernels(monkeypatch):
    model = RBM(5, learning_rate=0.5, **BRIEF)
    captured = assert_graphs_change_nothing(monkeypatch, model, BITS[:30] * 0.9)
    assert captured >= {"_direction", "_step"}


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (RBM(5, sampler="tempering"), BITS),
        (RBM(5, rule="exact", optimizer="adam", l1=0.01), BITS),
        (RBM(5, rule="cd", optimizer="sgd", momentum=0.5, hidden="relu"), with_gaps(BITS)),
        (RBM(5, rule="mse", mask=np.eye(12, 5) == 0), BITS),
        (RBM(5, rule="cross_entropy"), people(60)),
        (BoltzmannMachine(rule="pseudo_likelihood", visible="categorical"), BITS),
        (DBM((5, 4, 3)), BITS),
    ],
    ids=lambda x: repr(x)[:30] if hasattr(x, "fit") else "",
)
def test_every_rule_replays(monkeypatch, quick_kernels, model, X):
    captured = assert_graphs_change_nothing(monkeypatch, model.set_params(**BRIEF), X)
    assert captured >= {"_direction", "_step"}


def test_a_sparse_graph_replays_and_sweeps_as_on_the_cpu(monkeypatch, quick_kernels):
    mask, X = torus(16).toarray(), np.random.default_rng(0).random((20, 256)) < 0.5
    model = BoltzmannMachine(mask=mask, **BRIEF)
    assert assert_graphs_change_nothing(monkeypatch, model, X) >= {"_direction", "_step"}
    assert model.coupling_errors(X).shape == mask.shape
    assert model.sample(2, n_sweeps=1).shape == (2, 256)
    on_gpu = model.gibbs(X, 2, random_state=0)
    assert np.mean(on_gpu == model.to("cpu").gibbs(X, 2, random_state=0)) > 0.999


def test_jumps_replay(monkeypatch, quick_kernels):
    model = RBM(5, **BRIEF | {"n_sweeps": 5, "n_updates": 25})
    assert "_jump" in assert_graphs_change_nothing(monkeypatch, model, BITS)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_and_moves_between_devices(name, monkeypatch, quick_kernels, tmp_path):
    (X, y), model = task(name, 60), MODELS[name]().set_params(**BRIEF)
    if hasattr(model, "fine_tune"):
        model.set_params(n_fine_tune_updates=5)
    assert assert_graphs_change_nothing(monkeypatch, model, X, y)
    assert not model._model.body.bottom.machine.weights.is_cpu
    model.save(tmp_path / "gpu")
    on_cpu = boltzkit.load(tmp_path / "gpu", device="cpu")
    whole, gappy = X.dropna()[:6], X[X.isna().any(axis=1)][:2]
    wanted = outputs(on_cpu, whole)
    on_cpu.save(tmp_path / "cpu")
    back = boltzkit.load(tmp_path / "cpu", device="cuda")
    assert on_cpu._model.body.bottom.machine.weights.is_cpu
    assert not back._model.body.bottom.machine.weights.is_cpu
    np.testing.assert_array_equal(parameters(back), parameters(model))
    np.testing.assert_allclose(outputs(back, whole), wanted, atol=0.01, rtol=0.02)
    assert np.isfinite(outputs(back, gappy)).all()
    assert not any(x.isna().any(axis=None) for x in (back.impute(gappy), *back.impute(gappy, 2)))
    if hasattr(back, "inverse_transform"):
        assert len(back.inverse_transform(back.transform(whole))) == len(whole)
    if name in ("rbm", "bm", "dbm", "dbn", "generative"):
        assert (back.sample(3, {"city": "Lima"}, 0.9, n_sweeps=2)["city"] == "Lima").all()
        assert len(back.sample(3, n_sweeps=2)) == 3


def test_the_other_methods_agree_with_the_cpu(quick_kernels):
    model = RBM(30, n_updates=50, random_state=0).fit(X := digits()[0][:200, 16:48])
    here = pickle.loads(pickle.dumps(model))
    model.to("cuda")
    for method in ("free_energy", "pseudo_log_likelihood", "encode", "mutation_scores"):
        got, wanted = (getattr(x, method)(X[:1]) for x in (model, here))
        np.testing.assert_allclose(got, wanted, atol=1e-4)
    assert model.score(X) == pytest.approx(here.score(X), abs=0.1)
    assert model.score(with_gaps(X[:5], 0.6)) == pytest.approx(
        here.score(with_gaps(X[:5], 0.6)), abs=0.3
    )
    assert abs(model.gibbs(X, 3).mean() - X.mean()) < 0.05
    assert model.diagnose(X, n_samples=100).mean_error < 0.1
    mode_weights.rebalance(
        model._machine,
        model._model.body.bottom.base,
        torch.tensor(X).float().to(model._machine.device),
        0,
    )
    before = model.weights_
    assert not np.array_equal(model.partial_fit(X).partial_fit(X).weights_, before)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).weights_, model.weights_)


def test_chunks_of_many_sizes_outlive_the_graphs_that_they_displace(monkeypatch, quick_kernels):
    monkeypatch.setattr(graphs, "_MOST_CALLS", 2)

    def trained():
        model = RBM(5, **BRIEF | {"batch_size": 16})
        for n_rows in (*[5] * 5, *[6] * 5, 7, 6, 6):
            model.partial_fit(BITS[:n_rows])
        return model.weights_

    replayed = trained()
    monkeypatch.setattr(graphs, "_WARM_UP_CALLS", 10**9)
    np.testing.assert_array_equal(replayed, trained())


@pytest.mark.parametrize(
    ("capability", "reason"), [((7, 5), "capability 8.0"), ((9, 0), "C compiler")]
)
def test_a_fit_takes_the_plain_path_where_triton_cannot_run(monkeypatch, capability, reason):
    def launch(*_):
        raise RuntimeError("Failed to find C compiler.")

    devices.has_triton.cache_clear()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
            patch.setattr("triton.runtime.jit.KernelInterface.__getitem__", launch)
            with pytest.warns(RuntimeWarning, match=reason):
                model = RBM(5, **BRIEF).fit(BITS)
    finally:
        devices.has_triton.cache_clear()
    assert not model._machine.weights.is_cpu
    on_cpu = RBM(5, **BRIEF | {"device": "cpu"}).fit(BITS)
    np.testing.assert_allclose(model.weights_, on_cpu.weights_, atol=0.05)


def test_a_model_from_parameters(quick_kernels):
    model = BoltzmannMachine.from_parameters(
        1 - np.eye(24), np.zeros(24), visible="spin", device="cuda"
    )
    assert abs(model.sample(200, n_sweeps=20).mean()) < 0.3


def test_data_that_does_not_fit_streams_from_the_host(monkeypatch, quick_kernels):
    resident = RBM(5, **BRIEF).fit(BITS * 0.9).weights_
    monkeypatch.setattr(source, "capacity", lambda device: 100)
    monkeypatch.setattr(source, "_GPU_CELLS_AT_ONCE", 200)
    np.testing.assert_array_equal(RBM(5, **BRIEF).fit(BITS * 0.9).weights_, resident)


def test_a_stopped_run_resumes(monkeypatch, quick_kernels, tmp_path):
    X, record = with_gaps(BITS), Run._record
    wanted = RBM(5, **BRIEF).fit(X).weights_

    def stopping(run, stage, done, measures):
        record(run, stage, done, measures)
        if done == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Run, "_record", stopping)
    with pytest.raises(KeyboardInterrupt):
        RBM(5, checkpoint=tmp_path / "run", **BRIEF).fit(X)
    np.testing.assert_array_equal(boltzkit.load(tmp_path / "run").resume(X).weights_, wanted)


def test_running_out_of_memory_is_explained(monkeypatch, quick_kernels):
    model = RBM(5, **BRIEF).fit(BITS)
    before = model.weights_

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(MemoryError, match="GPU offers"):
        RBM(2**16, **BRIEF | {"n_chains": 2**20}).fit(BITS)
    monkeypatch.setattr(Prepared, "sweep_on_gpu", fail)
    for call in (model.fit, model.partial_fit, model.gibbs):
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            call(BITS)
    np.testing.assert_array_equal(model.weights_, before)


def test_global_settings_are_left_alone(quick_kernels):
    def settings():
        precision, state = torch.get_float32_matmul_precision(), torch.get_rng_state().tolist()
        return precision, state, torch.get_default_dtype(), torch.is_grad_enabled()

    before = settings()
    RBM(5, **BRIEF).fit(BITS).sample(2)
    assert settings() == before


@pytest.mark.gpu
@pytest.mark.parametrize("model", [RBM(64), BoltzmannMachine(), DBM((48, 24))], ids=repr)
def test_the_likelihood_is_that_of_the_cpu(model):
    X = digits()[0]
    scores = [
        model.set_params(device=where, n_updates=2000, random_state=0).fit(X[:1400]).score(X[1400:])
        for where in ("cpu", "cuda")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.3)


@pytest.mark.gpu
def test_a_table_is_filled_as_on_the_cpu():
    table, errors = people(), []
    gappy = table.assign(age=with_gaps(table[["age"]])["age"])
    for where in ("cpu", "cuda"):
        filled = RBM(16, n_updates=1500, random_state=0, device=where).fit(gappy).impute(gappy)
        errors.append(pd.Series.std(filled["age"] - table["age"]))
    assert errors[1] == pytest.approx(errors[0], rel=0.15)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_over_nccl(tmp_path):
    X = digits()[0]
    np.save(tmp_path / "X.npy", X[:1400])
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"
    fit = "fit", "X.npy", "-o", "model", "--hidden", "12", "--updates", "3000", "--device", "cuda"
    loopback = os.environ | {"NCCL_SOCKET_IFNAME": "lo"}
    command = *launcher, "--master-addr", "127.0.0.1", "-m", "boltzkit", *fit
    subprocess.run(command, cwd=tmp_path, env=loopback, check=True, timeout=300)
    assert boltzkit.load(tmp_path / "model").score(X[1400:]) > -20


def test_a_familys_chains_replay(monkeypatch, quick_kernels):
    rows = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGU"), (30, 5))]
    model = BoltzmannMachine(n_chains=8, **BRIEF)
    assert assert_graphs_change_nothing(monkeypatch, model, rows) >= {"_direction", "_step"}


def test_a_family_trains_as_on_the_cpu():
    letters = np.random.default_rng(0).choice(list("-ACGU?"), (60, 6), p=[0.19] * 5 + [0.05])
    rows = ["".join(row) for row in letters]
    model = BoltzmannMachine(rule="pseudo_likelihood", n_updates=3, random_state=0)
    on_gpu, on_cpu = (model.set_params(device=x).fit(rows).couplings_ for x in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=5e-3)
