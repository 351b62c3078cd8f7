"""Time and working memory as memory-mapped rows grow tenfold. Memory is read from Linux's /proc."""

import tempfile
import threading
from pathlib import Path

import numpy as np
from catalogue.inputs import causes, random_bits
from common import megabytes, release_memory, timed

import boltzkit

_ROWS, _COLUMNS, _BATCH = 100_000, 200, 250


def working_memory(function):
    """The peak of anonymous memory, so without the mapped file, and less the result."""
    release_memory()
    seen, done = [megabytes("RssAnon")], threading.Event()

    def watch():
        while not done.wait(0.005):
            seen.append(megabytes("RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = function()
    done.set(), watcher.join()
    return max(seen) - seen[0] - getattr(result, "nbytes", 0) / 2**20


def jobs(X):
    def one_pass(kind, size):
        return kind(size, n_updates=len(X) // _BATCH, batch_size=_BATCH, n_sweeps=1).fit(X)

    model = boltzkit.RBM(12, n_updates=100).fit(X[:5000])
    return {
        "RBM.fit": lambda: one_pass(boltzkit.RBM, 64),
        "DBN.fit": lambda: one_pass(boltzkit.DBN, (32, 32)),
        "partial_fit": lambda: boltzkit.RBM(64, batch_size=_BATCH, n_sweeps=1).partial_fit(X),
        "transform": lambda: model.transform(X),
        "score_samples": lambda: model.score_samples(X),
    }


if __name__ == "__main__":
    for kind, make in (("bits", lambda *x: random_bits(*x, 0.2)), ("numbers", causes)):
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder) / "rows.npy", make(10 * _ROWS, _COLUMNS))
            X = np.load(path, mmap_mode="r")
            small, large = jobs(X[:_ROWS]), jobs(X)
            for name in small:
                small[name]()
                memory = [working_memory(job[name]) for job in (small, large)]
                rounds = [[timed(job[name])[1] for job in (small, large)] for _ in range(3)]
                few, many = np.median(rounds, 0)
                print(
                    f"{kind} {name}: {few:.3f} s to {many:.2f} s, {many / few:.1f}x; "
                    f"{memory[0]:.0f} MB to {memory[1]:.0f} MB",
                    flush=True,
                )
