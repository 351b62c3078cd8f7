"""The binary RBM."""

import pickle
from functools import cache, partial

import numpy as np
import peers
import torch
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neural_network import BernoulliRBM

import boltzkit

from . import baselines


def jobs(data):
    if data.n_rows is None:
        yield from _training(data)
    yield from _using(data)


def _training(data):
    def ours(n_updates=None, **choices):
        budget = {"n_updates": n_updates or data.n_updates, "batch_size": data.batch_size}
        choices = (
            {"optimizer": "sgd", "sampler": "gibbs", "n_sweeps": 1, "random_state": 0}
            | budget
            | choices
        )
        return boltzkit.RBM(data.n_hidden, **choices)

    def sklearn():
        return BernoulliRBM(
            data.n_hidden, learning_rate=0.05, batch_size=data.batch_size, n_iter=data.epochs
        )

    def rbms(n_updates, n_sweeps, **options):
        sizes = data.n_hidden, n_updates, data.batch_size, n_sweeps
        return peers.rbms_fit(data.dense, *sizes, 0.05, **options)

    def learnergy():
        return peers.learnergy_fit("RBM", data.dense, data.n_hidden, data.batch_size, data.epochs)

    yield (
        "RBM.fit, pcd",
        lambda: ours().fit(data.X),
        {"sklearn": lambda: sklearn().fit(data.X), "rbms": lambda: rbms(data.n_updates, 1)},
    )
    yield "RBM.fit, cd", lambda: ours(rule="cd").fit(data.X), {"learnergy": learnergy}
    short = 30 if data.name == "wide" else 200
    for optimizer, theirs in (("sgd", torch.optim.SGD), ("auto", torch.optim.RMSprop)):
        step = {"optimizer": optimizer, "sampler": "gibbs" if optimizer == "sgd" else "jumps"}
        yield (
            f"RBM.fit, pcd of 10 sweeps, {optimizer}",
            lambda step=step: ours(short, n_sweeps=10, **step).fit(data.X),
            {"rbms": partial(rbms, short, 10, optimizer=theirs)},
        )
    yield (
        "RBM.fit, mse",
        lambda: ours(rule="mse").fit(data.X),
        {
            "torch": lambda: baselines.fit_tied_autoencoder(
                data.dense, data.n_hidden, data.n_updates, data.batch_size
            )
        },
    )
    mine, theirs = cache(ours), cache(sklearn)
    batch = cache(lambda: data.X[: data.batch_size])
    yield (
        "RBM.partial_fit, one batch",
        lambda: mine().partial_fit(batch()),
        {"sklearn": lambda: theirs().partial_fit(batch())},
    )


def _using(data):
    @cache
    def ours():
        model = boltzkit.RBM(data.n_hidden, n_updates=300, random_state=0)
        return peers.normalised(model.fit(data.training))

    arrays = cache(lambda: (ours().weights_, ours().visible_bias_, ours().hidden_bias_))
    plain = cache(lambda: baselines.tensors(*arrays()))
    sklearn = cache(lambda: peers.sklearn_model(*arrays()))
    rbms = cache(lambda: peers.rbms_model(*arrays()))
    hidden = cache(lambda: ours().transform(data.X))

    def sweep(states):
        return baselines.rbm_sweep(*plain(), states)

    yield (
        "RBM.transform",
        lambda: ours().transform(data.X),
        {"sklearn": lambda: sklearn().transform(data.X)},
    )
    yield (
        "RBM.inverse_transform",
        lambda: ours().inverse_transform(hidden()),
        {"torch": lambda: baselines.forward([(plain()[0].T, plain()[1])], torch.tensor(hidden()))},
    )
    energies = {
        "sklearn": lambda: sklearn()._free_energy(data.X),
        "rbms": lambda: rbms().compute_energy_visibles(data.dense),
    }
    for method in ("free_energy", "score_samples", "score", "log_likelihood"):
        yield f"RBM.{method}", lambda name=method: getattr(ours(), name)(data.X), energies
    yield (
        "RBM.pseudo_log_likelihood",
        lambda: ours().pseudo_log_likelihood(data.few),
        {"torch": lambda: baselines.flip_scores(*plain(), torch.tensor(data.few))},
    )

    def chains(n_sweeps):
        return {
            "sklearn": lambda: peers.sklearn_gibbs(sklearn(), data.few, n_sweeps),
            "rbms": lambda: peers.rbms_gibbs(rbms(), data.few, n_sweeps),
        }

    for n in (1, 100):
        yield f"RBM.gibbs, {n} sweeps", lambda n=n: ours().gibbs(data.few, n), chains(n)
    yield "RBM.sample", lambda: ours().sample(data.n_few, n_sweeps=200), chains(200)
    yield (
        "RBM.impute",
        lambda: ours().impute(data.gappy),
        {"torch": lambda: baselines.impute(data.gappy, sweep)},
    )
    if data.n_rows is not None:
        yield (
            "RBM.mutation_scores",
            lambda: ours().mutation_scores(data.few[0]),
            {"torch": lambda: baselines.flip_scores(*plain(), torch.tensor(data.few))},
        )
        return
    yield (
        "RBM.log_partition, 100 steps",
        lambda: peers.our_annealing(ours(), 128, 100),
        {"rbms": lambda: peers.rbms_anneal(rbms(), 128, 100)},
    )
    if data.name in ("small", "sparse"):
        yield from _once_a_model(data, ours, arrays, sklearn, rbms, sweep)


def _once_a_model(data, ours, arrays, sklearn, rbms, sweep):
    def diagnose():
        """Samples, the chains that time the mixing, their moments and their nearest rows."""
        samples = baselines.repeated(sweep, data.dense[:200], 1000).numpy()
        baselines.repeated(sweep, data.dense[:256], 500)
        return np.cov(samples.T), np.cov(data.X.T), pairwise_distances_argmin_min(samples, data.X)

    def with_pickle():
        (data.folder / "peer").write_bytes(pickle.dumps(sklearn()))
        return pickle.loads((data.folder / "peer").read_bytes())

    def save_and_load():
        ours().save(data.folder / "model")
        return boltzkit.load(data.folder / "model")

    yield "RBM.diagnose", lambda: ours().diagnose(data.X, n_samples=200), {"torch": diagnose}
    yield "RBM.encode", lambda: ours().encode(data.X), {"numpy": lambda: np.nan_to_num(data.X)}
    yield "RBM.save and load", save_and_load, {"pickle": with_pickle}
    yield (
        "RBM.save and load, with chains",
        save_and_load,
        {
            "rbms": lambda: peers.rbms_save_and_load(
                rbms(), data.dense[:64], data.folder / "peer.h5"
            )
        },
    )
    yield (
        "RBM.from_parameters",
        lambda: boltzkit.RBM.from_parameters(*arrays()),
        {"learnergy": lambda: peers.learnergy_model(*arrays())},
    )
