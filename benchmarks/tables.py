"""Filling gaps in tables beside scikit-learn's imputers, and the use of sampled rows."""

import warnings

import numpy as np
import pandas as pd
from common import arguments, timed
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import boltzkit

FILES = {"votes": "house-votes-84.data", "penguins": "penguins.csv", "adult": "adult.data.gz"}
BUNDLED = ("iris", "wine", "breast_cancer", "diabetes")
HIDDEN_SHARE = 0.2


def table(folder, name):
    if name in FILES:
        frame = boltzkit.read(folder / "tables" / FILES[name])
    else:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))


def by_peer(imputer, frame):
    """Standardise the numbers, one-hot the categories, impute, and map back."""
    numbers = frame.select_dtypes("number")
    parts = {
        name: pd.get_dummies(frame[name], dtype=float).mask(frame[name].isna(), axis=0)
        for name in frame.columns.difference(numbers.columns)
    }
    # Without its first column: a full set would let the imputer predict each from its twins.
    matrix = np.hstack(
        [(numbers - numbers.mean()) / numbers.std(), *(x.iloc[:, 1:] for x in parts.values())]
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        matrix = imputer.fit_transform(matrix)
    filled, at = frame.copy(), numbers.shape[1]
    filled[numbers.columns] = matrix[:, :at] * numbers.std().to_numpy() + numbers.mean().to_numpy()
    for name, part in parts.items():
        shares = matrix[:, at : at + part.shape[1] - 1]
        filled[name] = part.columns[np.column_stack([1 - shares.sum(1), shares]).argmax(1)]
        at += shares.shape[1]
    return filled


def errors(filled, truth, hidden):
    """The RMSE in standard deviations, and the share of wrong categories."""
    numbers = truth.select_dtypes("number").columns
    labels = truth.columns.difference(numbers)
    scaled = ((filled[numbers] - truth[numbers]) / truth[numbers].std()).to_numpy()[
        hidden[numbers].to_numpy(bool)
    ]
    wrong = (filled[labels] != truth[labels]).to_numpy()[hidden[labels].to_numpy(bool)]
    return [
        np.sqrt(np.mean(scaled**2)) if scaled.size else np.nan,
        wrong.mean() if wrong.size else np.nan,
    ]


def impute(options, name):
    truth = table(options.data, name)
    methods = {
        "boltzkit": lambda frame: boltzkit.RBM(**options.parameters).fit(frame).impute(frame),
        "KNN": lambda frame: by_peer(KNNImputer(), frame),
        "iterative": lambda frame: by_peer(IterativeImputer(random_state=0), frame),
    }
    if len(truth) < 1000 and not options.validation:
        forest = RandomForestRegressor(30, random_state=0)
        methods["forest"] = lambda frame: by_peer(
            IterativeImputer(forest, max_iter=4, random_state=0), frame
        )
    if options.validation and len(truth) > 1000:
        truth = truth[:5000]
    results = {method: [] for method in methods}
    for repeat in range(3 if len(truth) < 1000 else 1):
        rng = np.random.default_rng(repeat + 100 * options.validation)
        hidden = truth.notna() & (rng.random(truth.shape) < HIDDEN_SHARE)
        for method, fill in methods.items():
            filled, seconds = timed(lambda: fill(truth.mask(hidden)))
            results[method].append([*errors(filled, truth, hidden), seconds])
    means = {method: np.mean(runs, 0) for method, runs in results.items()}
    ratios = means["boltzkit"][:2] / np.minimum(means["KNN"], means["iterative"])[:2]
    shown = "; ".join(
        f"{method} {a:.3f} / {b:.3f} in {s:.1f} s" for method, (a, b, s) in means.items()
    )
    print(f"{name}: ratio {ratios[0]:.3f} / {ratios[1]:.3f}; {shown}", flush=True)


def synthetic(options):
    train = boltzkit.read(options.data / "tables" / "adult.data.gz")
    test = boltzkit.read(options.data / "tables" / "adult.test.gz")
    test["14"] = test["14"].str.rstrip(".")
    if options.validation:
        train, test = train[:26_000], train[26_000:]
    model, fitting = timed(lambda: boltzkit.RBM(**options.parameters).fit(train))
    sampled, sampling = timed(lambda: model.sample(len(train)))
    text = train.columns.difference(train.select_dtypes("number").columns).drop("14")
    kinds = {name: pd.CategoricalDtype(train[name].dropna().unique()) for name in text}
    for name, rows in (("real", train), ("sampled", sampled)):
        classifier = HistGradientBoostingClassifier(random_state=0).fit(
            rows.drop(columns="14").astype(kinds), rows["14"]
        )
        accuracy = classifier.score(test.drop(columns="14").astype(kinds), test["14"])
        gains = rows["10"][rows["10"] > 0]
        print(
            f"{name} rows: accuracy {100 * accuracy:.2f}%; capital gain above 0 in "
            f"{len(gains) / len(rows):.3f}, quartiles {gains.quantile([0.25, 0.5, 0.75]).tolist()}"
        )
    print(f"fit {fitting:.0f} s, sample {sampling:.0f} s")


def main():
    options = arguments(__doc__, [*FILES, *BUNDLED, "synthetic"])
    for case in options.cases:
        synthetic(options) if case == "synthetic" else impute(options, case)


if __name__ == "__main__":
    main()
