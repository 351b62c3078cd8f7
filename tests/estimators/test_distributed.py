"""Two Gloo processes on loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from examples import KILLED_COMMAND, digits

import boltzkit

X, Y = digits()
TRAIN = """
import sys, numpy as np, torch.distributed as distributed, boltzkit
distributed.init_process_group("gloo")
X, y = np.load("X.npy"), np.load("y.npy")
machine = boltzkit.RBM(12, n_updates=500, random_state=0, distributed=True).fit(X)
network = boltzkit.DBNClassifier((16,), n_updates=30, n_fine_tune_updates=60, distributed=True)
network.fit(X, y)
arrays = machine.weights_, network.weights_[0], machine._model.body.bottom.chains
np.savez(f"rank{distributed.get_rank()}", *arrays)
machine.save("model")

own = X[distributed.get_rank() :: 2]
boltzkit.RBM(4, n_updates=20, random_state=0).fit(own).save(f"own{distributed.get_rank()}")
for method in ("fit", "partial_fit"):
    try:
        getattr(boltzkit.RBM(4, n_updates=20, distributed=True), method)(own)
        sys.exit("Different rows were accepted.")
    except ValueError as error:
        assert "different data" in str(error)
distributed.destroy_process_group()
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X[:1400]), np.save("y.npy", Y[:1400])
    started = []

    def two(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
            "WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
        }
        shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        started.extend(
            subprocess.Popen([sys.executable, *arguments], env=os.environ | shared | {"RANK": rank})
            for rank in "01"
        )
        return started[-2:]

    yield two
    for process in started:
        process.kill()
        process.wait()


def test_ranks_agree_with_each_other_and_with_one_process(launch):
    assert [process.wait(240) for process in launch("-c", TRAIN)] == [0, 0]
    first, second = (list(np.load(f"rank{rank}.npz").values()) for rank in (0, 1))
    np.testing.assert_array_equal(first[0], second[0])
    np.testing.assert_array_equal(first[1], second[1])
    assert 60 < len(first[2]) <= 64  # half of the chains, less any that sit on a training row
    assert not np.array_equal(first[2], second[2])
    alone = boltzkit.RBM(12, n_updates=500, random_state=0).fit(X[:1400])
    assert boltzkit.load("model").score(X[1400:]) == pytest.approx(alone.score(X[1400:]), abs=0.4)
    for rank in (0, 1):  # A fit that did not ask to be shared is not.
        wanted = boltzkit.RBM(4, n_updates=20, random_state=0).fit(X[:1400][rank::2]).weights_
        np.testing.assert_allclose(boltzkit.load(f"own{rank}").weights_, wanted, atol=0.02)


def test_sharing_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        boltzkit.RBM(distributed=True).fit(X)


def test_a_killed_rank_fails_the_run_and_it_resumes(launch, tmp_path):
    line = "fit X.npy -o model --hidden 12 --updates 500 --l1 0 --l2 0.001 -q"
    first, second = launch(KILLED_COMMAND, *line.split())
    assert second.wait(240) != 0
    assert first.wait(30) != 0
    assert (tmp_path / "model.checkpoint").exists()
    resumed = launch("-m", "boltzkit", *line.split(), "--resume")
    assert [process.wait(240) for process in resumed] == [0, 0]
    assert boltzkit.load("model").score(X[1400:]) > -20
