"""What a process spends before it works: imports, and compiling or loading the kernels."""

import os
import subprocess
import sys
import tempfile

_IMPORT = "import time; began = time.perf_counter(); import boltzkit; boltzkit.RBM\n"
_FITS = """
import numpy as np
imported, X = time.perf_counter(), np.random.default_rng(0).random((2000, 300)) < 0.3
times = []
for _ in range(2):
    before = time.perf_counter()
    boltzkit.{model}.fit(X, X[:, 0])
    times.append(time.perf_counter() - before)
print(f"import {{imported - began:.2f}} s, kernels {{times[0] - times[1]:.2f}} s")
"""
_MODELS = (
    "RBM(200, n_updates=60)",
    "RBM(200, n_updates=60, optimizer='sgd', n_sweeps=1)",
    "BoltzmannMachine(n_updates=60)",
    "DBM(n_updates=60)",
    "DBNClassifier(n_updates=60, n_fine_tune_updates=60)",
)

if __name__ == "__main__":
    for model in _MODELS:
        with tempfile.TemporaryDirectory() as cache:
            command = sys.executable, "-c", _IMPORT + _FITS.format(model=model)
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            first, later = (
                subprocess.check_output(command, env=environment, text=True) for _ in "12"
            )
            print(f"{model}: first process: {first.strip()}; later: {later.strip()}", flush=True)
