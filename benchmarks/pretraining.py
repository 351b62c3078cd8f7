"""Pre-training rules on MNIST with a 200-100 stack: mean and deviation over three seeds."""

import numpy as np
from common import arguments, mnist

from boltzkit import DBN, DBNClassifier

CASES = {
    "none": {"n_updates": 0},
    "cd": {"rule": "cd"},
    "cross_entropy": {"rule": "cross_entropy"},
    "mse": {"rule": "mse"},
    "hybrid": {"rule": ["cd", "mse"]},
}


def main():
    options = arguments(__doc__, CASES)
    X, y, X_test, y_test = mnist(options.data, options.validation)
    print("rule: squared error an image | % error with all labels | % error with 1,000")
    for case in options.cases:
        results = []
        for seed in range(3):
            shared = {"hidden_sizes": (200, 100), "n_updates": 1500, "batch_size": 128}
            shared |= CASES[case] | options.parameters | {"random_state": seed}
            stack = DBN(**shared).fit(X)
            squares = np.square(stack.inverse_transform(stack.transform(X_test)) - X_test)
            many = DBNClassifier(n_fine_tune_updates=6000, **shared).fit(X, y)
            few = DBNClassifier(n_fine_tune_updates=1000, **shared).fit(
                X[:1000], y[:1000], X_unlabeled=X[1000:]
            )
            results.append(
                [squares.sum(1).mean(), *(100 - 100 * x.score(X_test, y_test) for x in (many, few))]
            )
        pairs = zip(np.mean(results, 0), np.std(results, 0, ddof=1), strict=True)
        print(
            f"{case}:",
            " | ".join(f"{mean:.2f} +/- {spread:.2f}" for mean, spread in pairs),
            flush=True,
        )


if __name__ == "__main__":
    main()
