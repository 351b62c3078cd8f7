"""Small machines and data sets for the tests."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.datasets import load_digits

import boltzkit
from boltzkit.backends import random
from boltzkit.couplings import Dense, Sparse, Symmetric
from boltzkit.models.machine import Machine
from boltzkit.models.mixture import Mixture
from boltzkit.sampling import gibbs
from boltzkit.units import Binary, Categorical, Layer, Spin

KILLED_COMMAND = Path(__file__).with_name("killed_command.py")
SHAPES = {
    "binary": [[Binary(4)], [Binary(3)]],
    "mixed": [[Binary(1), Spin(1), Categorical(2, 3)], [Spin(2)]],
    "lateral": [[Binary(2), Spin(2), Categorical(2, 3)]],
}


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape).astype(np.float32))


def machine(shape, scale=0.8, seed=0, n_latent=0):
    layers = tuple(
        Layer(tuple(blocks)) for blocks in (SHAPES[shape] if isinstance(shape, str) else shape)
    )
    units = sum(layers[1:], layers[0])
    weights = scale * normal(seed, layers[0].width, layers[-1].width)
    if len(layers) == 1:
        weights = (weights.triu() + weights.triu().T) * (
            units.unit_of_column[:, None] != units.unit_of_column
        )
    bias = normal(seed + 1, units.width) / 2
    layers = tuple(layer.mapped(lambda precision: 1.5 * precision) for layer in layers)
    coupling = (Symmetric if len(layers) == 1 else Dense)(weights)
    return Machine(layers, layers[0].size - n_latent, coupling, bias)


def graph(n_bits=3, n_spins=4, degree=3, scale=0.8, seed=0):
    """A machine on a random sparse graph."""
    size = n_bits + n_spins
    is_edge = np.random.default_rng(seed).random((size, size)) < degree / size
    pairs = np.array(np.triu(is_edge, 1).nonzero())
    layer = Layer(tuple(kind(n) for kind, n in ((Binary, n_bits), (Spin, n_spins)) if n))
    coupling = Sparse(scale * normal(seed, pairs.shape[1]), pairs, size)
    return Machine((layer,), size, coupling, normal(seed + 1, size) / 2)


def torus(side):
    step = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=1 - side)
    return sparse.kronsum(step + step.T, step + step.T, "csr")


def start(model, n):
    """Chains that follow the biases."""
    return gibbs.init(model, torch.empty(n, 0), random.streams(7, n))


def mixture(for_machine, size=3):
    units = for_machine.units.mapped(lambda precision: precision / 2)
    return Mixture(units, normal(2, size).log_softmax(0), normal(3, size, units.width) / 2)


def doubled(base):
    return base.mapped(torch.Tensor.double)


@cache
def digits():
    """Bits and labels, shuffled."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return (X[order] > 7).astype(float), y[order]


def people(n=400, seed=0):
    rng = np.random.default_rng(seed)
    city = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    return pd.DataFrame({
        "age": (30 + 12 * city + 5 * rng.normal(size=n)).round().astype(int),
        "city": np.array(["Oslo", "Lima", "Pune"])[city],
        "member": rng.random(n) < 0.2 + 0.3 * city,
        "gain": np.where(rng.random(n) < 0.75, 0, rng.lognormal(5 + city / 2, 1)),
        "balance": rng.normal(city, 1).astype(np.float32),
    })  # fmt: skip


def with_gaps(X, share=0.2, seed=0):
    gaps = np.random.default_rng(seed).random(X.shape) < share
    return X.mask(gaps) if isinstance(X, pd.DataFrame) else np.where(gaps, np.nan, X)


_QUICK = {"n_updates": 60, "batch_size": 16, "random_state": 0}
_STACK = {"hidden_sizes": (6, 4), "n_fine_tune_updates": 60, **_QUICK}
MODELS = {
    "rbm": lambda: boltzkit.RBM(6, **_QUICK),
    "bm": lambda: boltzkit.BoltzmannMachine(2, **_QUICK),
    "dbm": lambda: boltzkit.DBM((6, 4), pretrain=True, **_QUICK),
    "dbn": lambda: boltzkit.DBN(fine_tune="wake_sleep", **_STACK),
    "classifier": lambda: boltzkit.DBNClassifier(early_stopping=True, **_STACK),
    "generative": lambda: boltzkit.DBNClassifier(fine_tune="wake_sleep", **_STACK),
    "regressor": lambda: boltzkit.DBNRegressor(**_STACK),
    "autoencoder": lambda: boltzkit.DBNAutoencoder(**_STACK),
}


def task(name, n=120):
    """A table with gaps that suits the model, and targets."""
    table = people(n)
    y = (
        table["age"].to_numpy(float)
        if name == "regressor"
        else np.where(table["age"] > 38, "old", "young")
    )
    table = (
        table[["city", "member"]].assign(rich=table["gain"] > 0)
        if name == "bm"
        else table.drop(columns="age")
    )
    return with_gaps(table, 0.05), y


def outputs(model, X):
    """What a model says about rows, as flat numbers."""
    methods = ("transform", "score_samples", "predict_proba", "reconstruction_error")
    results = [getattr(model, name)(X) for name in methods if hasattr(model, name)]
    if isinstance(model, boltzkit.DBNRegressor):
        results.append(model.predict(X))
    return np.column_stack(results)
