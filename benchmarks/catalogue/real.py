"""RBMs of real-valued columns, from arrays and from data frames."""

from functools import cache, partial

import pandas as pd
import peers
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import softplus

import boltzkit

from . import baselines


def _rectified(field):
    """A normal law that is cut off below zero, by its quantile function."""
    above = torch.rand_like(field) * torch.special.ndtr(field)
    return (field - torch.special.ndtri(above.clamp_(min=1e-30))).relu_()


def _rectified_sweep(weights, a, b, states):
    hidden = _rectified(torch.addmm(b, states, weights))
    return (baselines.normal(torch.addmm(a, hidden, weights.T)),)


def _fit_rectified(X, n_hidden, n_updates, batch_size):
    """learnergy's ReLU machine draws no noise and has no density, so it is no peer for this."""

    def mean(x):
        z = torch.addmm(b, x, weights)
        return z + (2 / torch.pi) ** 0.5 / torch.special.erfcx(-z / 2**0.5)

    weights, rate = 0.01 * torch.randn(X.shape[1], n_hidden), 0.005 / batch_size
    a, b = torch.zeros(X.shape[1]), torch.zeros(n_hidden)
    for data in baselines.batches(X, batch_size, n_updates):
        (model,) = _rectified_sweep(weights, a, b, data)
        seen, drawn = mean(data), mean(model)
        weights.addmm_(data.T, seen, alpha=rate).addmm_(model.T, drawn, alpha=-rate)
        a += rate * (data - model).sum(0)
        b += rate * (seen - drawn).sum(0)
        squares, basis = torch.linalg.eigh(weights.T @ weights)  # Z is finite while these are < 1.
        weights = weights @ (basis * (0.998 / squares.clamp(min=0.998)).sqrt() @ basis.T)


def jobs(data):
    def fit(hidden):
        choices = {"rule": "cd", "optimizer": "sgd", "batch_size": data.batch_size}
        model = boltzkit.RBM(data.n_hidden, hidden=hidden, n_updates=data.n_updates, **choices)
        return peers.normalised(model.fit(data.training))

    ours = cache(fit)
    if data.n_rows is None:
        sizes = data.n_hidden, data.batch_size, data.epochs
        yield (
            "real RBM.fit, cd, binary hidden",
            partial(fit, "binary"),
            {"learnergy": lambda: peers.learnergy_fit("VarianceGaussianRBM", data.dense, *sizes)},
        )
        yield (
            "real RBM.fit, cd, relu hidden",
            partial(fit, "relu"),
            {
                "torch": lambda: _fit_rectified(
                    data.dense, data.n_hidden, data.n_updates, data.batch_size
                )
            },
        )

    @cache
    def arrays(hidden="binary"):
        return ours(hidden).weights_, ours(hidden).visible_bias_, ours(hidden).hidden_bias_

    plain = cache(lambda hidden="binary": baselines.tensors(*arrays(hidden)))

    def sweep(states):
        return baselines.rbm_sweep(*plain(), states, baselines.normal)

    def energy():
        weights, a, b = plain()
        x = (data.dense - 0.1) / 1.3
        return (x - a).square().sum(1) / 2 - softplus(torch.addmm(b, x, weights)).sum(1)

    frame = cache(lambda: pd.DataFrame(data.X).add_prefix("c"))
    whole = cache(lambda: pd.DataFrame(data.training).add_prefix("c"))
    of_frames = cache(lambda: boltzkit.RBM(data.n_hidden, n_updates=50).fit(whole()))
    scaled = cache(
        lambda: make_pipeline(StandardScaler().fit(whole()), peers.sklearn_model(*arrays()))
    )
    yield (
        "real RBM.transform, data frame",
        lambda: of_frames().transform(frame()),
        {"sklearn": lambda: scaled().transform(frame())},
    )
    yield "real RBM.score_samples", lambda: ours("binary").score_samples(data.X), {"torch": energy}
    for hidden, step in (
        ("binary", sweep),
        ("relu", lambda x: _rectified_sweep(*plain("relu"), x)),
    ):
        yield (
            f"real RBM.sample, {hidden} hidden",
            lambda hidden=hidden: ours(hidden).sample(data.n_few, n_sweeps=200),
            {"torch": lambda step=step: baselines.repeated(step, torch.tensor(data.few), 200)},
        )
    yield (
        "real RBM.impute",
        lambda: ours("binary").impute(data.gappy),
        {"torch": lambda: baselines.impute(data.gappy, sweep)},
    )
