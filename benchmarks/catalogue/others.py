"""The remaining methods, on two inputs. Their cost follows that of the jobs in the other files."""

import pickle
from functools import cache, partial

import numpy as np
import peers
import torch
from sklearn.neural_network import BernoulliRBM
from torch.nn.functional import softplus

import boltzkit

from . import baselines


def _wake_sleep(X, sizes, n_updates, batch_size):
    """One directed layer under an RBM, by SGD. Biases are the weights of a constant unit."""

    def with_one(x):
        return torch.nn.functional.pad(x, (0, 1), value=1)

    def learn(weights, given, target):
        given = with_one(given)
        weights.addmm_(given.T, target - (given @ weights).sigmoid_(), alpha=rate)

    shapes = (X.shape[1] + 1, sizes[0]), (sizes[0] + 1, X.shape[1]), sizes
    up, down, top = (0.01 * torch.randn(shape) for shape in shapes)
    (a, b), rate = map(torch.zeros, sizes), 0.01 / batch_size
    for batch in baselines.batches(X, batch_size, n_updates):
        wake = baselines.draw(with_one(batch) @ up)
        dream = baselines.repeated(partial(baselines.rbm_sweep, top, a, b), wake, 5)
        for states, sign in ((wake, rate), (dream, -rate)):
            top.addmm_(states.T, torch.addmm(b, states, top).sigmoid_(), alpha=sign)
        learn(down, wake, batch)
        learn(up, baselines.draw(with_one(dream) @ down), dream)


def jobs(data):
    if data.name not in ("small", "sparse"):
        return
    sizes, size = (data.n_hidden, data.n_hidden // 2), data.batch_size
    sgd = {
        "optimizer": "sgd",
        "sampler": "gibbs",
        "batch_size": size,
        "n_sweeps": 5,
        "random_state": 0,
    }
    chunk = cache(lambda: data.X[: 20 * size])

    connected = cache(lambda: boltzkit.BoltzmannMachine(10, n_updates=50).fit(data.X))
    couplings = cache(lambda: baselines.tensors(connected().couplings_, connected().bias_))
    hidden = cache(lambda: connected().transform(data.few[:20]))

    def clamped(rows, before, after):
        rows = np.pad(rows, ((0, 0), (before, after)), constant_values=np.nan)
        return baselines.impute(rows, lambda states: baselines.ising_sweep(*couplings(), states))

    def ising_annealing():
        states = torch.zeros(128, len(couplings()[1]))
        for beta in np.linspace(0, 1, 30):
            states = baselines.ising_sweep(beta * couplings()[0], couplings()[1], states)[0]
            (states @ couplings()[0] * states).sum(1)

    yield (
        "BoltzmannMachine.transform",
        lambda: connected().transform(data.few[:20]),
        {"torch": lambda: clamped(data.few[:20], 0, 10)},
    )
    yield (
        "BoltzmannMachine.inverse_transform",
        lambda: connected().inverse_transform(hidden()),
        {"torch": lambda: clamped(hidden(), data.X.shape[1], 0)},
    )
    yield (
        "BoltzmannMachine.log_partition, 30 steps",
        lambda: peers.our_annealing(connected(), 128, 30),
        {"torch": ising_annealing},
    )
    growing = cache(lambda: boltzkit.BoltzmannMachine(**sgd))
    yield (
        "BoltzmannMachine.partial_fit, 20 batches",
        lambda: growing().partial_fit(chunk()),
        {"torch": lambda: baselines.fit_ising(data.dense, 20, size, 5)},
    )

    deepening = cache(lambda: boltzkit.DBM(sizes, **sgd))
    deep = cache(lambda: boltzkit.DBM(sizes, n_updates=100).fit(data.X))

    def deep_annealing():
        weights, biases = (baselines.tensors(*x) for x in (deep().weights_, deep().biases_))
        states = [torch.zeros(128, len(bias)) for bias in biases]
        for beta in np.linspace(0, 1, 100):
            (states,) = baselines.deep_sweep([beta * x for x in weights], biases, states)
            softplus(torch.addmm(biases[2], states[1], weights[1])).sum(1)
            softplus(torch.addmm(biases[0], states[1], weights[0].T)).sum(1)

    yield (
        "DBM.partial_fit, 20 batches",
        lambda: deepening().partial_fit(chunk()),
        {"torch": lambda: baselines.fit_deep_machine(data.dense, sizes, 20, size, 5)},
    )
    yield (
        "DBM.log_partition, 100 steps",
        lambda: peers.our_annealing(deep(), 128, 100),
        {"torch": deep_annealing},
    )

    tuning = {"rule": "cd", "n_updates": 0, "fine_tune": "wake_sleep", "n_fine_tune_updates": 300}
    net = cache(lambda: boltzkit.DBN(sizes, n_updates=1).fit(data.X))
    yield (
        "DBN.fit, wake-sleep",
        lambda: boltzkit.DBN(sizes, **tuning, **sgd).fit(data.X),
        {"torch": lambda: _wake_sleep(data.dense, sizes, 300, size)},
    )
    yield (
        "DBN.to_torch",
        lambda: net().to_torch(),
        {"torch": lambda: [torch.nn.Linear(*x.shape) for x in net().weights_]},
    )

    def with_checkpoints():
        path, budget = data.folder / "run", sgd | {"n_sweeps": 1, "n_updates": data.n_updates}
        boltzkit.RBM(data.n_hidden, checkpoint=path, **budget).fit(data.X)
        return boltzkit.load(path).resume(data.X)

    def with_pickle():
        model = BernoulliRBM(data.n_hidden, batch_size=size, n_iter=data.epochs).fit(data.X)
        (data.folder / "peer").write_bytes(pickle.dumps(model))
        return pickle.loads((data.folder / "peer").read_bytes())

    yield "RBM.fit with a checkpoint, and resume", with_checkpoints, {"sklearn": with_pickle}
