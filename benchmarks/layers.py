"""Whether every layer earns its place: features that vary, round trips, and stacks on tables.

A case is `live`, `round-trip` or `supervised`, or one of them on one set, such as `live:penguins`.
"""

import warnings

import numpy as np
import pandas as pd
import torch
from common import arguments, cpu_timed, density_set
from sklearn import datasets, ensemble, metrics
from sklearn.model_selection import train_test_split
from tables import FILES, table

import boltzkit
from boltzkit import DBM, DBN, RBM, DBNClassifier, DBNRegressor
from boltzkit.sampling import mean_field

LEAST_DEVIATION, N_LABELS = 0.01, 200
TARGETS = {
    "mlc_churn": "churn",
    "concrete": "compressive_strength",
    "adult": 14,
    "diamonds": "price",
}


def parted(rows, options):
    """Three quarters for training. With `--validation`, those are parted again."""
    train, test = train_test_split(rows, random_state=0)
    return train_test_split(train, random_state=0) if options.validation else (train, test)


def rows_of(name, options):
    if name == "digits":
        return parted(datasets.load_digits().data > 7, options)
    if name == "WW":
        path = options.data / "proteins" / "WW_domain_MSA.fasta.gz"
        return parted(list(boltzkit.read(path)), options)
    if name in FILES:
        return parted(table(options.data, name), options)
    return density_set(options.data, name, options.validation)


def hidden_layers(model, X):
    """The means of each hidden layer, of which a default model has one or two."""
    if isinstance(model, RBM):
        return [model.transform(X)]
    if isinstance(model, DBN):
        return [model.to_torch()[:2](torch.tensor(model.encode(X))).detach(), model.transform(X)]
    fitted = model._model
    states = fitted.states(torch.cat(list(fitted.rows(X).chunks(1))))
    found = mean_field.infer(fitted.body.machine, states, fitted.body.bottom.find_base().mean)
    return [found.means[1], model.transform(X)]


def live(name, options):
    train, test = rows_of(name, options)
    for kind in (RBM, DBN, DBM):
        model, seconds = cpu_timed(lambda: kind(**options.parameters).fit(train))
        deviations = [np.asarray(layer).std(0) for layer in hidden_layers(model, test)]
        shares = (f"{(x > LEAST_DEVIATION).mean():.0%} of {len(x)}" for x in deviations)
        yield f"{kind.__name__} {', '.join(shares)} ({seconds:.0f} s)"


def round_trip(name, options):
    train, test = rows_of(name, options)
    model, seconds = cpu_timed(lambda: DBM(**options.parameters).fit(train))
    errors = model.inverse_transform(model.transform(test)) - test
    yield f"{np.square(errors).mean() / test.var(0).mean():.3f} of the variance ({seconds:.0f} s)"


def supervised(name, options):
    frame = boltzkit.read(options.data / "tables" / FILES[name]).rename(columns=str)
    target = str(TARGETS[name])
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    (X, y), (X_test, y_test) = ((x.drop(columns=target), x[target]) for x in parted(frame, options))
    is_class = isinstance(y.dtype, pd.CategoricalDtype)
    stack = DBNClassifier if is_class else DBNRegressor
    trees = ensemble.HistGradientBoostingClassifier
    trees = trees if is_class else ensemble.HistGradientBoostingRegressor

    def score(model):
        if is_class:
            return metrics.roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
        return model.score(X_test, y_test)

    for n in (len(X), N_LABELS):
        model, rest = stack(**options.parameters), X[n:] if n < len(X) else None
        _, seconds = cpu_timed(lambda: model.fit(X[:n], y[:n], X_unlabeled=rest))
        peer = trees(random_state=0).fit(X[:n], y[:n])
        yield f"{n:,} labels {score(model):.3f}, trees {score(peer):.3f} ({seconds:.0f} s)"


JOBS = {
    "live": (live, ("digits", "WW", *FILES)),
    "round-trip": (round_trip, ("digits", "nltcs", "mushrooms")),
    "supervised": (supervised, tuple(TARGETS)),
}


def main():
    every = [f"{job}:{name}" for job, (_, names) in JOBS.items() for name in names]
    options = arguments(__doc__, [*JOBS, *every])
    warnings.simplefilter("ignore")
    for case in every:
        job, name = case.split(":")
        if job in options.cases or case in options.cases:
            print(f"{case}:", "; ".join(JOBS[job][0](name, options)), flush=True)


if __name__ == "__main__":
    main()
