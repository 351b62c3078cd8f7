"""Held-out log-likelihood of the RBM. Only `n_hidden` is given, except for the MNIST budgets."""

import numpy as np
from common import BINARY_SETS, arguments, cpu_timed, density_set
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from boltzkit import RBM

CASES = {name: {} for name in ("digits", *BINARY_SETS, "genomes")} | {
    "caltech": {"n_hidden": 500},
    "mnist": {"n_hidden": 500, "n_updates": 6000, "batch_size": 256, "n_sweeps": 10},
    "mnist-long": {"n_hidden": 500, "n_updates": 20_000},
}


def cluster_shares(data, samples):
    """Of five k-means clusters on the data's first two principal components."""
    clusters = make_pipeline(PCA(2, random_state=0), KMeans(5, n_init=10, random_state=0)).fit(data)
    for name, rows in (("data", data), ("samples", samples)):
        print(
            f"    shares in the {name}:",
            (np.bincount(clusters.predict(rows), minlength=5) / len(rows)).round(2),
        )


def main():
    options = arguments(__doc__, CASES)
    # This loads the kernels, those that only a search for modes needs too.
    RBM(128, n_updates=400, n_sweeps=2).fit(density_set(options.data, "digits")[0])
    for case in options.cases:
        train, test = density_set(options.data, case.split("-")[0], options.validation)
        model = RBM(**CASES[case] | options.parameters)
        _, fitting = cpu_timed(lambda: model.fit(train))
        estimate, scoring = cpu_timed(lambda: model.log_likelihood(test))
        chosen = model.settings_
        print(
            f"{case}: {estimate}; fit {fitting:.1f} CPU s, score {scoring:.0f}; {chosen.n_updates} "
            "updates "
            f"at {chosen.learning_rate:.3f}, rows x l1 = {chosen.l1 * len(train):.1f}, "
            f"rows x l2 = {chosen.l2 * len(train):.1f}",
            flush=True,
        )
        if case == "genomes":
            cluster_shares(train, model.sample(2000))
        if options.validation:
            trials = zip(
                model.history_["stage"], model.history_.get("held_out_score", ()), strict=False
            )
            print("   ", *(f"{name.split('trying')[1]}: {x:.2f};" for name, x in trials if x == x))


if __name__ == "__main__":
    main()
