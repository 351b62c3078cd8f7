"""Models of sequence families: alphabets, unknown residues, weights and mutants."""

import itertools

import numpy as np
import pandas as pd
import pytest
from oracle import FALSE_ALARM
from planted import planted_family
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax
from scipy.stats import chisquare
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import boltzkit
from boltzkit import DBN, RBM, BoltzmannMachine, plots, read_alignment, sequence_weights
from boltzkit.estimators import fitting
from boltzkit.io.data_files.structures import read_distances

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
        types = RBM(2, n_updates=0).fit(table).column_types_
        assert all(types[column] != "categorical" for column in np.flatnonzero(table.std(0)))


def test_filters_leave_out_gappy_rows_and_then_sites(tmp_path):
    rows = {"a": "-----G", "wt/11-16": "ACDEFG", "b": "AC-EFG", "c": "-C-EFG", "d": "ACDEF-"}
    (path := tmp_path / "a.fasta").write_text("".join(f">{k}\n{x}\n" for k, x in rows.items()))
    family = read_alignment(path, "wt", max_row_gaps=0.5, max_site_gaps=0.25, ignore_gaps=True)
    assert (family.names, family.focus) == (["wt/11-16", "b", "c", "d"], "ACEFG")
    assert (family.numbers, list(family)[2]) == ([11, 12, 14, 15, 16], "-CEFG")
    model = BoltzmannMachine(rule="pseudo_likelihood", random_state=0).fit(family)
    assert "-" not in "".join(model.sample(50, n_sweeps=5))
    assert model.free_energy([rows["b"]]) == model.free_energy(["ACEFG"])
    with pytest.raises(ValueError, match="only the focus"):
        read_alignment(path, "wt", max_row_gaps=0)
    with pytest.raises(ValueError, match="share from 0 to 1"):
        read_alignment(path, max_site_gaps=50)


def test_a_split_by_cluster_parts_no_similar_sequences():
    rng = np.random.default_rng(0)
    letters = rng.choice(list("ACGU"), (300, 20))[rng.integers(300, size=2500)]
    letters = np.where(rng.random(letters.shape) < 0.1, "-", letters)
    is_similar = (letters[:, None] == letters).sum(2) >= 16
    rows = ["".join(row) for row in letters]
    np.testing.assert_allclose(sequence_weights(rows), 1 / is_similar.sum(1))
    clusters = boltzkit.sequence_clusters(rows)
    np.testing.assert_array_equal(clusters, connected_components(is_similar)[1])
    train, test = boltzkit.split_by_cluster(rows)
    is_test = np.isin(rows, test)
    assert (len(train), len(test)) == (2000, 500)
    assert not is_similar[is_test][:, ~is_test].any()
    with pytest.raises(ValueError, match="cannot be split"):
        boltzkit.split_by_cluster(["ACGU"] * 9)

    model = RBM()
    source = fitting.source_of(model, fitting.Inputs(rows, sequence_weights(rows)), 0)
    kept, held_out = (part.order.among for part in source.split(300))
    assert not is_similar[kept][:, held_out].any()


def test_drelu_units_learn_the_contact_and_their_own_shapes(family, tmp_path):
    RBM(3, hidden="drelu", n_sweeps=2, l1=0.002, **QUICK | {"n_updates": 200}).fit(family).save(
        tmp_path / "model"
    )
    model = boltzkit.load(tmp_path / "model")
    assert model._machine.layers[1].blocks[0].parameters["kink"].min() < -0.5
    assert model.contacts(separation=5).loc[0, ["i", "j"]].tolist() == [25, 31]
    assert len(plots.weight_logo(model).axes[0].patches) > 8
    with pytest.raises(ValueError, match="discrete columns"):
        RBM(hidden="drelu").fit(np.random.default_rng(0).normal(size=(50, 3)))


def test_a_report_shows_the_contacts_of_a_structure(potts, tmp_path):
    names = ["MET", "ALA", "CYS", "ASP", "LYS", "GLU", "PHE", "GLY", "HIS"]  # I32 is unresolved.
    places = [0, 20, 40, 60, 80, 100, 120, 140, 45]
    line = "ATOM  {0:5}  CA  {1} A{0:4}    {2:8.3f}   0.000   0.000  1.00  0.00           C\n"
    structure = tmp_path / "a.pdb"
    structure.write_text("".join(map(line.format, range(1, 10), names, places)))
    distances = read_distances(structure, potts.focus_, True)
    np.testing.assert_array_equal(distances[1], [20, 0, 20, 60, 80, 100, 5, np.nan])
    assert plots.contact_map(potts, structure, 1).legends[0].texts[0].get_text() == "1 true"
    effects = plots.mutation_map(potts).axes[0].images[0].get_array()
    assert effects[AMINO_ACIDS.index("W"), 3] == pytest.approx(potts.score_mutants(["E28W"])[0])
    plots.write_report(potts, tmp_path / "report.html", structure=structure)
    assert "structure&#x27;s contacts" in (tmp_path / "report.html").read_text()
    with pytest.warns(UserWarning, match="misplaced"):
        read_distances(structure, "SCEREYAH", True)
    with pytest.raises(ValueError, match="resembles"):
        read_distances(structure, "WWWWWWWW", True)


@pytest.mark.parametrize("n_sites", [4, 9], ids=["enumerated", "annealed"])
def test_restricted_samples_follow_the_conditional_law(n_sites):
    rng = np.random.default_rng(0)
    letters = rng.choice(list("-ACGU"), (400, n_sites), p=[0.6, 0.1, 0.1, 0.1, 0.1])
    letters[::2, 1:3] = letters[::2, :1]
    model = BoltzmannMachine(rule="pseudo_likelihood", random_state=0).fit(
        list(map("".join, letters))
    )
    drawn = model.sample(2000, {1: {"A", "u"}, 3: "-"}, 0.8, n_sweeps=20, gaps=False)
    options = ["ACGU", "AU", "ACGU", "-", *["ACGU"] * (n_sites - 4)]
    states = pd.Series(list(map("".join, itertools.product(*options))))
    assert set(drawn) <= set(states)
    law = pd.Series(softmax(-model.free_energy(list(states)) / 0.8)).groupby(states.str[:3]).sum()
    counts = pd.Series(drawn).str[:3].value_counts().reindex(law.index, fill_value=0)
    assert chisquare(counts, law / law.sum() * 2000).pvalue > FALSE_ALARM


def test_a_pair_gains_from_strong_pairs_beside_it_in_the_chain(tmp_path):
    """Residue 12 is inserted, so the sites on its two sides are not neighbours."""
    letters = np.random.default_rng(0).choice(list("ACDE"), (600, 16))
    for number, (i, j) in enumerate([(1, 14), (2, 13), (5, 10), (6, 11)]):
        is_tied = np.random.default_rng(number + 1).random(600) < 0.5
        letters[is_tied, j] = letters[is_tied, i]
    rows = ["".join([*row[:11], "a", *row[11:]]) for row in letters]
    (tmp_path / "a.a2m").write_text("".join(f">s{i}\n{row}\n" for i, row in enumerate(rows)))
    model = BoltzmannMachine(rule="pseudo_likelihood", random_state=0)
    model.fit(read_alignment(tmp_path / "a.a2m"))
    plain, supported = (model.contacts(3, x).set_index(["i", "j"]).score for x in (False, True))
    assert plain[2, 16] == pytest.approx(model.coupling_scores()[1, 14])
    gain = (supported - plain) / plain.abs()
    assert min(gain[2, 16], gain[3, 15]) > 0.1 > 0.03 > max(gain[6, 11], gain[7, 13])
    assert gain.between(0, 1 + 1e-6).all() and not gain[plain[plain < 0].index].any()
