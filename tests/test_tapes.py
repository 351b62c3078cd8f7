"""A replayed update has the bits of a plain one."""

import math
import pickle

import numpy as np
import pytest
import torch
from examples import digits, people, with_gaps

from boltzkit import DBM, DBN, RBM, BoltzmannMachine, DBNAutoencoder, DBNClassifier, DBNRegressor
from boltzkit.kernels import graphs, random
from boltzkit.kernels.cpu.tape import Tape
from boltzkit.kernels.devices import CPU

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


@pytest.fixture
def replays(monkeypatch):
    """The tapes that were replayed, however slow this machine is."""
    seen, replay = [], Tape.replay
    monkeypatch.setattr(graphs, "_LONGEST_TAPE", math.inf)
    monkeypatch.setattr(Tape, "replay", lambda tape: seen.append(tape) or replay(tape))
    return seen


@pytest.mark.parametrize(("model", "X"), CASES)
def test_a_fit_is_the_same_without_tapes(model, X, replays, monkeypatch, tmp_path):
    def saved():
        model.set_params(n_updates=45, random_state=0).fit(X, LABELS).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    replayed = saved()
    assert len(replays) > 40
    monkeypatch.setattr(graphs, "_LONGEST_TAPE", 0)
    assert saved() == replayed


@pytest.mark.parametrize("rule", ["pcd", "mse"])
def test_chunks_of_changing_sizes_and_a_pickle_between_them(rule, replays, monkeypatch):
    def trained():
        model = RBM(4, rule=rule, batch_size=10, random_state=0)
        for i, n_rows in enumerate([200, 54, 200, 54, 7, 200]):
            model = pickle.loads(pickle.dumps(model)) if i == 5 else model
            model.partial_fit(NUMBERS[:n_rows])
        return model.weights_.tolist(), model.history_

    replayed = trained()
    assert replays
    monkeypatch.setattr(graphs, "_LONGEST_TAPE", 0)
    assert trained() == replayed


def test_each_replay_gets_its_tensors_and_floats_and_counters_move_on(replays):
    total, own = torch.zeros(2), graphs.Graphs(CPU)

    def add(values, counters, rate):
        total.add_((1 - values).abs() * rate)
        random.advance(counters)

    counters, wanted = random.streams(0, 2), random.streams(0, 2)
    for i in range(1, 9):
        own.run(add, torch.full_like(total, i), counters, float(i))
    random.advance(wanted, 8)
    assert len(replays) == 4
    assert total.tolist() == [sum(i * (i - 1) for i in range(9))] * 2
    assert counters.tolist() == wanted.tolist()


@pytest.mark.parametrize("method", [lambda x: x[x > 4].sum(), lambda x: x * float(x)])
def test_work_that_depends_on_its_values_is_never_replayed(method, replays):
    own = graphs.Graphs(CPU)
    for x in torch.arange(9.0).split(1):
        assert own.run(method, x) == method(x)
    assert not replays


def test_only_a_few_tapes_are_kept():
    own = graphs.Graphs(CPU)
    for size in range(1, 40):
        own.run(torch.neg, torch.ones(size))
    assert len(own._calls) == graphs._MOST_CALLS
