"""The commands, as a user runs them."""

import gzip
import json
import os
import struct
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from examples import KILLED_COMMAND, digits, people, with_gaps

import boltzkit
from boltzkit import cli

QUICK = "--updates 30 --seed 0 -q"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with_gaps(people(80), 0.05).to_csv("people.csv", index=False)
    np.save("bits.npy", digits()[0][:100])

    def command(line, status=0):
        assert cli.run(line.split()) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return command


def test_help_loads_nothing_heavy():
    code = "import sys, boltzkit.cli as c; c.run(['fit', '--help']);"
    code += "assert not {'torch', 'numpy', 'pandas'} & set(sys.modules)"
    assert "--resume" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_given_takes_ranges_and_sets(run):
    run(f"fit people.csv -o model {QUICK}")
    table = boltzkit.read("people.csv")
    cities, low = sorted(table.city.dropna().unique())[:2], int(table.age.median())
    towns = " ".join(f"--given city={x}" for x in cities)
    run(f"sample model -o new.csv --seed 0 --given age={low}..{low + 2} --given gain=..0 {towns}")
    new = boltzkit.read("new.csv")
    assert (set(new.city), set(new.age)) == (set(cities), {low, low + 1, low + 2})
    assert (new.gain <= 0).all()
    for mistake in ("age=9..3", "age=a..", "age=1..30 --given age=50"):
        assert "one range" in run(f"sample model -o new.csv --given {mistake}", status=1)


def test_demo(run):
    trained, independent = (
        float(line.split(": ")[1].split()[0]) for line in run("demo").splitlines()[:2]
    )
    assert trained > independent + 5
    assert Path("boltzkit-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--model dbn --hidden 6,4 --rule cd,mse",
        "--model dbm --hidden 6,4",
        "--model bm --hidden 2 --ignore age --ignore gain --ignore balance",
    ],
)
def test_a_table_goes_through_every_command(run, options):
    run(f"fit people.csv -o model {options} {QUICK}")
    model, table = boltzkit.load("model"), boltzkit.read("people.csv")
    figures = json.loads(run("score model people.csv --json"))
    assert figures["log_likelihood"] == model.score(table)
    assert {"stderr", "kind", "reliable"} < figures.keys()
    run("sample model -n 7 -o new.csv --seed 1 --given city=Lima")
    assert len(boltzkit.read("new.csv")) == 7
    assert set(boltzkit.read("new.csv").city) == {"Lima"}
    run("impute model people.csv -o filled.xlsx")
    assert boltzkit.read("filled.xlsx").city.notna().all()
    run("transform model people.csv -o features.npy")
    np.testing.assert_allclose(np.load("features.npy"), model.transform(table))
    assert "city: categorical" in run("info model")
    assert not Path("model.checkpoint").exists()


def test_a_table_gets_ordered_numbers_unless_an_rbm_is_asked_for(run):
    run(f"fit people.csv -o model {QUICK}")
    assert "age: ordered" in run("info model")
    run(f"fit people.csv -o model --hidden 4 {QUICK}")
    assert "age: gaussian" in run("info model")


@pytest.mark.parametrize(("target", "key"), [("city", "accuracy"), ("balance", "r_squared")])
def test_targets(run, target, key):
    people(80).to_csv("full.csv", index=False)
    run(f"fit people.csv -o model --target {target} --hidden 8 --fine-tune-updates 200 {QUICK}")
    assert json.loads(run("score model full.csv --json"))[key] > 0.2
    assert json.loads(run("score model people.csv --json"))[key] > 0.2
    run("predict model full.csv -o out.csv")
    assert boltzkit.read("out.csv")[target].shape == (80,)
    run("report model full.csv -o report.html")


def test_images_with_labels(run):
    X, y = digits()
    Path("images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, len(X), 8, 8) + (X * 200).astype("u1").tobytes())
    )
    Path("labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, len(y)) + y.astype("u1").tobytes()
    )
    run(f"fit images-idx3-ubyte.gz -o model --hidden 8 {QUICK}")
    assert "bound" in run("score model images-idx3-ubyte.gz")
    run("sample model -o samples.png")
    run(
        "fit images-idx3-ubyte.gz --labels labels-idx1-ubyte -o model --hidden 32 "
        f"--fine-tune-updates 500 {QUICK}"
    )
    assert (
        json.loads(run("score model images-idx3-ubyte.gz --labels labels-idx1-ubyte --json"))[
            "accuracy"
        ]
        > 0.6
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_keeps_text_as_text(run):
    names = {"age": "<script>alert(1)</script>", "gain": r"$\frac$"}
    people(80).rename(columns=names).replace({"Oslo": "=1+1", "Lima": "<b>"}).to_csv(
        "odd.csv", index=False
    )
    run(f"fit odd.csv -o model {QUICK}")
    run("report model odd.csv -o report.html")
    page = Page("report.html")
    assert not {"script", "b"} & set(page.tags)
    assert all(text in page.text for text in (*names.values(), "=1+1", "log-likelihood"))
    assert len(page.sources) >= 4
    assert all(source.startswith("data:image/png") for source in page.sources)
    run("sample model -o new.csv")
    assert not any(cell.startswith("=") for cell in pd.read_csv("new.csv").city)


def test_reports_on_images_and_alignments(run):
    letters = np.random.default_rng(0).choice(list("ACD-"), (60, 24))
    boltzkit.write(np.array(["".join(row) for row in letters]), "family.fasta")
    for data, options, titles in (
        ("family.fasta", "--model bm --reweight 0.8", ("Logo", "contacts")),
        ("bits.npy", "--hidden 9", ("Filters", "Moments")),
    ):
        run(f"fit {data} -o model {options} {QUICK}")
        run(f"report model {data} -o report.html")
        assert all(title in Page("report.html").text for title in titles)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.csv -o model", "absent.csv"),
        ("fit bits.npy -o bits.npy", "input"),
        ("fit bits.npy -o no/model", "folder"),
        ("fit bits.npy -o model --hidden many", "--hidden"),
        ("fit bits.npy -o model --hidden 4,4", "one hidden layer"),
        ("fit bits.npy -o model --learning-rate 1000 -q", "learning_rate"),
        ("fit bits.npy -o model --resume", "resume"),
        ("fit people.csv -o model --target town", "town"),
        ("score bits.npy bits.npy", "not a boltzkit model"),
        ("score small people.csv", "64"),
        ("sample small -o out.doc", ".doc"),
        ("sample small -o out.csv --given 3", "COLUMN=VALUE"),
        ("predict small bits.npy -o out.csv", "--target"),
        ("impute small bits.npy -o bits.npy", "input"),
    ],
)
def test_a_mistake_is_one_line(run, line, cause):
    run(f"fit bits.npy -o small --hidden 3 {QUICK}")
    message = run(line, status=1)
    assert message.count("\n") == 1
    assert cause in message


def test_names_are_printed_on_an_ascii_terminal(run):
    boltzkit.RBM(2, n_updates=1).fit(pd.DataFrame({"Größe": [0, 1, 1]})).save("model")
    command = [sys.executable, "-m", "boltzkit", "info", "model"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"Gr\xf6\xdfe: " in printed


def test_commands_keep_a_large_matrix_sparse(run, monkeypatch):
    scipy.sparse.save_npz("bits.npz", scipy.sparse.csr_array(np.load("bits.npy").astype(float)))
    monkeypatch.setattr("boltzkit.io.data_files.values.MOST_DENSE_CELLS", 0)
    assert scipy.sparse.issparse(boltzkit.read("bits.npz"))
    for options, command in (("", "score"), ("--target 20 --fine-tune-updates 5", "predict")):
        run(f"fit bits.npz -o model --hidden 4 {options} {QUICK}")
        run(f"{command} model bits.npz -o sparse.csv")
        run(f"{command} model bits.npy -o dense.csv")
        pd.testing.assert_frame_equal(pd.read_csv("sparse.csv"), pd.read_csv("dense.csv"))
        run("transform model bits.npz -o features.npy")
        run("report model bits.npz -o report.html")


def test_a_usage_error_is_one_line(run):
    assert run("fit bits.npy", status=2).count("\n") == 1


def test_a_killed_run_resumes(run):
    line = "fit bits.npy --hidden 16 --updates 200 --l1 0 --l2 0.001 --seed 0 -q -o"
    assert subprocess.call([sys.executable, KILLED_COMMAND, *line.split(), "killed"]) != 0
    assert Path("killed.checkpoint").exists()
    assert "--resume" in run(f"{line} killed", status=1)
    run(f"{line} killed --resume")
    run(f"{line} whole")
    np.testing.assert_array_equal(boltzkit.load("killed").weights_, boltzkit.load("whole").weights_)
