"""Users' columns: types, dtypes, gaps and containers."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from examples import MODELS, digits, outputs, people, task, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

import boltzkit
from boltzkit import RBM
from boltzkit.tables.codes import UnseenCategoryWarning
from boltzkit.tables.inference import IgnoredColumnWarning
from boltzkit.tables.order import RowOrder

QUICK = {"n_hidden": 4, "n_updates": 20, "random_state": 0}


@pytest.fixture(scope="module")
def model():
    return RBM(n_updates=800, random_state=0).fit(people(1500))


def test_samples_are_in_the_users_terms(model):
    table, samples = people(1500), model.sample(2000, random_state=0, n_sweeps=100)
    assert list(model.column_types_.values()) == [
        "gaussian",
        "categorical",
        "binary",
        "gaussian",
        "gaussian",
    ]
    pd.testing.assert_series_equal(samples.dtypes, table.dtypes)
    assert samples.age.nunique() > 30
    np.testing.assert_allclose(*(x.groupby("city").age.mean() for x in (samples, table)), atol=2)
    assert samples.gain.min() == 0
    assert (samples.gain == 0).mean() == pytest.approx(0.75, abs=0.04)
    np.testing.assert_allclose(
        *(x.gain[x.gain > 0].quantile([0.1, 0.5, 0.9]) for x in (samples, table)), rtol=0.3
    )


def test_given_fixes_columns_and_moves_the_rest(model):
    samples = model.sample(
        300, {"city": "Pune", "gain": 0, "balance": 1.25}, random_state=0, n_sweeps=100
    )
    assert samples[["city", "gain", "balance"]].drop_duplicates().values.tolist() == [
        ["Pune", 0, 1.25]
    ]
    assert samples.age.mean() == pytest.approx(54, abs=3)
    with pytest.raises(ValueError, match="Lima"):
        model.sample(1, {"city": "Rome"})
    with pytest.raises(ValueError, match="town"):
        model.sample(1, {"town": "Lima"})


def test_impute_fills_only_gaps(model):
    truth = (
        people(300, seed=1)
        .set_axis(range(300, 0, -1))
        .astype({"age": "Int64", "member": "boolean", "city": "category"})
    )
    gappy = with_gaps(truth).assign(note="kept")
    filled = model.impute(gappy)
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy)
    assert not filled.isna().any().any()
    assert (filled.city == truth.city)[gappy.city.isna()].mean() > 0.7
    assert (filled.age - truth.age)[gappy.age.isna()].std() < 0.7 * truth.age.std()
    first, second = model.impute(gappy, n_draws=2)
    assert ((first != second) <= gappy.isna()).all().all()
    assert (first.balance != second.balance)[gappy.balance.isna()].all()
    assert model.impute(truth[:1].assign(city=np.nan, member=np.nan)).notna().all().all()


def test_an_unseen_category_is_kept_and_tells_nothing(model):
    row = people(1)
    with pytest.warns(UnseenCategoryWarning, match="Rome"):
        assert model.impute(row.assign(city="Rome")).city[0] == "Rome"
        features = [model.transform(row.assign(city=city)) for city in ("Rome", None)]
    np.testing.assert_array_equal(*features)
    assert model.score(row.assign(city=" LIMA")) == model.score(row.assign(city="Lima"))


def test_columns_that_cannot_be_modelled():
    table = with_gaps(people(60)).assign(
        user_id=np.arange(60),
        day=pd.date_range("2020-01-01", periods=60),
        born="2001-02-03",
        note=[f"row {i}" for i in range(60)],
    )
    with pytest.warns(IgnoredColumnWarning, match="user_id.*day.*born.*note"):
        model = RBM(**QUICK).fit(table)
    assert list(model.sample(2, n_sweeps=2)) == list(people(1))
    pd.testing.assert_frame_equal(model.impute(table).iloc[:, 5:], table.iloc[:, 5:])
    types = (
        RBM(visible={"age": "categorical", "user_id": "gaussian"}, **QUICK)
        .fit(table[["age", "user_id"]])
        .column_types_
    )
    assert types == {"age": "categorical", "user_id": "gaussian"}


@pytest.mark.parametrize("name", MODELS)
def test_a_row_gets_one_answer(name):
    """Whatever its batch, its place, or the order of the columns."""
    X, y = task(name)
    model = MODELS[name]().fit(X, y)
    together = outputs(model, X)
    np.testing.assert_allclose(outputs(model, X.iloc[::-1, ::-1])[::-1], together, atol=1e-6)
    gappy = np.flatnonzero(X.isna().any(axis=1))[0]
    for row in (0, gappy):
        np.testing.assert_allclose(outputs(model, X.iloc[[row]])[0], together[row], atol=1e-6)
    pd.testing.assert_frame_equal(
        model.impute(X.iloc[[gappy]]), model.impute(X).iloc[[gappy]], check_dtype=False
    )
    with pytest.raises(ValueError, match=r"lacks.*city"):
        model.transform(X.drop(columns="city"))


@pytest.mark.parametrize("name", ["dbn", "classifier", "generative", "regressor", "autoencoder"])
def test_the_torch_module_is_the_model(name):
    X, y = task(name)
    model = MODELS[name]().fit(X, y)
    module = model.to_torch()
    got = (module.encoder if name == "autoencoder" else module)(
        torch.tensor(model.encode(X))
    ).detach()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(got.softmax(1), model.predict_proba(X), atol=1e-4)
    else:
        np.testing.assert_allclose(
            got.squeeze(), getattr(model, "predict", model.transform)(X), atol=1e-3
        )


@pytest.mark.parametrize("visible", ["auto", "categorical", "gaussian", "spin"])
def test_containers_give_the_same_model(visible, tmp_path):
    X = with_gaps(digits()[0][:200, 18:30], 0.02)
    np.save(tmp_path / "X.npy", X)
    forms = (
        X,
        sparse.coo_matrix(X),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        torch.tensor(X),
        X.tolist(),
        np.asfortranarray(X),
    )
    models = [RBM(visible=visible, **QUICK).fit(form) for form in forms]
    for model, form in zip(models, forms, strict=True):
        np.testing.assert_array_equal(model.weights_, models[0].weights_)
        np.testing.assert_array_equal(model.impute(form), models[0].impute(X))


def test_a_huge_sparse_matrix_is_never_dense():
    n = 2_000_000  # 80 GB as dense float64
    X = sparse.csr_array((np.ones(n), np.arange(n) % 5000, np.arange(n + 1)), (n, 5000))
    assert RBM(**QUICK).fit(X).weights_.shape == (5000, 4)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    n_rows=st.sampled_from([1, 2, 17, 70]),
    n_columns=st.sampled_from([1, 2, 17]),
    visible=st.sampled_from(["binary", "spin", "categorical", "gaussian"]),
    hidden=st.sampled_from(["auto", "binary", "spin", "gaussian", "relu"]),
    dtype=st.sampled_from(["int8", "int64", "float32", "float64"]),
    share=st.sampled_from([0, 0.3]),
)
def test_every_combination_trains_samples_scores_and_saves(
    tmp_path_factory, n_rows, n_columns, visible, hidden, dtype, share
):
    rng = np.random.default_rng(0)
    values = {
        "binary": [0, 1],
        "spin": [-1, 1],
        "categorical": [2, 3, 7],
        "gaussian": rng.normal(9, 30, 99),
    }
    X = rng.choice(values[visible], (n_rows, n_columns)).astype(dtype)
    X = with_gaps(X, share) if share else X
    before = X.copy()
    model = RBM(visible=visible, hidden=hidden, **QUICK).fit(X)
    samples, filled = model.sample(3, n_sweeps=4), model.impute(X)
    assert (samples.shape, samples.dtype, filled.dtype) == ((3, n_columns), X.dtype, X.dtype)
    assert np.isfinite(filled).all()
    assert np.isfinite(model.score_samples(np.vstack([X, samples]))).all()
    assert model.gibbs(X).shape == model.inverse_transform(model.transform(X)).shape == X.shape
    path = tmp_path_factory.mktemp("model") / "model"
    model.save(path)
    np.testing.assert_array_equal(outputs(boltzkit.load(path), X), outputs(model, X))
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("n", [1, 2, 5, 64, 1025])
def test_each_pass_visits_each_row_once(n):
    passes = RowOrder(n, None, 1).numbers(0, 3 * n).reshape(3, n)
    np.testing.assert_array_equal(np.sort(passes), [range(n)] * 3)
    assert n < 64 or (passes[0] == passes[1]).mean() < 0.1


BITS = np.eye(4)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: RBM().fit(np.zeros(4)), "Reshape"),
        (lambda: RBM().fit(np.zeros((0, 4))), "0 sample"),
        (lambda: RBM().fit([[np.inf, 1]]), "infinity"),
        (lambda: RBM().fit(pd.DataFrame({"x": [np.inf, 1, 2]})), "infinity"),
        (lambda: RBM().fit(["ACD", "AC"]), "Sequence 1"),
        (lambda: RBM().fit(pd.DataFrame(BITS, columns=list("abca"))), "named 'a'"),
        (lambda: RBM().fit(BITS, sample_weight=[1, -1, 1, 1]), "sample_weight"),
        (lambda: RBM(0).fit(BITS), "n_hidden"),
        (lambda: RBM(10**8).fit(BITS), "limit"),
        (lambda: RBM(rule="psd").fit(BITS), "rule must be"),
        (lambda: RBM(momentum=1).fit(BITS), "momentum"),
        (lambda: RBM(30, rule="exact").fit(np.eye(30)), "20 binary units"),
        (lambda: RBM(visible="binary").fit([[0], [2], [3]]), "two values"),
        (lambda: RBM(visible={"x": "spin"}).fit(BITS), "does not have"),
        (lambda: RBM(visible="categorical").fit(np.arange(20_000)[:, None]), "limit"),
        (lambda: RBM().transform(BITS), "not fitted"),
        (lambda: RBM(device="gpu").fit(BITS), "'cuda'"),
        (lambda: RBM(device="cuda:99").fit(BITS), "does not exist"),
        (lambda: RBM(**QUICK).fit(BITS).score(BITS * 255), "Scale it"),
        (lambda: RBM(**QUICK).fit(BITS).partial_fit(BITS - 1), "Scale it"),
        (lambda: RBM(**QUICK).fit(2 * BITS - 1).score(BITS), "spins"),
        (lambda: RBM(**QUICK).fit(BITS).score(np.eye(5)), "5 features"),
        (lambda: RBM(**QUICK).fit(BITS).sample(10**12), "n must be"),
        (lambda: RBM.from_parameters(BITS, [0], [0]), "shapes"),
        (lambda: boltzkit.BoltzmannMachine.from_parameters(BITS, np.zeros(4)), "diagonal"),
        (lambda: boltzkit.BoltzmannMachine(visible="gaussian").fit(BITS), "discrete"),
        (lambda: boltzkit.DBM((4,)).fit(BITS), "2 or more"),
        (lambda: boltzkit.DBN((4, 4), rule=["cd"]).fit(BITS), "one a layer"),
        (lambda: boltzkit.DBNClassifier().fit(BITS, [1, 2]), "4 rows"),
    ],
)
def test_bad_input_is_explained(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_a_failed_fit_loses_nothing():
    model = RBM(**QUICK).fit(BITS)
    before = model.weights_
    for method in (model.fit, model.partial_fit):
        model.set_params(learning_rate=1e4)
        with pytest.raises(boltzkit.DivergenceError):
            method(BITS)
        np.testing.assert_array_equal(model.weights_, before)


def test_a_column_far_from_zero_keeps_its_digits():
    X = 1e12 + np.random.default_rng(0).normal(size=(300, 1))
    model = RBM(2, n_updates=200, random_state=0).fit(X)
    assert model.score(X) == pytest.approx(-1.42, abs=0.1)


def test_later_probabilities_are_clipped_for_features():
    model = RBM(**QUICK).fit(BITS / 2)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.transform(1.2 * BITS - 0.1), model.transform(BITS))


def test_one_wild_value_does_not_flatten_a_column():
    X = np.append(np.random.default_rng(0).normal(size=200), 1e9)[:, None]
    samples = RBM(n_updates=300, random_state=0).fit(X).sample(500, n_sweeps=50)
    assert np.median(np.abs(samples)) < 5


def test_partial_fit_on_tables():
    table = people(300).astype({"city": "category"}).sort_values("city")
    model = RBM(8, visible={"gain": "gaussian"}, random_state=0)
    with pytest.raises(ValueError, match="typical rows"):
        clone(model).partial_fit(table[:1].assign(gain=0.0)).partial_fit(table)
    model.partial_fit(table[:60])
    for first in range(60, 300, 3):
        model.partial_fit(table[first : first + 3])
    assert set(model.sample(300, n_sweeps=50).city) == {"Oslo", "Lima", "Pune"}


def test_comments_are_free_text():
    remarks = ["No blood sample was taken"] * 20 + [
        f"Nest {i} was never seen full" for i in range(4)
    ]
    with pytest.warns(IgnoredColumnWarning, match="free text"):
        RBM(**QUICK).fit(people(24).assign(remark=remarks))
