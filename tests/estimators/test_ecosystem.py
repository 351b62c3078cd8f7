"""Living with scikit-learn, threads, processes and PyTorch's global state."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sklearn
import torch
from examples import MODELS, digits, outputs, task
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import boltzkit
from boltzkit import RBM
from boltzkit.tables.containers import as_table

X, Y = digits()
STOCHASTIC = "A weighted fit draws other batches than one on repeated rows."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": STOCHASTIC,
    "check_sample_weight_equivalence_on_sparse_data": STOCHASTIC,
}
SMALL = {"n_updates": 5, "batch_size": 16, "n_sweeps": 1}


def as_bits(X):
    if hasattr(X, "toarray"):
        return X.astype(bool).astype(X.dtype)
    if (array := np.asarray(X)).dtype.kind in "fiu":
        return np.where(np.isfinite(array), array > 0.5, array).astype(array.dtype)
    return (array.astype(float) > 0.5).astype(float) if array.dtype == object else X


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        RBM(4, **SMALL),
        boltzkit.BoltzmannMachine(2, **SMALL),
        boltzkit.DBM((3, 2), **SMALL),
        boltzkit.DBN((3, 2), **SMALL),
        boltzkit.DBNAutoencoder((3, 2), n_fine_tune_updates=5, **SMALL),
        boltzkit.DBNClassifier(
            (16,), n_fine_tune_updates=100, fine_tune_learning_rate=0.05, **SMALL
        ),
        boltzkit.DBNRegressor(
            (16,), n_fine_tune_updates=100, fine_tune_learning_rate=0.05, **SMALL
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimator_checks(model, monkeypatch):
    if isinstance(model, boltzkit.BoltzmannMachine):  # The checks bring real numbers.
        for module in ("estimators.fitting", "fitted.model"):
            monkeypatch.setattr(f"boltzkit.{module}.as_table", lambda X: as_table(as_bits(X)))
    results = check_estimator(model, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert len(results) > 40
    assert not [(x["check_name"], x["exception"]) for x in results if x["status"] == "failed"]


def test_pipeline_grid_search_and_frames():
    pipeline = make_pipeline(RBM(n_updates=150, random_state=0), LogisticRegression(max_iter=500))
    search = GridSearchCV(pipeline, {"rbm__n_hidden": [2, 20]}, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"rbm__n_hidden": 20}
    assert search.best_score_ > 0.8
    features = RBM(2, n_updates=1).set_output(transform="pandas").fit_transform(X)
    assert list(features) == ["rbm0", "rbm1"]


def fitted_weights(_=None):
    return RBM(64, n_updates=30, random_state=0).fit(X).weights_


def test_threads_get_the_same_model():
    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(fitted_weights, range(3)):
            np.testing.assert_array_equal(weights, fitted_weights())


def test_a_spawned_process_gets_the_same_model():
    model = RBM(64, n_updates=30, random_state=0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(model.fit, X).result().weights_, fitted_weights())


@pytest.mark.parametrize("name", MODELS)
def test_sparse_rows_and_single_rows_give_the_same_results(name):
    rows = X[:40, 10:40] * np.where(np.arange(30) % 7, 1, 0.5)
    model, given = MODELS[name]().fit(rows, Y[:40] % 2), rows.astype(np.float32)
    wanted = outputs(model, rows)
    np.testing.assert_allclose(outputs(model, sparse.csr_array(rows)), wanted, atol=1e-5)
    np.testing.assert_allclose(outputs(model, rows[7:8]), wanted[7:8], atol=1e-6)
    outputs(model, given)
    model.encode(given)[:] = 9
    np.testing.assert_array_equal(given, rows)  # The user's array is never written to.


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("optimizer", ["sgd", "auto"])
def test_a_forked_child_goes_on_with_work_that_was_divided_for_threads(optimizer):
    rows = np.tile(digits()[0][:1000], 8)
    model = RBM(200, optimizer=optimizer, n_sweeps=1, batch_size=100, random_state=0)
    twin = clone(model).partial_fit(rows).partial_fit(rows)
    model.partial_fit(rows)

    def go_on():
        fitted_weights()
        np.testing.assert_allclose(model.partial_fit(rows).weights_, twin.weights_, atol=0.05)

    child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", MODELS)
def test_global_state_is_neither_read_nor_changed(name):
    rows, y = task(name)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    model = MODELS[name]().fit(rows, y)
    wanted = outputs(model, rows)
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002
    np.testing.assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), rows), wanted)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            np.testing.assert_allclose(
                outputs(MODELS[name]().fit(rows, y), rows), wanted, atol=1e-3
            )
    finally:
        torch.set_default_dtype(torch.float32)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would be, which stops even the superuser."""
    package = shutil.copytree(
        Path(boltzkit.__file__).parent,
        tmp_path / "boltzkit",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (package / "backends" / "cpu" / "__pycache__").touch()
    (tmp_path / "home").touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    code = "from boltzkit.backends import random as r;"
    code += "print(r.__file__, r.uniform(r.streams(0, 2), 3).shape)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | places, cwd=tmp_path, text=True
    )
    assert str(package) in printed
    assert "[2, 3]" in printed


def everything(name, path):
    rows, y = task(name, 40)
    MODELS[name]().fit(rows, y).save(path)
    model = boltzkit.load(path)
    if hasattr(model, "partial_fit"):
        model.partial_fit(rows)
    results = [outputs(model, rows), model.encode(model.impute(rows, n_draws=1)[0])]
    if name in ("rbm", "bm", "dbm", "dbn", "generative"):
        results.append(model.encode(model.sample(40, n_sweeps=4)))
    if hasattr(model, "inverse_transform"):
        results.append(model.encode(model.inverse_transform(model.transform(rows))))
    return model, np.hstack(results)


@pytest.mark.parametrize("name", MODELS)
def test_the_callers_modes_change_nothing(name, tmp_path):
    wanted = everything(name, tmp_path / "model")[1]
    with torch.autocast("cpu"), torch.device("meta"), torch.inference_mode():
        model, got = everything(name, tmp_path / "model")
    np.testing.assert_array_equal(got, wanted)
    if hasattr(model, "partial_fit"):
        model.partial_fit(task(name, 40)[0])


@pytest.mark.parametrize("name", ["rbm", "autoencoder"])
def test_weights_reach_the_score_through_a_search(name):
    rows, weights = X[:60, 20:30], np.arange(60) % 3
    model = MODELS[name]()
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(model).set_score_request(sample_weight=True)
        search = GridSearchCV(pipeline, {}, cv=2, error_score="raise")
        weighted = search.fit(rows, sample_weight=weights).score(rows, sample_weight=weights)
    assert weighted == pytest.approx(search.best_estimator_.score(rows.repeat(weights, 0)))
