"""Properties that hold for every model, over generated columns, and odd columns one by one."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from examples import MODELS, outputs, people, task, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from boltzkit import DBM, DBN, RBM, BoltzmannMachine, DBNAutoencoder

pytestmark = pytest.mark.filterwarnings("ignore::boltzkit.tables.codes.UnseenCategoryWarning")

QUICK = {"n_hidden": 4, "n_updates": 20, "random_state": 0}
N_ROWS = 400
# Each makes a column from a normal score, which is partly shared by the columns of a table.
DISCRETE = {
    "bits": lambda z: z > 0.5,
    "spins": np.sign,
    "two values": lambda z: np.where(z > 0, 10, 2.5),
    "constant": lambda z: np.ones_like(z),
}
AMOUNTS = {
    "counts": lambda z: np.floor(np.exp(0.2 + 0.6 * z)),
    "scale": lambda z: np.clip(np.round(4.8 + 1.3 * z), 1, 6),
    "peaked scale": lambda z: np.clip(np.round(3 + 0.7 * z), 1, 5),
    "ties": lambda z: np.round(2 * np.exp(z / 2)) / 4,
    "zeros": lambda z: np.where(z < 0.3, 0, np.exp(3 + z)),
    "skew": lambda z: np.exp(1.5 * z),
    "tiny": lambda z: 1e-50 * z,
    "normal": lambda z: 50 + 10 * z,
}
SEEDED = {"n_updates": 300, "random_state": 0}
DENSITIES = {
    "rbm": lambda: RBM(16, **SEEDED),
    "bm": lambda: BoltzmannMachine(**SEEDED),
    "dbm": lambda: DBM((8, 4), **SEEDED),
    "dbn": lambda: DBN((8, 4), **SEEDED),
}


@st.composite
def tables(draw, name):
    makers = DISCRETE if name == "bm" else DISCRETE | AMOUNTS
    kinds = draw(st.lists(st.sampled_from(list(makers)), min_size=4, max_size=6))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    scores = 0.8 * rng.normal(size=N_ROWS) + 0.6 * rng.normal(size=(len(kinds), N_ROWS))
    columns = {f"{x} {i}": makers[x](scores[i]) for i, x in enumerate(kinds)}
    return pd.DataFrame(columns, dtype=float)


def generated(n_examples):
    quick = settings(max_examples=n_examples, deadline=None, derandomize=True, database=None)
    return lambda test: quick(given(data=st.data())(test))


@pytest.mark.parametrize("name", DENSITIES)
@generated(4)
def test_samples_keep_the_range_and_the_mean(name, data):
    table = with_gaps(data.draw(tables(name)), data.draw(st.sampled_from([0, 0.2])))
    model = DENSITIES[name]().fit(table)
    samples = model.sample(1000, n_sweeps=60)
    # A bit that never varied is still a bit, and smoothing gives its other state half a row.
    is_fixed_bit = (table.std() == 0) & (pd.Series(model.column_types_) != "gaussian")
    assert ((samples != table.min()).mean()[is_fixed_bit] < 3 / N_ROWS).all()
    table, samples = (x.loc[:, ~is_fixed_bit] for x in (table, samples))
    assert ((samples >= table.min()) & (samples <= table.max())).all().all()
    assert ((samples.mean() - table.mean()).abs() <= 0.25 * table.std()).all()
    for column in table.columns[(table.fillna(0) % 1 == 0).all()]:
        assert (samples[column] % 1 == 0).all()


@pytest.mark.parametrize("name", DENSITIES)
@generated(4)
def test_gaps_are_summed_out(name, data):
    table = data.draw(tables(name))
    model = DENSITIES[name]().fit(table)
    assert model.score(table[:1] * np.nan) == 0
    rows = table[:8]
    for column in table:
        values = np.unique(table[column])
        if len(values) > 2:
            if (values % 1).any():
                continue
            values = np.arange(values[0] - 2, values[-1] + 10)
        each = [model.score_samples(rows.assign(**{column: value})) for value in values]
        missing = model.score_samples(rows.assign(**{column: np.nan}))
        assert abs((np.logaddexp.reduce(each) - missing).mean()) < 0.2


@pytest.mark.parametrize("name", [*DENSITIES, "autoencoder"])
@generated(3)
def test_gaps_are_filled_no_worse_than_by_the_mean(name, data):
    truth = data.draw(tables(name))
    gappy = with_gaps(truth)
    # The other stacks fill gaps as the autoencoder does, from their first RBM.
    make = DENSITIES.get(name, lambda: DBNAutoencoder((8, 2), n_fine_tune_updates=0, **SEEDED))
    filled = make().fit(gappy).impute(gappy)
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy)
    assert ((filled >= gappy.min()) & (filled <= gappy.max())).all().all()
    # A column with few values cannot hold its mean, so both guesses are the nearest that it can.
    nearest = gappy.apply(lambda x: x[(x - x.mean()).abs().idxmin()])
    ours, plain = (
        ((x - truth) / truth.std()).pow(2).sum().sum() for x in (filled, gappy.fillna(nearest))
    )
    assert ours <= plain


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", MODELS)
@generated(5)
def test_an_array_and_a_frame_agree(name, data):
    table = with_gaps(data.draw(tables(name))[:60], data.draw(st.sampled_from([0, 0.1])))
    table = table.assign(empty=np.nan) if data.draw(st.booleans()) else table
    array, y = table.to_numpy(), np.arange(60) % 2
    model = MODELS[name]()
    model.set_params(**{x: 10 for x in model.get_params() if x.endswith("updates")})
    of_frame, of_array = (clone(model).fit(X, y) for X in (table, array))
    assert [*of_frame.column_types_.values()] == [*of_array.column_types_.values()]
    np.testing.assert_array_equal(outputs(of_frame, table[:5]), outputs(of_array, array[:5]))
    np.testing.assert_array_equal(of_frame.impute(table), of_array.impute(array))


def test_samples_do_not_pile_up_on_the_ends_of_a_range():
    shares = pd.DataFrame({"share": np.random.default_rng(0).uniform(1, 2, 300)})
    samples = RBM(**QUICK).fit(shares).sample(1000, n_sweeps=9).share
    assert samples.between(shares.share.min(), shares.share.max(), "neither").all()


def test_types_of_numbers():
    table = pd.DataFrame({"bit": [0, 1, 1], "spin": [-1, 1, 1], "dose": [5, 10, 5], "one": 1})
    kinds = ["binary", "spin", "gaussian", "categorical"]
    assert [*RBM(**QUICK).fit(table).column_types_.values()] == kinds
    assert BoltzmannMachine(n_updates=1).fit(table).column_types_["dose"] == "binary"
    assert set(RBM(**QUICK).fit(table[["spin", "one"]]).column_types_.values()) == {"spin"}
    shares = np.random.default_rng(0).random((9, 2))
    for X, kind in [
        (shares, "binary"),
        (pd.DataFrame(shares), "binary"),
        (pd.DataFrame(shares, columns=["a", "b"]), "gaussian"),
        (shares * 1e-50, "gaussian"),
        (np.column_stack([shares[:, 0] > 0.5, shares[:, 1] * -1e-50])[:, ::-1], "gaussian"),
    ]:
        assert next(iter(RBM(**QUICK).fit(X).column_types_.values())) == kind


@pytest.mark.parametrize("name", [*DENSITIES, "autoencoder"])
def test_an_unseen_value_scores_below_every_seen_one(name):
    table = people(120)[["city", "member"]].assign(
        dose=np.arange(120) % 2 / 1000 + 0.001, flag=np.arange(120) % 3 // 2, side=[-1, 1] * 60
    )
    model = MODELS[name]().fit(table)

    def score(rows):
        is_density = hasattr(model, "score_samples")
        return model.score_samples(rows) if is_density else -model.reconstruction_error(rows)

    rows = with_gaps(table[:6], 0.15)
    for column, value in [("city", "Rome"), ("dose", 0.0015), ("dose", 7), ("side", 0)]:
        seen = [score(rows.assign(**{column: x})) for x in table[column].unique()]
        unseen = score(rows.assign(**{column: value}))
        assert np.isfinite(unseen).all()
        assert (unseen < np.min(seen, 0)).all()
    if name != "autoencoder":  # That one takes the nearest probability, as `transform` does.
        assert (score(rows.assign(flag=2)) < score(rows.assign(flag=1))).all()


def test_unseen_letters_score_below_a_family():
    family = ["".join(row) for row in np.random.default_rng(0).choice(list("ACD"), (99, 8))]
    model = BoltzmannMachine(n_updates=50, random_state=0).fit(family)
    assert -99 < model.score(["W" * 8]) < model.score_samples(family).min()
    assert model.free_energy(["W" * 8])[0] > model.free_energy(family).max()


def test_a_wild_cell_is_named_in_training_and_scored_later():
    table = people(80)
    wild = table.assign(balance=table.balance.astype(float).mask(table.index == 7, 1e300))
    with pytest.raises(ValueError, match=r"'balance' has 1e\+300 in row 7"):
        RBM(**QUICK).fit(wild)
    scores = RBM(**QUICK).fit(table).score_samples(wild.assign(age=table.age + 0.5))
    assert np.isfinite(scores).all()
    assert scores.argmin() == 7


@pytest.mark.parametrize("name", MODELS)
def test_rows_of_no_weight_have_no_effect(name):
    X, y = task(name)
    junk = X[:9].assign(city="Rome", **({} if name == "bm" else {"balance": 1e9}))
    labels = np.concatenate([np.full(9, 1e9 if name == "regressor" else "odd"), y])
    weights = np.repeat([0, 1], [9, len(X)])
    weighted = MODELS[name]().fit(pd.concat([junk, X]), labels, weights)
    np.testing.assert_array_equal(outputs(weighted, X), outputs(MODELS[name]().fit(X, y), X))


def test_rows_of_no_weight_in_a_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", np.vstack([np.eye(4), np.full(4, 9)]))
    model = RBM(**QUICK).fit(np.load(tmp_path / "X.npy", "r"), sample_weight=[1, 1, 1, 1, 0])
    np.testing.assert_array_equal(model.weights_, RBM(**QUICK).fit(np.eye(4)).weights_)


def test_a_stream_of_sorted_ages_is_learned_whole():
    table = pd.DataFrame({"age": np.arange(20, 70).repeat(30), "flag": np.arange(1500) % 2})
    model = RBM(8, random_state=0)
    for first in [*range(0, 1500, 60)]:
        model.partial_fit(table[first : first + 60])
    for _ in range(10):
        model.partial_fit(table)
    assert model.sample(500, n_sweeps=100).age.mean() == pytest.approx(44.5, abs=5)


def test_a_new_category_in_a_stream_is_refused_and_nothing_changes(tmp_path):
    np.save(tmp_path / "X.npy", [[1, 2], [3, 9]])
    model = RBM(4, visible="categorical").partial_fit(np.array([[1, 2], [3, 4]]))
    before = model.weights_
    with pytest.raises(ValueError, match=r"column 1 has \[9\]"):
        model.partial_fit(np.load(tmp_path / "X.npy", "r"))
    np.testing.assert_array_equal(model.weights_, before)


@pytest.mark.parametrize("name", MODELS)
def test_draws_are_new_unless_seeded(name):
    X, y = task(name)
    model, gappy = MODELS[name]().fit(X, y), with_gaps(X, 0.3, seed=1)
    assert not model.impute(gappy, 1)[0].equals(model.impute(gappy, 1)[0])
    assert model.impute(gappy, 1, 5)[0].equals(model.impute(gappy, 1, 5)[0])


@pytest.mark.parametrize(
    "column",
    [
        pd.arrays.SparseArray([0, 0, 1.5, 4, np.nan, 0] * 5, fill_value=0),
        pd.arrays.SparseArray([0, 1, 1, 0, np.nan, 0] * 5),
        pd.arrays.ArrowExtensionArray(pa.array([*"abca", None, "b"] * 5).dictionary_encode()),
        pd.arrays.ArrowExtensionArray(
            pa.array([*map(Decimal, ["1.25", "2", "3.5", "4", "9"]), None] * 5)
        ),
    ],
    ids=lambda column: str(column.dtype),
)
def test_sparse_and_arrow_columns(column):
    table = pd.DataFrame({"x": column, "count": pd.arrays.SparseArray([0, 0, 3, 1, 0] * 6)})
    model = RBM(**QUICK).fit(table)
    filled, known = model.impute(table), table.x.notna().to_numpy(bool)
    assert not filled.isna().any().any()
    assert filled.x[known].tolist() == table.x[known].tolist()
    assert type(filled.x.dtype) is type(column.dtype)
    assert np.isfinite(model.score(pd.concat([model.sample(5, n_sweeps=3)])))
    assert np.isfinite(model.score(table))


def test_large_whole_numbers_in_an_arrow_table_keep_their_digits():
    keys = [2**60 + i for i in range(30)]
    table = pa.table({"key": [*keys, None], "x": [None, *range(30)]})
    with pytest.warns(UserWarning, match="key"):
        filled = RBM(**QUICK).fit(table).impute(table)
    assert filled.key[:30].tolist() == keys
