"""Deep networks on MNIST."""

import numpy as np
from common import arguments, cpu_timed, density_set, mnist, timed

from boltzkit import DBM, DBN, DBNAutoencoder, DBNClassifier


def error(options, fine_tune, **parameters):
    X, y, X_test, y_test = mnist(options.data, options.validation)

    def percent(**more):
        own = {"hidden_sizes": (500, 500, 2000)} | parameters | options.parameters | more
        model = DBNClassifier(fine_tune=fine_tune, **own)
        return f"{100 * (1 - model.fit(X, y).score(X_test, y_test)):.2f}%"

    if fine_tune != "wake_sleep":
        return f"{percent()} error"
    return f"{percent()} error, {percent(n_fine_tune_updates=0)} before wake-sleep"


def autoencoder(options):
    X, _, X_test, _ = mnist(options.data, options.validation)
    model = DBNAutoencoder(**{"hidden_sizes": (1000, 500, 250, 30)} | options.parameters).fit(X)
    squares = np.square(model.inverse_transform(model.transform(X_test)) - X_test)
    return f"squared error {squares.sum(1).mean():.3f} an image"


def bound(options, kind, **parameters):
    train, test = density_set(options.data, "mnist", options.validation)
    model, seconds = cpu_timed(lambda: kind(**parameters | options.parameters).fit(train))
    live = (model.transform(test).std(0) > 0.01).mean()
    estimate = model.log_likelihood(test)
    return f"{estimate}; {live:.0%} of the top layer varies; fit {seconds:.0f} CPU s"


CASES = {
    "backprop": lambda options: error(options, "backprop"),
    "wake-sleep": lambda options: error(options, "wake_sleep"),
    "generative": lambda options: error(options, "wake_sleep", label_weight=1),
    "autoencoder": autoencoder,
    "dbn": lambda options: bound(
        options, DBN, hidden_sizes=(500, 2000), n_updates=12_000, n_sweeps=5
    ),
    "dbm": lambda options: bound(
        options, DBM, hidden_sizes=(500, 1000), n_updates=16_000, n_sweeps=5
    ),
}


def main():
    options = arguments(__doc__, CASES)
    for case in options.cases:
        result, seconds = timed(lambda: CASES[case](options))
        print(f"{case}: {result}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
