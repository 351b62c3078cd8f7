"""The deep models, each with two hidden layers."""

from functools import cache, partial

import numpy as np
import peers
import torch
from sklearn.neural_network import MLPClassifier, MLPRegressor

import boltzkit

from . import baselines


def jobs(data):
    sizes = data.n_hidden, data.n_hidden // 2
    for group in (_deep_machine, _belief_net, _supervised, _autoencoder):
        for name, ours, theirs in group(data, sizes):
            if data.n_rows is None or ".fit" not in name:
                yield name, ours, theirs


def _textbook(data, **choices):
    return {
        "optimizer": "sgd",
        "sampler": "gibbs",
        "batch_size": data.batch_size,
        "random_state": 0,
    } | choices


def _fitted(kind, sizes, data):
    return peers.normalised(kind(sizes, n_updates=200, random_state=0).fit(data.training))


def _deep_machine(data, sizes):
    ours = cache(lambda: _fitted(boltzkit.DBM, sizes, data))
    plain = cache(lambda: [baselines.tensors(*x) for x in (ours().weights_, ours().biases_)])
    some, top = (
        cache(lambda: data.dense[: 10 * data.n_few]),
        cache(lambda: ours().transform(some())),
    )

    def chains(n_sweeps):
        start = [torch.tensor(data.few), None, torch.zeros(len(data.few), sizes[1])]
        return baselines.repeated(partial(baselines.deep_sweep, *plain()), start, n_sweeps)

    def downward():
        (first, second), (a, b, _) = plain()
        given = torch.addmm(b, torch.tensor(top()), second.T)
        visible = a.sigmoid().expand(len(given), -1)
        for _ in range(30):
            middle = torch.addmm(given, visible, first).sigmoid_()
            visible = torch.addmm(a, middle, first.T).sigmoid_()

    n = 20 if data.name == "wide" else 200
    joint_only = _textbook(data, n_updates=n, n_sweeps=5, pretrain=False)
    yield (
        "DBM.fit, 5 sweeps",
        lambda: boltzkit.DBM(sizes, **joint_only).fit(data.X),
        {"torch": lambda: baselines.fit_deep_machine(data.dense, sizes, n, data.batch_size, 5)},
    )
    inference = {"torch": lambda: baselines.mean_field(*plain(), some(), 30)}
    yield "DBM.transform", lambda: ours().transform(some()), inference
    yield "DBM.score_samples", lambda: ours().score_samples(some()), inference
    yield "DBM.inverse_transform", lambda: ours().inverse_transform(top()), {"torch": downward}
    yield "DBM.gibbs", lambda: ours().gibbs(data.few, 100), {"torch": lambda: chains(150)}
    yield (
        "DBM.sample",
        lambda: ours().sample(data.n_few, n_sweeps=200),
        {"torch": lambda: chains(200)},
    )
    yield (
        "DBM.impute",
        lambda: ours().impute(data.gappy),
        {"torch": lambda: chains(baselines.N_CHAINS * 88)},
    )


def _layers(model):
    linear = [x for x in model.to_torch().modules() if isinstance(x, torch.nn.Linear)]
    return [(x.weight.detach().T, x.bias.detach()) for x in linear]


def _belief_net(data, sizes):
    ours = cache(lambda: _fitted(boltzkit.DBN, sizes, data))
    layers, top = cache(lambda: _layers(ours())), cache(lambda: ours().transform(data.X))
    down = cache(lambda: [torch.zeros(len(weights)) for weights, _ in layers()])
    some = cache(lambda: data.dense[: 2 * data.n_few])

    def backward(x, depth):
        return baselines.forward([(layers()[i][0].T, down()[i]) for i in range(depth)][::-1], x)

    def sample():
        sweep = partial(baselines.rbm_sweep, layers()[1][0], down()[1], layers()[1][1])
        return backward(baselines.repeated(sweep, torch.zeros(data.n_few, sizes[0]), 200), 1)

    def fit():
        choices = _textbook(data, rule="cd", n_updates=data.n_updates)
        return boltzkit.DBN(sizes, **choices).fit(data.X)

    yield (
        "DBN.fit, cd",
        fit,
        {
            "learnergy": lambda: peers.learnergy_stack(
                data.dense, sizes, data.batch_size, data.epochs
            )
        },
    )
    yield (
        "DBN.transform",
        lambda: ours().transform(data.X),
        {"torch": lambda: baselines.forward(layers(), data.dense)},
    )
    yield (
        "DBN.inverse_transform",
        lambda: ours().inverse_transform(top()),
        {"torch": lambda: backward(torch.tensor(top()), 2)},
    )
    yield (
        "DBN.score_samples",
        lambda: ours().score_samples(some()),
        {"torch": lambda: baselines.belief_bound(layers(), down(), some(), 32)},
    )
    yield "DBN.sample", lambda: ours().sample(data.n_few, n_sweeps=200), {"torch": sample}


def _supervised(data, sizes):
    @cache
    def target(kind):
        y = data.training[:, :6] @ np.arange(6, dtype=np.float32)
        return y.astype(int) % 5 if kind == "DBNClassifier" else y

    def ours(kind, n_updates):
        budget = {"n_updates": 0, "n_fine_tune_updates": n_updates, "batch_size": data.batch_size}
        model = getattr(boltzkit, kind)(sizes, dropout=0.0, **budget)
        return model.fit(data.training, target(kind))

    def theirs(kind, epochs):
        network = MLPClassifier if kind == "DBNClassifier" else MLPRegressor
        budget = {"batch_size": data.batch_size, "max_iter": epochs, "n_iter_no_change": epochs}
        model = network(hidden_layer_sizes=sizes, activation="logistic", **budget)
        return model.fit(data.training, target(kind))

    mine, other = cache(partial(ours, n_updates=50)), cache(partial(theirs, epochs=1))
    for kind, methods in (
        ("DBNClassifier", ("predict", "predict_proba", "score")),
        ("DBNRegressor", ("predict",)),
    ):
        yield (
            f"{kind}.fit, fine-tuning",
            lambda kind=kind: ours(kind, data.n_updates),
            {"sklearn": lambda kind=kind: theirs(kind, data.epochs)},
        )
        for method in methods:

            def call(model, kind=kind, method=method):
                y = [target(kind)[: data.n_rows]] if method == "score" else []
                return getattr(model(kind), method)(data.X, *y)

            yield f"{kind}.{method}", partial(call, mine), {"sklearn": partial(call, other)}


def _autoencoder(data, sizes):
    def fit(n_updates):
        budget = {"n_updates": 0, "n_fine_tune_updates": n_updates, "batch_size": data.batch_size}
        return boltzkit.DBNAutoencoder(sizes, **budget).fit(data.training)

    ours, n = cache(lambda: fit(50)), 50 if data.name == "wide" else 500
    layers, code = cache(lambda: _layers(ours())), cache(lambda: ours().transform(data.X))
    yield (
        "DBNAutoencoder.fit, fine-tuning",
        lambda: fit(n),
        {"torch": lambda: baselines.fit_autoencoder(data.dense, sizes, n, data.batch_size)},
    )
    yield (
        "DBNAutoencoder.transform",
        lambda: ours().transform(data.X),
        {"torch": lambda: baselines.forward(layers()[:2], data.dense)},
    )
    yield (
        "DBNAutoencoder.inverse_transform",
        lambda: ours().inverse_transform(code()),
        {"torch": lambda: baselines.forward(layers()[2:], torch.tensor(code()))},
    )
    yield (
        "DBNAutoencoder.reconstruction_error",
        lambda: ours().reconstruction_error(data.X),
        {"torch": lambda: (baselines.forward(layers(), data.dense) - data.dense).square().sum(1)},
    )
