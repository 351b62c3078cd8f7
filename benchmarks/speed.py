"""Speed beside scikit-learn and rbms, in one run. Each time is a median of three."""

import time

import numpy as np
import peers
from common import arguments, median_time, mnist, report, trained_parameters
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

from boltzkit import RBM


def sampling(options, X):
    parameters = trained_parameters(options, X)
    ours = RBM.from_parameters(*parameters)
    theirs = peers.sklearn_model(*parameters)
    other = peers.rbms_model(*parameters)
    for n_chains in (1000, 100):
        rows = (X[:n_chains] > 0.5).astype(np.float32)
        report(
            f"gibbs, {n_chains} chains, 100 sweeps",
            boltzkit=lambda: ours.gibbs(rows, 100),
            sklearn=lambda: peers.sklearn_gibbs(theirs, rows, 100),
            rbms=lambda: peers.rbms_gibbs(other, rows, 100),
        )
    report(
        "annealing, 256 chains, 500 steps",
        boltzkit=lambda: peers.our_annealing(ours, 256, 500),
        rbms=lambda: peers.rbms_anneal(other, 256, 500),
    )
    for rows in (X[:20_000], X[:1]):
        report(
            f"transform, {len(rows)} rows",
            boltzkit=lambda: ours.transform(rows),
            sklearn=lambda: theirs.transform(rows),
        )
    rows = (X[:20_000] > 0.5).astype(np.float32)
    report(
        "free energy, 20000 rows",
        boltzkit=lambda: ours.free_energy(rows),
        sklearn=lambda: theirs._free_energy(rows),
    )


def against_sklearn(name, X, n_hidden, batch_size, epochs):
    n_updates = epochs * -(-len(X) // batch_size)
    ours = RBM(
        n_hidden,
        optimizer="sgd",
        n_updates=n_updates,
        batch_size=batch_size,
        n_sweeps=1,
        random_state=0,
    )
    theirs = BernoulliRBM(
        n_hidden, learning_rate=0.05, batch_size=batch_size, n_iter=epochs, random_state=0
    )
    report(
        f"fit by SGD, {name}, batch {batch_size}, 1 sweep, {n_updates} updates",
        boltzkit=lambda: ours.fit(X),
        sklearn=lambda: theirs.fit(X),
    )


def training(options, X):
    against_sklearn("MNIST", X, 500, 100, 2)
    budget = {"n_updates": 200, "batch_size": 256, "n_sweeps": 10}
    ours = RBM(500, optimizer="sgd", sampler="gibbs", random_state=0, **budget)
    report(
        "fit by SGD, MNIST, batch 256, 10 sweeps, 200 updates",
        boltzkit=lambda: ours.fit(X),
        rbms=lambda: peers.rbms_fit(X, 500, 200, 256, 10, 0.05),
    )


def shapes(options, X):
    rng = np.random.default_rng(0)
    against_sklearn("digits", (load_digits().data / 16).astype(np.float32), 64, 10, 20)
    against_sklearn("half-full", (rng.random((20_000, 600)) < 0.5).astype(np.float32), 300, 100, 3)
    against_sklearn(
        "20,000 columns", (rng.random((4000, 20_000)) < 0.01).astype(np.float32), 128, 100, 3
    )
    against_sklearn(
        "a million rows", (rng.random((10**6, 50)) < 0.2).astype(np.float32), 100, 250, 1
    )


def budget(options, X):
    epoch = median_time(lambda: BernoulliRBM(500, batch_size=100, n_iter=1, random_state=0).fit(X))
    began = time.perf_counter()
    model = RBM(n_hidden=500, n_updates=6000, batch_size=256, n_sweeps=10, random_state=0).fit(X)
    seconds, grey = time.perf_counter() - began, mnist(options.data, options.validation)[2]
    estimate = model.log_likelihood(np.random.default_rng(0).random(grey.shape) < grey)
    print(
        f"default fit: {seconds:.1f} s = {seconds / epoch:.1f} scikit-learn epochs of {epoch:.2f} "
        f"s; {estimate}"
    )


CASES = {"sampling": sampling, "training": training, "shapes": shapes, "budget": budget}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    X = mnist(options.data, options.validation)[0]
    for case in options.cases:
        CASES[case](options, X)
