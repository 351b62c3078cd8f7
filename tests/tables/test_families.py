"""Models of sequence families: alphabets, unknown residues, weights and mutants."""

import numpy as np
import pandas as pd
import pytest
from planted import planted_family
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import boltzkit
from boltzkit import DBN, RBM, BoltzmannMachine, plots, read_alignment, sequence_weights

QUICK = {"n_updates": 60, "l2": 0.01, "random_state": 0}
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
pytestmark = pytest.mark.filterwarnings("ignore:Values not seen")


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    (path := tmp_path_factory.mktemp("family") / "a.a2m").write_text(planted_family())
    return read_alignment(path)


@pytest.fixture(scope="module")
def potts(family):
    return BoltzmannMachine(rule="pseudo_likelihood", **QUICK).fit(family)


def test_mutants_are_changes_of_energy_under_the_numbers_of_the_focus(potts, tmp_path):
    potts.save(tmp_path / "model")
    potts = boltzkit.load(tmp_path / "model")
    assert (potts.focus_, potts.residue_numbers_) == ("ACDEFGHI", [24, 25, 26, 28, 29, 30, 31, 32])
    energies = potts.free_energy(["ACDEFGHI", "WCDEFGHI", "ACDKFGH-"])
    scores = potts.score_mutants(["A24W", "E28K:I32-", "A24A", "K27A", "A24W:P99A", "A24X"])
    np.testing.assert_allclose(scores, [*energies[0] - energies[1:], 0, *[np.nan] * 3], atol=1e-4)
    assert potts.contacts().loc[0, ["i", "j"]].tolist() == [25, 31]
    assert plots.contact_map(potts).axes[0].xaxis.get_major_formatter()(3.0) == "28"
    assert {row[3] for row in potts.sample(5, given={"E28": "K"}, n_sweeps=5)} == {"K"}
    for mutant, message in ("C24W", "wild type has A"), ("24W", "no mutant"), ("A24C:A24D", "once"):
        with pytest.raises(ValueError, match=message):
            potts.score_mutants([mutant])


def test_an_rbm_finds_the_contact(family):
    pairs = RBM(8, **QUICK | {"n_updates": 400}).fit(family).contacts(separation=5)
    assert pairs.loc[0, ["i", "j"]].tolist() == [25, 31]
    assert (pairs.j - pairs.i).min() == 5


@pytest.mark.parametrize(
    "model", [BoltzmannMachine(**QUICK), RBM(4, **QUICK), DBN((4, 3), **QUICK)]
)
@pytest.mark.parametrize("is_bare", [False, True])
def test_unknown_residues_are_filled_and_stops_score_lowest(family, model, is_bare):
    model.fit(list(family) if is_bare else family)
    assert set("".join(model.sample(50, n_sweeps=5))) <= set(AMINO_ACIDS + "-")
    filled = model.impute(["XCDEFGHI", "ACDBZG-?", "ACD*FGHI"])
    assert filled.tolist() == ["ACDEFGHI", "ACDEFG-I", "ACD*FGHI"]
    numbers = model.residue_numbers_
    names = [f"E{numbers[3]}{letter}" for letter in "*" + AMINO_ACIDS[:-2]]
    stop, *others = model.score_mutants(names, "ACDEFGHI")
    assert stop < min(others) < 0


def test_an_unknown_residue_scores_as_the_sum_over_all(family):
    model = RBM(4, **QUICK).fit(family)
    each = model.score_samples([letter + "CDEFGHI" for letter in "-" + AMINO_ACIDS])
    assert model.score_samples(["XCDEFGHI"])[0] == pytest.approx(
        np.logaddexp.reduce(each), abs=1e-3
    )
    assert model.impute(family[:9]).names == family.names[:9]


def test_t_is_u_and_other_strings_keep_their_letters():
    def strings(letters):
        return ["".join(row) for row in np.random.default_rng(0).choice(list(letters), (40, 6))]

    rna = RBM(2, **QUICK).fit(strings("ACGUTACG"))
    assert list(rna.mutation_scores("ACGUUU")) == list("ACGU")
    assert np.ptp(rna.free_energy(["ACGUUU", "ACGTTU"])) == 0
    for letters in ("ABXZ", "ACDEX", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "*?acgt"):
        rows = strings(letters)
        model = RBM(2, n_updates=0).fit(rows)
        assert list(model.mutation_scores(rows[0])) == list(letters)
    with pytest.raises(ValueError, match="no focus"):
        model.score_mutants(["a1c"])


def test_the_rule_for_weights_is_applied_and_kept(family, potts, tmp_path):
    weights = sequence_weights(family)
    assert weights.sum() < 0.8 * len(family)
    given = BoltzmannMachine(rule="pseudo_likelihood", **QUICK).fit(family, sample_weight=weights)
    np.testing.assert_array_equal(given.couplings_, potts.couplings_)
    RBM(2, **QUICK).fit(family).save(tmp_path / "model")
    model = boltzkit.load(tmp_path / "model").partial_fit(family)
    errors = [model.diagnose(family, None, 50, 0, w).mean_error for w in (None, weights, 1)]
    assert errors[0] == errors[1] != errors[2]
    assert train_test_split(family, shuffle=False)[0].names[:2] == family.names[:2]


@pytest.mark.parametrize(("n_levels", "first"), [(21, 0), (21, 1), (5, 0)])
def test_an_alignment_of_integers_gets_levels(n_levels, first):
    rng = np.random.default_rng(0)
    consensus, noise = rng.integers(n_levels, size=60), rng.integers(n_levels, size=(200, 60))
    codes = np.where(rng.random(noise.shape) < 0.6, consensus, noise) + first
    for X in (codes, pd.DataFrame(codes)):
        model = RBM(2, n_updates=0).fit(X)
        assert model.mutation_scores(codes[0]).shape == (60, n_levels)


def test_counts_and_scales_stay_amounts():
    rng, shape = np.random.default_rng(0), (200, 60)
    for table in (
        rng.poisson(rng.uniform(0.3, 12, 60), shape).clip(max=20),
        rng.normal(rng.uniform(1, 19, 60), 0.7, shape).round().clip(0, 20),
        rng.normal(rng.uniform(1, 5, 60), 0.8, shape).round().clip(1, 5),
        rng.poisson(9, shape).clip(max=20) * (rng.random(shape) < 0.5),
        5 * rng.normal(rng.uniform(0, 4, 60), 0.6, shape).round().clip(0, 4),
        rng.integers(21, size=shape),
        load_digits().data[:200],
    ):
        assert "categorical" not in RBM(2, n_updates=0).fit(table).column_types_.values()
