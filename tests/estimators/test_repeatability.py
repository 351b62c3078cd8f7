"""Results depend on the seed and the data, and on no earlier call, pickle or other thread."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from examples import digits, people, with_gaps

from boltzkit import DBM, DBN, RBM, BoltzmannMachine, DBNAutoencoder, DBNClassifier, DBNRegressor

BITS, LABELS = (x[:200] for x in digits())
WIDE, TABLE = np.tile(BITS, 9), people(200)
NUMBERS = np.random.default_rng(0).normal(size=(200, 3)) @ np.arange(18).reshape(3, 6) + BITS[:, :6]
TUNED = {"n_fine_tune_updates": 30}
CASES = [
    (RBM(9), BITS * 0.9),
    (RBM(150, n_sweeps=5, batch_size=100), WIDE),
    (RBM(9, sampler="tempering"), BITS),
    (RBM(9, sampler="tempering"), TABLE),
    (RBM(5, rule="exact", optimizer="adam", l1=0.01), BITS),
    (RBM(5, rule="exact", hidden="spin"), TABLE),
    (RBM(9, rule="cd", optimizer="sgd", momentum=0.5, hidden="relu"), with_gaps(BITS)),
    (RBM(9, rule="cd", optimizer="sgd", hidden="relu", learning_rate=0.3), NUMBERS),
    (RBM(9), with_gaps(TABLE)),
    (RBM(9, mask=np.eye(6, 9) == 0, centered=False), NUMBERS),
    (RBM(9, rule="mse", mask=np.eye(64, 9) == 0), BITS),
    (RBM(150, rule="mse", n_sweeps=2, batch_size=100), WIDE),
    (RBM(9, rule="mse", activation=("linear", "relu")), NUMBERS),
    (RBM(9, rule="cross_entropy"), TABLE),
    (BoltzmannMachine(), BITS * 2 - 1),
    (BoltzmannMachine(3, l1=0.01), with_gaps(BITS)),
    (BoltzmannMachine(sampler="tempering", visible="categorical"), BITS[:, 20:30]),
    (BoltzmannMachine(rule="pseudo_likelihood", visible="categorical"), BITS),
    (BoltzmannMachine(rule="pseudo_likelihood", batch_size=100), WIDE),
    (DBM((9, 7, 5)), with_gaps(BITS)),
    (DBM((9, 7)), TABLE),
    (DBM((100, 70), batch_size=100), WIDE),
    (DBN((9, 7, 5), fine_tune="wake_sleep", **TUNED), with_gaps(TABLE)),
    (DBN((9, 7), rule="cd", fine_tune="wake_sleep", optimizer="sgd", **TUNED), BITS),
    (DBNClassifier((9, 7), fine_tune="wake_sleep", **TUNED), BITS),
    (DBNClassifier((100, 70), batch_size=100, early_stopping=True, **TUNED), WIDE),
    (DBNClassifier((9, 7), fine_tune=None, hidden="spin", **TUNED), with_gaps(BITS)),
    (DBNRegressor((9, 7), fine_tune_optimizer="sgd", hidden="relu", **TUNED), TABLE),
    (DBNAutoencoder((9, 3), dropout=0.2, **TUNED), with_gaps(TABLE)),
]


@pytest.mark.parametrize(("model", "X"), CASES)
def test_a_second_fit_writes_the_same_file(model, X, tmp_path):
    def saved():
        model.set_params(n_updates=45, random_state=0).fit(X, LABELS).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    assert saved() == saved()


@pytest.mark.parametrize("rule", ["pcd", "mse"])
def test_a_pickle_between_chunks_of_changing_sizes_changes_nothing(rule):
    def trained(pickled_before):
        model = RBM(4, rule=rule, batch_size=10, random_state=0)
        for i, n_rows in enumerate([200, 54, 200, 54, 7, 200]):
            model = pickle.loads(pickle.dumps(model)) if i == pickled_before else model
            model.partial_fit(NUMBERS[:n_rows])
        return model.weights_.tolist(), model.history_

    assert trained(pickled_before=5) == trained(pickled_before=None)


SERVED = [
    "transform", "encode", "score_samples", "free_energy", "pseudo_log_likelihood",
    "reconstruction_error", "predict", "predict_proba", "inverse_transform", "gibbs",
]  # fmt: skip
SKEWED = np.exp(NUMBERS / 20).astype(np.float32)


def answer(model, method, rows):
    rows = model.transform(rows) if method == "inverse_transform" else rows
    result = getattr(model, method)(rows, *[2, 7] * (method == "gibbs"))
    return np.asarray(result).tolist()


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (RBM(9), BITS * 0.9),
        (RBM(9, hidden="relu"), BITS),
        (RBM(9, visible="categorical"), BITS[:, 20:40]),
        (RBM(9, rule="mse", activation="relu"), SKEWED),
        (RBM(9), NUMBERS),
        (RBM(9), with_gaps(TABLE, 0.05)),
        (BoltzmannMachine(), BITS * 2 - 1),
        (BoltzmannMachine(2), BITS[:, 20:30]),
        (DBM((9, 7)), BITS),
        (DBM((9, 7, 5)), TABLE),
        (DBN((9, 7)), BITS),
        (DBN((9,)), SKEWED),
        (DBNClassifier((9, 7), fine_tune="wake_sleep", **TUNED), BITS),
        (DBNClassifier((9, 7), **TUNED), TABLE),
        (DBNRegressor((9, 7), **TUNED), SKEWED),
        (DBNAutoencoder((9, 3), **TUNED), with_gaps(TABLE, 0.05)),
    ],
)
def test_a_run_of_small_requests_gets_the_answers_of_first_ones(model, X):
    model.set_params(n_updates=20, random_state=0).fit(X, LABELS)
    parts = [X[i : i + 2] for i in range(0, 24, 2)]
    if hasattr(model, "log_partition"):
        model.log_partition()
    fresh = pickle.dumps(model)
    for method in filter(partial(hasattr, model), SERVED):
        try:
            wanted = [answer(pickle.loads(fresh), method, rows) for rows in parts]
        except ValueError:  # It has no closed form here.
            continue
        assert [answer(model, method, rows) for rows in parts] == wanted, method


def test_answers_are_the_callers_own_and_follow_further_training():
    model = RBM(5, n_updates=5, random_state=0).fit(BITS)
    with torch.inference_mode():
        answers = [model.transform(BITS[i : i + 1]) for i in range(6)]
    answers.append(model.transform(BITS[6:7]))
    np.testing.assert_array_equal(np.concatenate(answers), model.transform(BITS)[:7])
    with pytest.raises(ValueError, match="fitted on bits"):
        [model.score(BITS[:1] * (1 + i // 6)) for i in range(7)]
    assert model.log_likelihood(BITS[:1] * 0.9).kind == "bound"
    model.partial_fit(BITS)
    np.testing.assert_array_equal(model.transform(BITS[:1]), model.transform(BITS)[:1])


def test_threads_share_a_model():
    model = DBN((40, 30), n_updates=5).fit(BITS)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.transform, np.tile(BITS, (10, 1))[:, None]))
    np.testing.assert_array_equal(np.concatenate(answers), np.tile(model.transform(BITS), (10, 1)))
