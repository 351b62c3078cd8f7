"""Filling gaps in tables, and drawing their rows, beside other programs. Times are CPU seconds.

miceforest is used where it is installed, and `quality` needs SDMetrics.
"""

import time
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
import table_peers as peers
from common import arguments
from scipy import stats
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import NearestNeighbors

import boltzkit

_COMPRESSED = (
    "airquality", "bfi", "concrete", "diamonds", "mlc_churn", "mpg", "NMES1988", "planets", "taxis",
    "tips", "titanic",
)  # fmt: skip
FILES = {name: f"{name}.csv.gz" for name in _COMPRESSED} | {
    "votes": "house-votes-84.data",
    "penguins": "penguins.csv",
    "adult": "adult.data.gz",
}
BUNDLED = ("iris", "wine", "breast_cancer", "diabetes", "digits")
DROPPED = {"mpg": ["name"], "taxis": ["pickup", "dropoff"]}
N_ROWS = {"diamonds": 3000, "taxis": 2000, "NMES1988": 2000, "bfi": 1500}
MOST_ROWS, HIDDEN_SHARE, MOST_BOOSTERS = 3000, 0.2, 25
SAMPLED = ("concrete", "diamonds", "mpg", "NMES1988", "penguins", "taxis", "titanic", "adult")
RELATIONS = {
    "taxis": [("pickup_zone", "pickup_borough"), ("dropoff_zone", "dropoff_borough")],
    "adult": [("3", "4")],  # education, and its years
}


def table(folder, name):
    if name in FILES:
        frame = boltzkit.read(folder / "tables" / FILES[name]).drop(columns=DROPPED.get(name, []))
    else:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    frame = frame.sample(N_ROWS[name], random_state=0) if name in N_ROWS else frame
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))


def shortened(frame):
    return frame.sample(MOST_ROWS, random_state=0) if len(frame) > MOST_ROWS else frame


def timed(function, *given):
    began = time.process_time()
    return function(*given), time.process_time() - began


def errors(filled, truth, hidden):
    """The numeric columns' mean RMSE in deviations, and the share of wrong categories."""
    numbers, labels = truth.select_dtypes("number"), peers.labels_of(truth)
    numbers = numbers.columns[numbers.std() > 0]
    scaled = ((filled[numbers] - truth[numbers]) / truth[numbers].std())[hidden[numbers]]
    wrong = (filled[labels].to_numpy() != truth[labels].to_numpy())[hidden[labels].to_numpy(bool)]
    return np.sqrt((scaled**2).mean()).mean(), wrong.mean() if wrong.size else np.nan


def coverage(model, gappy, truth, hidden, n_draws=19):
    """The share of hidden numbers within their 90% intervals, with ties broken at random."""
    names = truth.select_dtypes("number").columns
    cells, rng = hidden[names].to_numpy(bool), np.random.default_rng(0)
    real = truth[names].to_numpy()[cells]
    draws = np.array([x[names].to_numpy()[cells] for x in model.impute(gappy, n_draws, 0)])
    ranks = (draws < real).sum(0) + rng.random(len(real)) * ((draws == real).sum(0) + 1)
    return np.mean(np.abs(ranks / (n_draws + 1) - 0.5) < 0.45) if len(real) else np.nan


def impute(name, truth, seed):
    hidden = truth.notna() & (np.random.default_rng(seed).random(truth.shape) < HIDDEN_SHARE)
    gappy, imputer = truth.mask(hidden), boltzkit.Imputer(random_state=0)
    methods = {
        "boltzkit": imputer.fit_transform, "mean": peers.column_mean, "KNN": peers.neighbours,
        "iterative": peers.iterative, "forest": peers.forest,
    }  # fmt: skip
    n_boosters = pd.get_dummies(truth, drop_first=True).shape[1]
    if find_spec("miceforest") and n_boosters <= MOST_BOOSTERS:
        methods["miceforest"] = peers.mice_forest
    found = {}
    for who, method in methods.items():
        filled, seconds = timed(method, gappy)
        found[who] = *errors(filled, truth, hidden), seconds
    shown = "; ".join(f"{who} {a:.3f} / {b:.3f} ({c:.1f} s)" for who, (a, b, c) in found.items())
    covered = coverage(imputer.model_, gappy, truth, hidden)
    print(f"{name}: {shown}; covered {covered:.3f}", flush=True)
    return pd.DataFrame(found, ["error", "wrong", "seconds"]).T


def summarise(results):
    error, wrong, seconds = (pd.DataFrame([x[part] for x in results]) for part in results[0])
    ratios = (error.boltzkit / error.drop(columns="boltzkit").min(axis=1)).dropna()
    print(
        f"Error over the best peer's: geometric mean {stats.gmean(ratios):.3f}, at most "
        f"{ratios.max():.3f}. Wrong categories: {wrong.boltzkit.mean():.3f}, forest "
        f"{wrong.forest.mean():.3f}. {seconds.boltzkit.sum():.0f} s, forest "
        f"{seconds.forest.sum():.0f} s"
    )


def detection(drawn, real):
    rows = peers.as_categories(pd.concat([drawn, real], ignore_index=True))
    is_drawn = np.arange(len(rows)) < len(drawn)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    classifier = HistGradientBoostingClassifier(max_iter=60)
    return cross_val_score(classifier, rows, is_drawn, cv=folds, scoring="roc_auc").mean()


def nearness(drawn, held_out, train):
    """The samples' mean distance to the nearest training row, over that of held-out rows."""
    numbers, rows = train.select_dtypes("number"), pd.concat([drawn, held_out, train])
    rows[numbers.columns] /= numbers.std().replace(0, 1)
    *others, seen = np.split(pd.get_dummies(rows).to_numpy(float), np.arange(1, 3) * len(drawn))
    index = NearestNeighbors(n_neighbors=1).fit(seen)
    return np.divide(*(index.kneighbors(x)[0].mean() for x in others))


def machine(options):
    return boltzkit.BoltzmannMachine(32, **options.parameters)


def _of_half(rows, method, seed):
    rows = rows.sample(frac=1, random_state=seed)
    train, rest = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    drawn = method(train, len(rest))
    return detection(drawn, rest), nearness(drawn, rest, train)


def synthetic(options, n_splits=5):
    methods = {"boltzkit": lambda x, n: machine(options).fit(x).sample(n), "copula": peers.copula}
    seeds = 100 * options.validation + np.arange(n_splits)
    for name in SAMPLED:
        rows, shown = shortened(table(options.data, name)).dropna(), []
        for who, method in methods.items():
            aucs, distances = np.transpose([_of_half(rows, method, seed) for seed in seeds])
            distance = f"{distances.mean():.3f} +/- {stats.sem(distances):.3f}"
            shown.append(f"{who} AUC {aucs.mean():.3f}, distance {distance}")
        print(f"{name}: {'; '.join(shown)}", flush=True)


def relations(options, n_samples=5000):
    """How often samples keep a value that another column decides in every row."""
    for name, pairs in RELATIONS.items():
        rows = shortened(table(options.data, name)).dropna()
        drawn = machine(options).fit(rows).sample(n_samples)
        for pair in map(list, pairs):
            known = set(rows[pair].itertuples(index=False))
            holds = np.mean([x in known for x in drawn[pair].itertuples(index=False)])
            print(f"{name}, {pair}: holds in {holds:.4f}", flush=True)


def quality(options):
    """SDMetrics' errors on all of adult, where a gap is a category, as in TabDiff."""
    from sdmetrics.reports.single_table import QualityReport

    real = table(options.data, "adult").fillna("?")
    model, fitting = timed(machine(options).fit, real)
    drawn, sampling = timed(model.sample, len(real))
    kinds = {x: "categorical" if x in peers.labels_of(real) else "numerical" for x in real}
    report = QualityReport()
    report.real_correlation_threshold = report.real_association_threshold = 0  # every pair
    report.generate(
        real, drawn, {"columns": {x: {"sdtype": y} for x, y in kinds.items()}}, verbose=False
    )
    shape, trend = 100 * (1 - report.get_properties().Score)
    print(
        f"adult: shape {shape:.2f}%, trend {trend:.2f}%; fit {fitting:.0f} s, draw {sampling:.0f} s"
    )


def ratings(options):
    rng, shape = np.random.default_rng(int(options.validation)), (1000, 1700)
    tastes = rng.normal(size=(shape[0], 5)) @ rng.normal(size=(5, shape[1])) * 0.3
    biases = rng.normal(0, 0.4, (shape[0], 1)) + rng.normal(0, 0.4, shape[1])
    truth = (3.5 + biases + tastes + rng.normal(0, 0.5, shape)).round().clip(1, 5)
    gaps = rng.random(shape) < 0.94
    gappy = np.where(gaps, np.nan, truth)
    filled, seconds = timed(boltzkit.Imputer(random_state=0).fit_transform, gappy)
    centred, of_rows = gappy - np.nanmean(gappy), 0
    for _ in range(10):  # Alternating least squares, with five imagined ratings at the mean.
        of_columns = np.nansum(centred - of_rows, 0) / ((~gaps).sum(0) + 5)
        of_rows = (np.nansum(centred - of_columns, 1) / ((~gaps).sum(1) + 5))[:, None]
    ours, by_biases = (
        np.sqrt(np.mean((x - truth)[gaps] ** 2))
        for x in (filled, np.nanmean(gappy) + of_rows + of_columns)
    )
    print(f"ratings: RMSE {ours:.3f} ({seconds:.0f} s), by biases {by_biases:.3f}")


def pooling(options, n_tables=200, n_rows=300, n_draws=10):
    """Rubin's 95% intervals of a regression, where x and y are missing by the value of z."""
    rng, covered = np.random.default_rng(int(options.validation)), []
    for seed in range(n_tables):  # With one seed, all tables would share their draws' luck.
        z, noise, error = rng.standard_normal((3, n_rows))
        x = 0.5 * z + noise
        rows = np.column_stack([z, x, 1 + 0.5 * z + x + error])
        rows[:, 1:][rng.logistic(size=(n_rows, 2)) < np.outer(z, [1, -1]) - 1] = np.nan
        estimates, variances = [], []
        model = boltzkit.Imputer(random_state=seed).fit(rows).model_
        for filled in model.impute(rows, n_draws):
            design = np.column_stack([np.ones(n_rows), filled[:, :2]])
            estimate, squares = np.linalg.lstsq(design, filled[:, 2])[:2]
            estimates.append(estimate)
            variances.append(squares / (n_rows - 3) * np.linalg.inv(design.T @ design).diagonal())
        between = (1 + 1 / n_draws) * np.var(estimates, 0, ddof=1)
        total = np.mean(variances, 0) + between
        width = stats.t.ppf(0.975, (n_draws - 1) * (total / between) ** 2) * np.sqrt(total)
        covered.append(np.abs(np.mean(estimates, 0) - [1, 0.5, 1]) < width)
    print(f"pooling: the intercept, z and x are covered in {np.mean(covered, 0).round(2)}")


def main():
    others = {x.__name__: x for x in (synthetic, relations, quality, ratings, pooling)}
    options, results = arguments(__doc__, [*FILES, *BUNDLED, *others]), []
    warnings.simplefilter("ignore", FutureWarning)
    boltzkit.Imputer().fit_transform([[1.5, 2], [np.nan, np.nan], [3, 5], [4, 7]])  # to compile
    for name in options.cases:
        if name in others:
            others[name](options)
        else:
            truth = shortened(table(options.data, name))
            results.append(impute(name, truth, 100 * options.validation))
    if results:
        summarise(results)


if __name__ == "__main__":
    main()
