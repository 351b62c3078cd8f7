"""Each command as a whole process, beside the scikit-learn script that it replaces.

A whole process includes start-up. Each job is timed again "once started", in this process.
"""

import contextlib
import io
import os
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pandas as pd
import torch

from boltzkit import cli

from . import baselines

# A child starts with its parent's peak memory, so a small process stands between.
_MEASURED = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""
_IMPORTS = """
import pickle, numpy as np, pandas as pd
from sklearn.neural_network import BernoulliRBM, MLPClassifier
def load(name="rbm"): return pickle.load(open(path + name, "rb"))
def read(): return pd.read_csv(path).to_numpy(np.float32)
def write(rows): pd.DataFrame(rows).to_csv("peer.csv", index=False)
def sweeps(model, rows, n):
    for _ in range(n): rows = model.gibbs(rows).astype(np.float32)
    return rows
"""
_FIT = """
X = read()
model = BernoulliRBM(n_hidden, batch_size=100, n_iter=-(-300_000 // len(X))).fit(X)
pickle.dump(model, open(path + "rbm", "wb"))
"""
_FIT_CLASSIFIER = """
X = read()
model = MLPClassifier((n_hidden,), max_iter=1).fit(X[:, 1:], X[:, 0])
pickle.dump(model, open(path + "mlp", "wb"))
"""
_SAMPLES = "m = load(); S = sweeps(m, np.zeros((n_samples, m.n_features_in_), 'f'), 1000); "
_IMPUTE = """
m, X = load(), pd.read_csv(path + "gaps.csv").to_numpy(np.float32, copy=True)
gappy = np.isnan(X).any(1)
rows = X[gappy].repeat(n_chains, 0)
states, total = np.nan_to_num(rows), 0
for done in range(-burn_in, n_sweeps):
    states = np.where(np.isnan(rows), m.gibbs(states), rows)
    total = total + states * (done >= 0)
X[gappy] = total.reshape(-1, n_chains, X.shape[1]).mean(1) > n_sweeps / 2
write(X.astype(int))
"""
_PICTURE = "import matplotlib.pyplot as plt; plt.imshow(S); plt.savefig('peer.png'); plt.close(); "
_DEMO = """
from sklearn.datasets import load_digits
X = (load_digits().data > 7).astype(np.float32)
m = BernoulliRBM(64, batch_size=128, n_iter=214).fit(X)
sweeps(m, X[:128], 27_000); S = sweeps(m, X[:100], 1000)
"""


class Megabytes(float):
    """The peak memory of a process."""


def _python(folder, *arguments):
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-S", "-c", _MEASURED, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | threads, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return Megabytes(int(done.stderr.split()[-1]) / 1024)


def _in_this_process(folder, function, *arguments):
    said = io.StringIO()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        if function(*arguments):
            raise RuntimeError(said.getvalue())


def jobs(data):
    yield from _jobs(data, is_started=False)
    for name, ours, theirs in _jobs(data, is_started=True):
        yield f"{name}, once started", ours, theirs


def _jobs(data, is_started):
    def ours(*arguments):
        if is_started:
            return _in_this_process(data.folder, cli.run, list(map(str, arguments)))
        return _python(data.folder, "-m", "boltzkit", *arguments)

    def theirs(script):
        given = str(data.training), data.n_hidden, data.n_few
        script = f"path, n_hidden, n_samples = {given}{_IMPORTS}{script}"
        if is_started:
            return _in_this_process(data.folder, exec, script, {})
        return _python(data.folder, "-c", script)

    def fit(model="rbm", *options):
        textbook = "--optimizer", "sgd", "--sweeps", 1, "--batch-size", 100, "--updates", 3000
        return ours(
            "fit", data.training, "-o", model, "--hidden", data.n_hidden, *textbook, *options
        )

    @cache
    def prepare():
        fit(), fit("mlp", "--target", "c0", "--fine-tune-updates", 100)
        theirs(_FIT), theirs(_FIT_CLASSIFIER)
        frame = pd.read_csv(data.training)
        gaps = np.random.default_rng(0).random(frame.shape) < 0.3
        gaps[data.n_few :] = False
        frame.astype("Int64").mask(gaps).to_csv(f"{data.training}gaps.csv", index=False)

    def using(command, model, *arguments):
        prepare()
        return ours(
            command, model, *(str(x).replace("DATA", str(data.training)) for x in arguments)
        )

    def script(text):
        return {"sklearn": lambda: (prepare(), theirs(text))[1]}

    if data.name == "small" and not is_started:
        yield "command --version", lambda: ours("--version"), script("")
        yield "command info", partial(using, "info", "rbm"), script("print(load())")
        yield "command demo", lambda: ours("demo"), script(_DEMO + _PICTURE)
    out = "-o", "out.csv"
    yield "command fit", fit, script(_FIT)
    for arguments, text in (
        (("transform", "rbm", "DATA", *out), "write(load().transform(read()))"),
        (("score", "rbm", "DATA"), "print(load().score_samples(read()).mean())"),
        (("sample", "rbm", "-n", data.n_few, *out), _SAMPLES + "write(S.astype(int))"),
        (("impute", "rbm", "DATA", *out), "load(); write(read().astype(int))"),
        (("predict", "mlp", "DATA", *out), "write(load('mlp').predict(read()[:, 1:]))"),
        (("report", "rbm", "DATA", "-o", "out.html"), _SAMPLES + _PICTURE + "read()"),
    ):
        yield f"command {arguments[0]}", partial(using, *arguments), script(text)
    budget = baselines.N_CHAINS, baselines.BURN_IN, baselines.N_LOOKS * baselines.SWEEPS_A_LOOK
    yield (
        "command impute, with gaps",
        partial(using, "impute", "rbm", "DATAgaps.csv", *out),
        script(f"n_chains, burn_in, n_sweeps = {budget}{_IMPUTE}"),
    )
