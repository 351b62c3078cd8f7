"""Filling gaps in tables beside scikit-learn's imputers, and the use of sampled rows."""

import warnings

import numpy as np
import pandas as pd
from common import arguments, timed
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import boltzkit

_COMPRESSED = (
    "airquality", "bfi", "concrete", "diamonds", "mlc_churn", "mpg", "NMES1988", "planets", "taxis",
    "tips", "titanic",
)  # fmt: skip
FILES = {name: f"{name}.csv.gz" for name in _COMPRESSED} | {
    "votes": "house-votes-84.data",
    "penguins": "penguins.csv",
    "penguins_raw": "penguins_raw.csv",
    "adult": "adult.data.gz",
}
BUNDLED = ("iris", "wine", "breast_cancer", "diabetes")
DROPPED = {"mpg": ["name"], "taxis": ["pickup", "dropoff"]}
N_ROWS = {"diamonds": 3000, "taxis": 2000, "NMES1988": 2000, "bfi": 1500}
HIDDEN_SHARE, N_SAMPLES = 0.2, 10_000
MOST_CELLS_FOR_PEERS = 200_000


def table(folder, name):
    if name in FILES:
        frame = boltzkit.read(folder / "tables" / FILES[name]).drop(columns=DROPPED.get(name, []))
    else:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    frame = frame.sample(N_ROWS[name], random_state=0) if name in N_ROWS else frame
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


def by_column_mean(frame):
    numbers = frame.select_dtypes("number")
    return frame.fillna(frame.mode().iloc[0].to_dict() | numbers.mean().to_dict())


def errors(filled, truth, hidden):
    """The numeric columns' mean RMSE in deviations, and the share of wrong categories."""
    numbers = truth.select_dtypes("number").columns
    labels = truth.columns.difference(numbers)
    scaled = ((filled[numbers] - truth[numbers]) / truth[numbers].std())[hidden[numbers]]
    wrong = (filled[labels] != truth[labels]).to_numpy()[hidden[labels].to_numpy(bool)]
    return (
        f"{np.sqrt((scaled**2).mean()).mean():.3f} / {wrong.mean() if wrong.size else np.nan:.3f}"
    )


def impute(options, name):
    truth = table(options.data, name)
    rng = np.random.default_rng(100 * options.validation)
    hidden = truth.notna() & (rng.random(truth.shape) < HIDDEN_SHARE)
    gappy = truth.mask(hidden)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model, fitting = timed(lambda: boltzkit.RBM(**options.parameters).fit(gappy))
    filled, filling = timed(lambda: model.impute(gappy))
    samples = model.sample(N_SAMPLES)
    kept = list(samples)  # Identifiers, dates and free text are left out of every method.
    truth, hidden, gappy = truth[kept], hidden[kept], gappy[kept]
    results = {"boltzkit": filled, "mean": by_column_mean(gappy)}
    if pd.get_dummies(truth).size <= MOST_CELLS_FOR_PEERS:
        results["KNN"] = by_peer(KNNImputer(), gappy)
        results["iterative"] = by_peer(IterativeImputer(random_state=0), gappy)
    known = gappy.select_dtypes("number")
    inside = (samples[known.columns] >= known.min()) & (samples[known.columns] <= known.max())
    shown = "; ".join(f"{who} {errors(x, truth, hidden)}" for who, x in results.items())
    print(
        f"{name}: {shown}; {fitting + filling:.0f} s; {(~inside).sum().sum()} sampled values "
        f"out of range; log-likelihood {model.log_likelihood(gappy[:500])}", flush=True,
    )  # fmt: skip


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
