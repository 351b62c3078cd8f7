"""The threading layer that each platform gets, forced here in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

from boltzkit import RBM
from boltzkit.backends.cpu import launch, threads


def fitted_weights(_=None):
    rows = np.random.default_rng(0).random((200, 100)) < 0.3
    return RBM(70, optimizer="sgd", n_updates=50, random_state=0).fit(rows).weights_


def train_from_threads_and_after_a_fork(platform, *missing_layers):
    for layer in missing_layers:  # Importing it now fails, as it does without its library.
        sys.modules[f"numba.np.ufunc.{layer}pool"] = None
    threads.prefer_layer(platform)
    launch._WORK_A_THREAD = 1
    torch.set_num_threads(2)
    wanted = fitted_weights()
    print(numba.threading_layer(), flush=True)
    # The pool outlives the fork: an exiting thread may hold a lock of MKL's, which hangs any child
    # that multiplies in PyTorch.
    pool = ThreadPoolExecutor(3)
    for weights in pool.map(fitted_weights, range(3)):
        np.testing.assert_array_equal(weights, wanted)
    if hasattr(os, "fork"):
        # The child has one thread, so it sums in another order.
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_allclose(fitted_weights(), wanted, atol=0.05)
        )
        with launch._lock:  # Another thread may be inside a kernel at the moment of the fork.
            child.start()
        child.join(120)
        child.kill()
        assert child.exitcode == 0
    pool.shutdown()


def layer_of(*arguments, **settings):
    inherited = {name: value for name, value in os.environ.items() if "THREADING" not in name}
    settings |= dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), "2")
    command = [sys.executable, __file__, *arguments]
    return subprocess.check_output(
        command, env=inherited | settings, text=True, timeout=900
    ).strip()


@pytest.mark.parametrize("case", ["darwin tbb", "linux tbb omp"])
def test_without_pytorchs_openmp_the_work_queue_runs_the_kernels(case):
    assert layer_of(*case.split()) == "workqueue"


def test_linux_shares_pytorchs_openmp_unless_the_user_ranks_the_layers():
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    assert layer_of("linux") == "omp"
    assert layer_of("linux", NUMBA_THREADING_LAYER_PRIORITY="workqueue omp tbb") == "workqueue"


if __name__ == "__main__":
    train_from_threads_and_after_a_fork(*sys.argv[1:])
