"""Deep networks on MNIST."""

import numpy as np
from common import arguments, density_set, mnist, timed

from boltzkit import DBM, DBN, DBNAutoencoder, DBNClassifier


def error(options, **parameters):
    X, y, X_test, y_test = mnist(options.data, options.validation)
    model = DBNClassifier(**{"hidden_sizes": (500, 500, 2000)} | parameters | options.parameters)
    return f"{100 * (1 - model.fit(X, y).score(X_test, y_test)):.2f}% error"


def autoencoder(options):
    X, _, X_test, _ = mnist(options.data, options.validation)
    model = DBNAutoencoder(**{"hidden_sizes": (1000, 500, 250, 30)} | options.parameters).fit(X)
    squares = np.square(model.inverse_transform(model.transform(X_test)) - X_test)
    return f"squared error {squares.sum(1).mean():.3f} an image"


def bound(options, kind, **parameters):
    train, test = density_set(options.data, "mnist", options.validation)
    return str(kind(**parameters | options.parameters).fit(train).log_likelihood(test))


CASES = {
    "backprop": error,
    "greedy": lambda options: error(options, fine_tune="wake_sleep", n_fine_tune_updates=0),
    "wake-sleep": lambda options: error(options, fine_tune="wake_sleep"),
    "autoencoder": autoencoder,
    "dbn": lambda options: bound(options, DBN, hidden_sizes=(500, 2000)),
    "dbm": lambda options: bound(options, DBM, hidden_sizes=(500, 1000)),
}


def main():
    options = arguments(__doc__, CASES)
    for case in options.cases:
        result, seconds = timed(lambda: CASES[case](options))
        print(f"{case}: {result}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
