"""From an alignment to contacts, mutants and other programs' files."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import planted_family

import boltzkit
from boltzkit import cli

POTTS = "--model bm --rule pseudo_likelihood --updates 60 --l2 0.01 --seed 0 -q"
RBM = "--hidden 2 --updates 5 --seed 0 -q"
pytestmark = pytest.mark.filterwarnings("ignore:Values not seen")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("family.a2m").write_text(planted_family())

    def command(line, status=0):
        assert cli.run(line.split()) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return command


def test_contacts_and_mutants(run):
    run(f"fit family.a2m -o model {POTTS}")
    run("contacts model -o pairs.csv")
    pairs = pd.read_csv("pairs.csv")
    assert (list(pairs), len(pairs), pairs.i[0], pairs.j[0]) == (["i", "j", "score"], 28, 25, 31)
    assert pairs.score.is_monotonic_decreasing
    run("contacts model -o plain.csv --no-support")
    assert pd.read_csv("plain.csv").score.sum() < pairs.score.sum()
    names = ["I32A", "K27A", "C25K:H31E", "I32A"]
    pd.DataFrame({"fitness": [1, 2, 3, 4], "mutant": names}).to_csv("scan.csv", index=False)
    Path("bare.txt").write_text("\n".join(names))
    for listed in ("scan.csv", "bare.txt"):
        run(f"mutants model {listed} -o scores.csv")
        scores = pd.read_csv("scores.csv")
        assert (list(scores), list(scores.mutant)) == (["mutant", "score"], names)
        np.testing.assert_allclose(scores.score, boltzkit.load("model").score_mutants(names))
    run("mutants model -o all.csv")
    every = pd.read_csv("all.csv", index_col="mutant").score
    assert (len(every), every["I32A"]) == (8 * 19, pytest.approx(scores.score[0], abs=1e-4))
    assert "no column 'mutant'" in run("mutants model pairs.csv -o scores.csv", 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.a2m", ">a\nACkDXF\n>wt/3-6\nA-.DEF\n>c\nAC.DEF\n"),
        ("a.sto", "a ACkDXF\nwt/3-6 A-.DEF\nc AC.DEF\n#=GC RF xx.xxx\n//\n"),
    ],
)
def test_a_model_on_the_sites_of_a_focus_takes_its_file(run, name, text):
    Path(name).write_text(text)
    run(f"fit {name} -o model --focus wt {RBM}")
    assert "residues 3 to 6: ADEF" in run("info model")
    run(f"score model {name} -o scores.csv")
    assert list(pd.read_csv("scores.csv").row) == ["a", "wt/3-6", "c"]
    run(f"impute model {name} -o filled_{name}")
    assert Path(f"filled_{name}").read_text().split()[-len(text.split()) :] == (
        text.replace("X", "E").split()
    )


def test_reports_are_weighted_as_the_fit_was(run):
    family = boltzkit.read_alignment("family.a2m")
    np.save("bits.npy", bits := np.repeat(np.eye(3), [1, 1, 8], 0))
    for data, options, count in (
        ("family.a2m", "", f"count as {boltzkit.sequence_weights(family).sum():.1f}"),
        ("bits.npy", "--reweight 0.9", f"{len(bits)} rows count as 3.0"),
    ):
        run(f"fit {data} -o model {options} {RBM}")
        run(f"report model {data} -o page.html")
        weighted = boltzkit.sequence_weights(family if not options else bits)
        value = boltzkit.load("model").score(boltzkit.read(data), sample_weight=weighted)
        assert all(x in Path("page.html").read_text() for x in (count, f"of {value:.2f} nats"))
    run(f"fit family.a2m -o model --no-reweight {RBM}")
    assert "Weights" not in run("info model")


def test_exported_models_come_back(run):
    run(f"fit family.a2m -o model {POTTS}")
    model = boltzkit.load("model")
    for name, options in (("a.model", ""), ("a.dat.gz", "--alignment family.a2m")):
        run(f"export model -o {name} --alignment family.a2m")
        run(f"import {name} -o back {options}")
        back = boltzkit.load("back")
        np.testing.assert_array_equal(back.couplings_, model.couplings_)
        assert back.score_mutants(["C25K:H31E"]) == model.score_mutants(["C25K:H31E"])
        assert "80% identical" in run("info back")
    content, weights = (
        Path("a.model").read_bytes(),
        boltzkit.sequence_weights(family := boltzkit.read_alignment("family.a2m")),
    )
    assert struct.unpack_from("<3i", content) == (8, 21, 300)
    shares = np.frombuffer(content, "<f4", 8 * 21, 40 + 21 + 4 * 300 + 5 * 8).reshape(8, 21)
    assert shares[1, 2] == pytest.approx(
        np.average([x[1] == "C" for x in family], None, weights), 1e-4
    )
    Path("cut.model").write_bytes(content[:-4])
    assert "cut short" in run("import cut.model -o back", 1)
    run(f"fit family.a2m -o rbm {RBM}")
    assert "--model bm" in run("export rbm -o a.model", 1)


def test_files_of_other_programs_give_their_energies(run):
    """Both hold the letters U, A, C and G in that order, and J(site 0: A, site 1: U) = 2."""
    fields, couplings = np.arange(8, dtype="<f4") / 8, np.zeros((4, 4), "<f4")
    couplings[1, 0] = 2
    top = struct.pack("<5i5f4s2f2s2i", 2, 4, 1, 1, 9, 0.2, 0, 0, 0, 1, b"UACG", 1, 0, b"AC", 7, 9)
    Path("a.model").write_bytes(
        top + bytes(32) + fields.tobytes() + bytes(64) + couplings.tobytes()
    )
    lines = [f"h {i // 4} {'UACG'[i % 4]} {x}\n" for i, x in enumerate(fields)]
    Path("a.dat").write_text(text := "J 0 1 A U 2\n" + "".join(lines))
    for name, second, options in (("a.model", 9, ""), ("a.dat", 2, "--wild-type AC")):
        run(f"import {name} -o model")
        run(f"mutants model -o scores.csv {options}")
        scores = pd.read_csv("scores.csv", index_col="mutant").score
        assert scores[[f"C{second}U", f"C{second}G"]].tolist() == pytest.approx([1.75, 0.125])
    assert boltzkit.load("model").score_samples(["--"]) == pytest.approx(0)
    Path("a.dat").write_text(
        "J 0 1 1 4 2\n" + "".join(f"h {i // 5} {i % 5} 0\n" for i in range(10))
    )
    assert boltzkit.BoltzmannMachine.from_file("a.dat").score_mutants(["C2U"], "AC") == 2
    for bad, message in (
        (text[:-12], "cut short"),
        ("J 0 1 A U 1\n" + text, "twice"),
        ("J 0 1 A\n" + text, "not a readable"),
        ("", "cut short"),
    ):
        Path("a.dat").write_text(bad)
        assert message in run("import a.dat -o model", 1)


def test_filtered_fits_and_restricted_designs(run):
    run(f"fit family.a2m -o model {RBM} --max-row-gaps 0.2 --max-site-gaps 0.5")
    run("sample model -n 50 -o new.fasta --no-gaps --allow C25=KL --given A24=W --seed 0")
    drawn = boltzkit.read("new.fasta")
    assert {row[:2] for row in drawn} == {"WK", "WL"}
    assert "-" not in "".join(drawn)
    run(f"fit family.a2m -o model {POTTS} --ignore-gaps")
    assert "Alphabet: protein, ACDE" in run("info model")
