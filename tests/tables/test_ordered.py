"""Ordered numbers, as a user meets them."""

import itertools
import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import boltzkit
from boltzkit import RBM, BoltzmannMachine, Imputer
from boltzkit.fitted.table_checks import check_table
from boltzkit.recipes import tables


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    town, z = rng.integers(24, size=n), rng.standard_normal(n)
    return pd.DataFrame({
        "town": [f"t{x}" for x in town],
        "country": [f"c{x % 4}" for x in town],
        "age": (40 + 8 * z).round().astype(int),
        "pay": np.exp(7 + 0.5 * z + 0.1 * rng.standard_normal(n)).round(2),
        "claims": np.where(rng.random(n) < 0.7, 0, 50 * rng.integers(1, 200, n)),
        "owner": z + rng.standard_normal(n) > 0,
    })  # fmt: skip


def with_gaps(table, share=0.2):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.fixture(scope="module")
def model():
    return BoltzmannMachine(8, random_state=0).fit(people(1000))


def test_samples_keep_each_columns_range_grid_and_relations(model):
    table, drawn = people(1000), model.sample(1000)
    assert model.column_types_["pay"] == "ordered"
    assert drawn.dtypes.equals(table.dtypes)
    for name in ("age", "pay", "claims"):
        assert drawn[name].between(table[name].min(), table[name].max()).all()
    assert (drawn.claims % 50 == 0).all() and drawn.pay.equals(drawn.pay.round(2))
    assert (drawn.claims == 0).mean() == pytest.approx((table.claims == 0).mean(), abs=0.05)
    assert (drawn.country == drawn.town.map(dict(table[["town", "country"]].values))).mean() > 0.99
    assert np.corrcoef(drawn.age, np.log(drawn.pay))[0, 1] > 0.95


def test_gaps_are_filled_and_their_intervals_cover(model):
    truth = people(600, seed=1)
    gappy = with_gaps(truth)
    gaps, filled = gappy.pay.isna(), model.impute(gappy)
    assert np.log(filled.pay / truth.pay)[gaps & gappy.age.notna()].std() < 0.15
    assert filled.mask(gappy.isna()).astype(object).equals(gappy.astype(object))
    draws = np.array([x.pay[gaps] for x in model.impute(gappy[gaps], 99, random_state=0)])
    assert 0.8 < (np.abs((draws < truth.pay[gaps].to_numpy()).mean(0) - 0.5) < 0.45).mean() < 0.98
    pd.testing.assert_frame_equal(model.impute(gappy[5:9]), filled[5:9], check_dtype=False)


def test_conditions_may_be_sets_and_intervals(model):
    given = {"country": {"c0", "c3"}, "pay": pd.Interval(2000, 2500), "claims": 0}
    drawn = model.sample(300, given)
    assert set(drawn.country) == {"c0", "c3"} and (drawn.claims == 0).all()
    assert drawn.pay.between(2000.01, 2500).all() and drawn.age.mean() > 47
    assert set(model.sample(50, {"age": pd.Interval(30, 32, "neither")}).age) == {31}
    with pytest.raises(ValueError, match="no value that the model can draw"):
        model.sample(1, {"pay": pd.Interval(-5, -1)})


def test_cold_samples_are_likelier_rows(model):
    warm, cold = (model.sample(50, temperature=x) for x in (1, 0.02))
    assert (cold.claims == 0).all() and not (warm.claims == 0).all()


def test_other_models_meet_conditions_by_rejection():
    gaussian = RBM(8, n_updates=50, random_state=0).fit(people(200)[["country", "age"]])
    drawn = gaussian.sample(40, {"country": ["c1", "c2"], "age": pd.Interval(40, 50)}, n_sweeps=10)
    assert set(drawn.country) == {"c1", "c2"} and drawn.age.between(41, 50).all()


@pytest.mark.parametrize("kind", [BoltzmannMachine, RBM])
def test_scores_sum_to_one_and_agree_with_the_cells_laws(kind):
    rng = np.random.default_rng(0)
    count = rng.poisson(3, 400)
    table = pd.DataFrame(
        {"n": count, "kind": np.where(count > 2, "a", "b"), "x": rng.poisson(9 * count)}
    )
    fitted = kind(3, visible={"n": "ordered"}, n_updates=40, random_state=0).fit(table)
    values = range(count.max() + 1), "ab", range(table.x.min(), table.x.max() + 1)
    everything = pd.DataFrame(itertools.product(*values), columns=table.columns)
    assert np.exp(fitted.score_samples(everything)).sum() == pytest.approx(1, abs=0.01)
    rows = table[:30]
    for name in table:
        rest = rows.assign(**{name: np.nan})
        by_rows = fitted.score_samples(rows) - fitted.score_samples(rest)
        np.testing.assert_allclose(fitted.cell_scores(rows)[name], by_rows, atol=2e-3)
    laws = fitted.impute_proba(rows.assign(kind=None), "kind")
    chosen = np.where(rows.kind == "a", laws["a"], laws["b"])
    np.testing.assert_allclose(np.log(chosen), fitted.cell_scores(rows).kind, atol=1e-5)


def test_cell_scores_find_a_wrong_cell(model):
    rows = people(50, seed=2).astype({"age": float})
    rows.loc[3, "pay"], rows.loc[4, "age"] = 1e9, np.nan
    scores = model.cell_scores(rows)
    assert scores.isna().equals(rows.isna()) and np.isfinite(scores.pay).all()
    assert scores.pay.idxmin() == 3


def test_diagnose_checks_a_table_as_its_user_would(model):
    good = model.diagnose(people(1000), people(500, seed=3), n_samples=500)
    assert not good.memorises and good.table.detection_auc < 0.65
    assert good.table.imputation_error < 0.8 * good.table.mean_imputation_error
    assert good.table.wrong_share < good.table.mode_wrong_share
    older = people(500, seed=3).assign(age=lambda x: x.age + 8)
    bad = check_table(model._model, model.sample(500), with_gaps(older), None, 0)
    assert bad.detection_auc > 0.8
    assert bad.column_errors["age"] > 0.3 > 0.15 > bad.column_errors["pay"]  # The noise is 0.06.


def test_a_model_is_saved_and_pickled_whole(model, tmp_path):
    model.save(tmp_path / "model")
    gappy = with_gaps(people(30))
    for twin in (boltzkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert twin.sample(5, random_state=0).equals(model.sample(5, random_state=0))
        assert twin.impute(gappy, 2, 0)[1].equals(model.impute(gappy, 2, 0)[1])


def test_an_interrupted_fit_resumes_exactly(tmp_path):
    gappy, given = with_gaps(people(200)), {"n_updates": 100, "n_chains": 16, "random_state": 0}
    whole = BoltzmannMachine(4, **given).fit(gappy)
    stopping = BoltzmannMachine(4, **given, checkpoint=tmp_path / "run")
    stopping.set_params(callbacks=[lambda _: signal.raise_signal(signal.SIGINT)])
    with pytest.raises(KeyboardInterrupt):
        stopping.fit(gappy)
    resumed = boltzkit.load(tmp_path / "run").resume(gappy)
    np.testing.assert_array_equal(resumed.couplings_, whole.couplings_)


def test_what_ordered_numbers_cannot_do_is_refused(model):
    with pytest.raises(ValueError, match="partial_fit cannot"):
        BoltzmannMachine().partial_fit(people(100))
    with pytest.raises(ValueError, match="all ordered or all Gaussian"):
        RBM(visible={"age": "ordered", "pay": "gaussian"}).fit(people(100))
    with pytest.raises(ValueError, match="to_torch needs"):
        model.to_torch()
    with pytest.raises(ValueError, match="column names 'wage'"):
        model.impute_proba(people(3), "wage")


def test_a_table_that_is_mostly_gaps_is_filled_from_its_known_cells():
    rng = np.random.default_rng(0)
    truth = (3 + rng.normal(size=(400, 1)) * rng.choice([-1, 1], 120)).round().clip(1, 5)
    gaps = rng.random(truth.shape) < 0.9
    fitted = RBM(16, visible="ordered", n_updates=150, random_state=0).fit(
        np.where(gaps, np.nan, truth)
    )
    assert (fitted.impute(np.where(gaps, np.nan, truth)) - truth)[gaps].std() < 0.6 * truth.std()
    with pytest.raises(ValueError, match="no law of whole rows"):
        fitted.sample()


def test_the_imputer_gives_unrounded_means_in_a_pipeline():
    truth = people(400)
    gappy = with_gaps(truth[["age", "pay", "claims"]]).astype({"age": "Int64"})
    pipeline = make_pipeline(Imputer(random_state=0), LinearRegression())
    assert pipeline.fit(gappy, truth.age).score(gappy, truth.age) > 0.9
    filled = pipeline[0].transform(gappy)
    assert list(filled) == list(gappy) and (filled.age[gappy.age.isna()] % 1 != 0).all()


def test_the_imputer_is_a_scikit_learn_estimator(monkeypatch):
    settings = tables.settings
    monkeypatch.setattr(
        tables, "settings", lambda n, chosen: settings(n, chosen | {"n_updates": 3})
    )
    check_estimator(Imputer(), on_skip=None)


def test_long_chains_stay_with_the_data_where_columns_are_nearly_copies():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1000, 1)) + 0.05 * rng.standard_normal((1000, 4))
    model = BoltzmannMachine(16, n_updates=200, random_state=0).fit(rows)
    for n_sweeps in (4, 200):  # The deviation of 300 samples has a standard error of 4%.
        assert model.sample(300, n_sweeps=n_sweeps).std() == pytest.approx(rows.std(), rel=0.13)
