"""Inverse Ising problems: planted graphs, the coverage of errors, and recordings of spikes."""

import numpy as np
from common import arguments, cpu_timed
from scipy.io import loadmat
from sklearn.linear_model import LogisticRegression

from boltzkit import RBM, BoltzmannMachine
from boltzkit.recipes import heuristics

N_NODES = 30
# The mean degree, the range of the couplings' sizes, and the share of them that are negative.
PLANTED = {
    "mixed": (3, (0.2, 0.5), 0.5),
    "strong": (3, (0.4, 0.7), 0.5),
    "magnet": (3, (0.3, 0.6), 0),
    "dense": (6, (0.15, 0.35), 0.5),
    "weak": (3, (0.05, 0.25), 0.5),
}


def planted(name, seed, n_rows=2000, size=N_NODES):
    (degree, sizes, negative), rng = PLANTED[name], np.random.default_rng(seed)
    half = rng.uniform(*sizes, (size, size)) * np.where(rng.random((size, size)) < negative, -1, 1)
    half = np.triu(half * (rng.random((size, size)) < degree / (size - 1)), 1)
    model = BoltzmannMachine.from_parameters(
        half + half.T, rng.normal(0, 0.1, size), visible="spin"
    )
    return half + half.T, model.sample(n_rows, random_state=seed, n_sweeps=200)


def lasso(X, gamma=0.25):
    """Node-wise logistic lasso with the extended BIC, as IsingFit has it: both nodes must agree."""
    n_rows, size = X.shape
    found = np.zeros((size, size), bool)
    for node in range(size):
        others, y, best = np.arange(size) != node, X[:, node], np.inf
        x = (X[:, others] - X[:, others].mean(0)) / X[:, others].std(0)
        for penalty in np.abs(y @ x).max() / 2 * np.geomspace(1, 0.01, 30):
            fit = LogisticRegression(alpha=penalty, l1_ratio=1, solver="newton-cd-gram").fit(x, y)
            is_used = fit.coef_[0] != 0
            deviance = 2 * np.logaddexp(0, -y * fit.decision_function(x)).sum()
            score = deviance + is_used.sum() * (np.log(n_rows) + 2 * gamma * np.log(size - 1))
            if score < best:
                best, found[node, others] = score, is_used
    return found & found.T


def edges(options, n_graphs=5):
    for name in PLANTED:
        scores = []
        for seed in range(n_graphs):
            couplings, X = planted(name, seed)
            own = BoltzmannMachine(select_edges=True, n_updates=50, **options.parameters).fit(X)
            found, true = np.array([own.couplings_ != 0, lasso(X)]), couplings != 0
            scores.append(2 * (found & true).sum((1, 2)) / (found.sum((1, 2)) + true.sum()))
        print("{}: F1 {:.3f}; lasso {:.3f}".format(name, *np.mean(scores, 0)), flush=True)


def coverage(options):
    for rule, size, n_rows, n_graphs in (
        ("exact", 12, 2000, 20),
        ("pcd", 30, 2000, 2),
        ("pcd", 30, 20_000, 2),
        ("pseudo_likelihood", 30, 2000, 3),
    ):
        for name in ("mixed", "magnet"):
            misses = []
            for seed in range(n_graphs):
                couplings, X = planted(name, seed, n_rows, size)
                model, pairs = (
                    BoltzmannMachine(rule=rule, **options.parameters),
                    np.triu_indices(size, 1),
                )
                miss = model.fit(X).couplings_ - couplings
                misses.extend(np.abs(miss[pairs]) / model.coupling_errors(X)[pairs])
            shares = (f"{np.mean(np.array(misses) < z):.1%}" for z in (1, 1.96))
            print(
                f"{rule}, {size} x {n_rows}, {name}: within 1 and 1.96 errors:", *shares, flush=True
            )


def decay(options):
    couplings, X = planted("mixed", 0, 20_000)
    for is_cubic in (False, True):
        heuristics.active = heuristics.Heuristics(cubic_decay=is_cubic)
        miss = BoltzmannMachine(**options.parameters).fit(X).couplings_ - couplings
        spread = miss[np.triu_indices(N_NODES, 1)].std()
        print(f"cubic_decay={is_cubic}: couplings are {spread:.4f} off")


def recording(options):
    """The training repeats and the held-out ones, as [repeat, bin, cell]."""
    path = options.data / "spikes" / "salamander_retina.mat"
    repeats = np.asarray(loadmat(path)["bint"], np.uint8).transpose(0, 2, 1)
    repeats = repeats[np.random.default_rng(0).permutation(len(repeats))]
    return (
        (repeats[:178], repeats[178:238]) if options.validation else (repeats[:238], repeats[238:])
    )


def newton(options):
    X = recording(options)[0].reshape(-1, 160)
    BoltzmannMachine(rule="exact").fit(X[:, :3])
    for n_cells in (15, 20):
        model = BoltzmannMachine(rule="exact", **options.parameters)
        seconds = cpu_timed(lambda: model.fit(X[:, :n_cells]))[1]
        print(
            f"{n_cells} cells: {seconds:.2f} s, {len(model.history_['update'])} steps", flush=True
        )


def moments(X):
    X = X.astype(np.float32)
    means = X.mean(0, float)
    return means, (X.T @ X / len(X) - np.outer(means, means))[np.triu_indices(len(means), 1)]


def retina(options, n_chains=100_000):
    train, test = recording(options)
    X, X_test = train.reshape(-1, 160), test.reshape(-1, 160)
    # The noise of a figure over the held-out repeats follows from its spread between repeats.
    spreads = [np.std(x, 0) for x in zip(*map(moments, np.vstack([train, test])), strict=True)]
    noise = [np.sqrt(np.mean(x**2) / len(test)) for x in spreads]

    def misses(rows):
        pairs = zip(moments(rows), moments(X_test), noise, strict=True)
        ratios = (np.sqrt(np.mean((x - y) ** 2)) / z for x, y, z in pairs)
        return "means {:.2f} and covariances {:.2f} times the noise".format(*ratios)

    print(f"Training rows: {misses(X)}")
    for name, model in (
        ("Independent", BoltzmannMachine(n_updates=0, random_state=0)),
        ("Pairwise", BoltzmannMachine(**options.parameters)),
        ("RBM", RBM(**options.parameters)),
    ):
        seconds = cpu_timed(lambda: model.fit(X))[1]
        looks = [model.sample(n_chains, n_sweeps=100, random_state=0)]
        for _ in range(9):
            looks.append(model.gibbs(looks[-1], 20))
        samples = np.vstack(looks)
        print(
            f"{name}: {seconds:.0f} s; {model.log_likelihood(X_test)}; {misses(samples)}",
            flush=True,
        )


if __name__ == "__main__":
    cases = {x.__name__: x for x in (edges, coverage, decay, newton, retina)}
    options = arguments(__doc__, list(cases))
    for name in options.cases:
        cases[name](options)
