"""`impute` and `score -o` give the user's cells back."""

import csv
import datetime
import decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import boltzkit
from boltzkit import cli
from boltzkit.io.data_files import values

HEADER = ["", "land", "phone", "language", "dose", "zip", "account id", "note", "size"]
OPTIONS = "--text land --ignore phone --ignore note"
GAPS = {(3, "dose"), (4, "language"), (5, "size"), (6, "land")}


def people():
    rows = [
        {
            "": str(1000 + i),
            "land": ["NA", "PL", "UK"][i % 3],
            "phone": f"+44 20 {i}",
            "language": ["Polish", "polish", "polish", "German"][i % 4],
            "dose": ["0.0", "1.50", "2", "1e1", "0.25"][i % 5],
            "zip": ["007", "012"][i % 2],
            "account id": "NA" if i == 2 else str(2**53 + 1 + 2 * i),
            "note": ["NA", "", "?", 'say "a; b"'][i % 4],
            "size": f"{i}.5",
        }
        for i in range(24)
    ]
    for (i, name), mark in zip(sorted(GAPS), ["NA", "?", "-", ""], strict=True):
        rows[i][name] = mark
    return rows


def save(rows, path, delimiter=","):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, HEADER, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def cells(path, delimiter=","):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def sheet(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(people(), "people.csv")

    def command(line, status=0):
        quick = " --hidden 3 --updates 20 --seed 0 -q -o model" if line.startswith("fit") else ""
        assert cli.run((line + quick).split()) == status, capsys.readouterr().err
        return capsys.readouterr().err

    command(f"fit people.csv {OPTIONS}")
    return command


@pytest.mark.parametrize(
    ("delimiter", "mark", "output", "written"),
    [(",", ".", "a.csv", ","), (";", ",", "a.csv", ";"), (";", ",", "a.tsv", "\t")],
)
def test_text_comes_back_as_it_went_in(run, delimiter, mark, output, written):
    rows = [{name: x.replace(".", mark) for name, x in row.items()} for row in people()]
    save(rows, "in.csv", delimiter)
    run(f"impute model in.csv -o {output} {OPTIONS}")
    back = cells(output, written)
    assert list(back[0]) == HEADER
    for i, name in GAPS:
        assert back[i][name] != rows[i][name]
        rows[i][name] = back[i][name]
    assert back == [row | {"phone": "'" + row["phone"]} for row in rows]
    assert mark in back[5]["size"]
    run(f"impute model {output} -o again-{output} {OPTIONS}")
    assert Path(f"again-{output}").read_text() == Path(output).read_text()


def test_padding_and_units_are_kept(run):
    lines = ["a, b", "mm, g", *(f"{i}.25, {i % 7}" for i in range(12))]
    Path("in.csv").write_text("\n".join([*lines, "1.0, ?"]))
    run("fit in.csv")
    run("impute model in.csv -o out.csv")
    *kept, last = Path("out.csv").read_text().splitlines()
    assert kept == lines
    assert last in [f"1.0, {i}" for i in range(7)]


@pytest.mark.parametrize("output", ["a.xlsx", "a.parquet"])
def test_text_keeps_its_values_in_formats_with_types(run, output):
    run(f"impute model people.csv -o {output} {OPTIONS}")
    if output == "a.xlsx":
        names, *rows = sheet(output)
    else:
        table = pq.read_table(output)
        names, rows = table.column_names, [list(row.values()) for row in table.to_pylist()]
    assert [name or "" for name in names] == HEADER
    assert rows[0] == [1000, "NA", "+44 20 0", "Polish", 0, "007", str(2**53 + 1), "NA", 0.5]
    assert rows[1][7] is None
    assert rows[2][6] == "NA"
    assert isinstance(rows[5][8], float)


def test_a_workbook_keeps_its_values_and_their_types(run):
    day = datetime.datetime(2020, 3, 1)
    rows = [[None, "day", "code", "ok", "size", "word"]]
    rows += [[i, day, "007", i % 2 == 0, 0.1 + i, ["Owl", "owl", "NA"][i % 3]] for i in range(12)]
    rows[3][4] = None
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("in.xlsx")
    run("fit in.xlsx --ignore word")
    for output in ("a.xlsx", "a.csv", "a.parquet"):
        run(f"impute model in.xlsx -o {output} --ignore word")
    rows[3][4] = float(cells("a.csv")[2]["size"])
    assert sheet("a.xlsx") == rows
    assert [list(row.values()) for row in pq.read_table("a.parquet").to_pylist()] == rows[1:]
    assert list(cells("a.csv")[0].values()) == ["0", "2020-03-01", "007", "True", "0.1", "Owl"]


def test_parquet_keeps_its_values_and_their_types(run):
    columns = {
        "key id": pa.array([2**60 + i if i else None for i in range(16)]),
        "price": pa.array([decimal.Decimal("1.50")] * 16, pa.decimal128(9, 2)),
        "word": pa.array([" NA", None] * 8),
        "count": pa.array([None, *range(15)], pa.int16()),
        "size": pa.array([0.1, None, *np.linspace(0, 1, 14)], pa.float32()),
        "kind": pa.array(["a", "b", None, "a"] * 4).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    run("fit in.parquet --ignore price --ignore word")
    for output in ("a.parquet", "a.csv"):
        run(f"impute model in.parquet -o {output} --ignore price --ignore word")
    before, after = pq.read_table("in.parquet"), pq.read_table("a.parquet")
    assert after.schema == before.schema
    assert [column.null_count for column in after] == [1, 0, 8, 0, 0, 0]
    for old, new in zip(before.to_pylist(), after.to_pylist(), strict=True):
        assert all(new[name] == value for name, value in old.items() if value is not None)
    first, second, *_ = cells("a.csv")
    assert [first[name] for name in ("key id", "price", "word", "size")] == [
        "",
        "1.50",
        " NA",
        "0.1",
    ]
    assert (second["key id"], second["word"]) == (str(2**60 + 1), "")


def test_the_index_of_a_parquet_file_is_kept(run):
    frame = pd.DataFrame({"x": [np.nan, *range(11)]}, index=[f"r{i}" for i in range(12)])
    frame.to_parquet("in.parquet")
    run("fit in.parquet")
    run("impute model in.parquet -o a.parquet")
    run("impute model in.parquet -o a.csv")
    assert list(pd.read_parquet("a.parquet").index) == list(frame.index)
    assert [row[""] for row in cells("a.csv")] == list(frame.index)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_array_keeps_its_ignored_columns(run, monkeypatch, is_sparse):
    X = (np.random.default_rng(0).random((30, 5)) < 0.3).astype(float)
    X[[0, 7, 7, 29], [1, 0, 4, 3]] = np.nan
    monkeypatch.setattr(values, "MOST_DENSE_CELLS", 0)
    monkeypatch.setattr("boltzkit.tables.containers._CELLS_AT_ONCE", 8)
    boltzkit.write(scipy.sparse.csr_array(X) if is_sparse else X, "in.npz")
    run("fit in.npz --ignore 1")
    run("impute model in.npz -o a.npz --ignore 1")
    back = boltzkit.read("a.npz")
    assert scipy.sparse.issparse(back) == is_sparse
    X[:, [0, 2, 3, 4]] = boltzkit.load("model").impute(X[:, [0, 2, 3, 4]])
    np.testing.assert_array_equal(back.toarray() if is_sparse else back, X)


def test_sequences_keep_their_names(run):
    Path("in.fasta").write_text(text := ">one a\nAC-\n>two\nACD\n>three\nWCD\n")
    run("fit in.fasta")
    run("impute model in.fasta -o a.fasta")
    run("score model in.fasta -o scores.csv")
    assert Path("a.fasta").read_text() == text
    assert [row["row"] for row in cells("scores.csv")] == ["one a", "two", "three"]


def test_draws_differ_unless_they_are_seeded(run):
    def sizes(options, *outputs):
        run(f"impute model people.csv -o a.csv.gz {OPTIONS} {options}")
        return [boltzkit.read(output)["size"][5] for output in outputs or ["a.csv.gz"]]

    assert len({sizes("--draw")[0] for _ in range(4)}) > 1
    assert sizes("--draw --seed 1") == sizes("--draw --seed 1")
    outputs = [f"a-{i:02}.csv.gz" for i in range(1, 11)]
    seeded = sizes("--draws 10 --seed 1", *outputs)
    assert len(set(seeded)) > 3
    assert seeded == sizes("--draws 10 --seed 1", *outputs) != sizes("--draws 10", *outputs)


def test_no_numbered_table_replaces_the_input(run):
    save(people(), "a-2.csv")
    assert "is the input" in run("impute model a-2.csv -o a.csv --draws 2", status=1)
    assert not Path("a-1.csv").exists()


@pytest.mark.parametrize(
    ("dropped", "name", "first"),
    [
        ([], "row", "1000"),
        ([""], "account id", str(2**53 + 1)),
        (["", "account id"], "phone", "'+44 20 0"),
        (["", "phone", "account id"], "row", "1"),
    ],
)
def test_each_row_is_scored_beside_its_name(run, dropped, name, first):
    pd.DataFrame(people()).drop(columns=dropped).to_csv("in.csv", index=False)
    run("score model in.csv -o scores.csv --text land")
    rows = cells("scores.csv")
    assert (list(rows[0]), rows[0][name]) == ([name, "score"], first)
    wanted = boltzkit.load("model").score_samples(boltzkit.read("in.csv", text="land"))
    assert [float(row["score"]) for row in rows] == wanted.tolist()


def test_other_models_score_rows_or_say_why_not(run):
    run(f"fit people.csv --model autoencoder --fine-tune-updates 5 {OPTIONS}")
    run(f"score model people.csv -o scores.csv {OPTIONS}")
    assert (boltzkit.read("scores.csv")["score"] < 0).all()
    run(f"fit people.csv --target zip --fine-tune-updates 5 {OPTIONS}")
    assert "predict" in run(f"score model people.csv -o scores.csv {OPTIONS}", status=1)
