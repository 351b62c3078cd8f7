"""What the fused driver and the dense product gain over the paths that would replace them.

Times are process CPU times: the least of five runs of each path, taken in turn.
"""

import argparse
import os
import sys
import time
from unittest import mock

# Numba, MKL and PyTorch read these when they are imported.
if "--avx2" in sys.argv:
    os.environ |= {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
    }

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

from boltzkit import RBM
from boltzkit.backends import products
from boltzkit.backends.cpu.packing import pack
from boltzkit.backends.cpu.products import fields, fields_of_sparse
from boltzkit.backends.layout import plain_layout
from boltzkit.learning import fused


def least_times(*functions):
    def seconds(function, repeats):
        began = time.process_time()
        for _ in range(repeats):
            function()
        return (time.process_time() - began) / repeats

    for function in functions:
        function()
    repeats = max(1, round(0.01 / seconds(functions[0], 1)))
    return np.min([[seconds(function, repeats) for function in functions] for _ in range(5)], 0)


def driver():
    rng = np.random.default_rng(0)
    digits = (load_digits().data / 16).astype(np.float32)

    def bits(width, share):
        return rng.random((2000, width)) < share

    for X, n_hidden, batch_size, n_sweeps, n_updates in (
        (digits, 64, 10, 1, 1800),
        (digits, 64, 100, 2, 500),
        (bits(50, 0.2), 100, 250, 1, 300),
        (bits(200, 0.2), 100, 10, 1, 800),
        (bits(200, 0.2), 100, 100, 1, 300),
        (bits(784, 0.13), 500, 10, 1, 200),
        (bits(620, 0.5), 310, 100, 1, 100),
        (bits(784, 0.13), 500, 100, 1, 100),
        (bits(784, 0.13), 500, 256, 2, 40),
        (bits(5000, 0.01), 128, 100, 1, 60),
    ):
        model = RBM(
            n_hidden, optimizer="sgd", sampler="gibbs", l2=0.0, random_state=0,
            batch_size=batch_size, n_sweeps=n_sweeps, n_updates=n_updates,
        )  # fmt: skip

        def fit(is_fused):
            with mock.patch.object(fused, "suits", lambda *_: is_fused):
                model.fit(X)

        fast, composed = least_times(lambda: fit(True), lambda: fit(False))
        print(
            f"driver, {X.shape[1]} x {n_hidden}, batch {batch_size}, {n_sweeps} sweeps: "
            f"{composed / fast:.2f}x; {1e6 * fast / n_updates:.0f} us an update, "
            f"composed {1e6 * composed / n_updates:.0f} us",
            flush=True,
        )
    theirs = BernoulliRBM(64, learning_rate=0.05, batch_size=10, n_iter=10, random_state=0)
    (seconds,) = least_times(lambda: theirs.fit(digits))
    print(f"scikit-learn, 64 x 64, batch 10, 1 sweep: {1e6 * seconds / 1800:.0f} us an update")


def product():
    generator = torch.Generator().manual_seed(0)
    for n_rows, depth, width in (
        (64, 128, 64), (128, 64, 256), (256, 500, 10), (784, 500, 64), (256, 784, 500),
        (1024, 2000, 1000),
    ):  # fmt: skip
        right = torch.randn(depth, width, generator=generator)
        for share in (1, 0.13):
            left = torch.rand(n_rows, depth, generator=generator)
            left *= left < share
            gains = []
            for own in (left, left.T.contiguous().T):
                with mock.patch.object(products, "_kernels_gain", lambda *_: True):
                    ours, theirs = least_times(
                        lambda: products.product(own, right), lambda: torch.mm(own, right)
                    )
                use = "used" if products._kernels_gain(own, right) else "not used"
                gains.append(f"{theirs / ours:.2f}x ({use})")
            print(
                f"product, {n_rows} x {depth} x {width}, {share:.0%} nonzero: {gains[0]}, "
                f"with the left side transposed {gains[1]}; PyTorch {1e6 * theirs:.0f} us",
                flush=True,
            )


def blocks():
    """A row's fields must not depend on its batch, so only events could replace the blocks."""
    rng = np.random.default_rng(0)
    for n_rows, depth, width in ((128, 64, 64), (256, 784, 500), (1024, 2000, 1000)):
        rows = rng.random((n_rows, depth), np.float32)
        tiles, bias = pack(rng.random((depth, width), np.float32)), np.zeros(width, np.float32)
        listed = csr_array(rows)  # Listing them beforehand favours the events.
        by_blocks, by_events = least_times(
            lambda: fields(plain_layout(depth), rows, tiles, bias),
            lambda: fields_of_sparse(listed, tiles, bias),
        )
        print(f"blocks, {n_rows} x {depth} x {width}: {by_events / by_blocks:.2f}x over events")


CASES = {"driver": driver, "product": product, "blocks": blocks}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--avx2", action="store_true", help="use no wider instructions than AVX2")
    options = parser.parse_args()
    print(f"# {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    for case in options.cases or CASES:
        CASES[case]()
