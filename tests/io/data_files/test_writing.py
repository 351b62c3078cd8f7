import csv
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from boltzkit.io.data_files import check_format, formats, read, write

TABLES = [".csv", ".tsv", ".txt", ".hapt", ".CSV.gz", ".csv.bz2", ".tsv.xz", ".csv.zip"]
TABLES += [".xlsx", ".parquet"]
FORMULAS = pd.DataFrame({"=1+1": ["=1+1", "@x", "'=y", "+a", "-", "<script>"], "n": range(-3, 3)})


@pytest.mark.parametrize("suffix", TABLES)
def test_frames_come_back(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "name": ['a "b", c', np.nan, "é;\nx"],
            "count": pd.array([1, None, -3], "Int64"),
            "size": [0.125, np.nan, 1e-9],
        }
    )
    for table in (frame, frame[["name"]], frame.set_axis(list("012"), axis=1), FORMULAS):
        write(table, path := tmp_path / f"a{suffix}")
        assert_frame_equal(read(path), table)


@pytest.mark.parametrize("suffix", [*TABLES, ".npy", ".npz", ".mat", ".idx", ".idx.gz"])
def test_arrays_come_back(tmp_path, suffix):
    for i, array in enumerate([np.eye(3, dtype=bool), [[0.1, np.nan], [-2, np.nan]], [[3], [9]]]):
        write(array, path := tmp_path / f"{i}{suffix}")
        back = read(path)
        assert isinstance(back, np.ndarray)
        assert_array_equal(back, array)


KEYS = [2**53 + 1, None, -(2**63) + 1, 2**60 + 1, 10**15 + 1]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("names", [["key", "x"], ["0", "1"]])
def test_every_digit_comes_back(tmp_path, suffix, names):
    frame = pd.DataFrame({"key": pd.array(KEYS, "Int64"), "x": 0.1 + 0.2}).set_axis(names, axis=1)
    for table in (frame, frame.dropna(ignore_index=True).astype({names[0]: np.int64})):
        write(table, path := tmp_path / f"a{suffix}")
        assert_frame_equal(read(path), table, check_exact=True)


def test_large_integers_from_other_programs(tmp_path, load):
    unsigned = [2**64 - 1, None, 0, 1, 2]
    pq.write_table(pa.table({"a": KEYS, "b": pa.array(unsigned, pa.uint64())}), tmp_path / "a.pq")
    assert read(tmp_path / "a.pq").to_dict("list") == {"a": KEYS, "b": unsigned}
    # What 64 bits cannot hold stays text.
    assert load(f"a,b\n{-(10**20) - 1},1\n,2\n")["a"][0] == str(-(10**20) - 1)


def test_sequences_become_a_column_a_site_and_back(tmp_path):
    write(sequences := ["AC-D", "ACWD"], tmp_path / "a.csv")
    write(read(tmp_path / "a.csv"), tmp_path / "a.a2m.gz")
    assert read(tmp_path / "a.a2m.gz").tolist() == sequences


def test_spreadsheets_get_no_formula(tmp_path):
    write(FORMULAS, tmp_path / "a.xlsx")
    assert {c.data_type for c in openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]} == {"s"}
    write(FORMULAS, tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows[:5] == [
        ["'=1+1", "n"],
        ["'=1+1", "-3"],
        ["'@x", "-2"],
        ["''=y", "-1"],
        ["'+a", "0"],
    ]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (FORMULAS, "a.npy", "numbers only"),
        (["AC"], "a.mat", "numbers only"),
        (pd.DataFrame({"a": [2**53 + 1], "b": [0.5]}), "a.npy", "round the large integers"),
        (np.array([[2**53 + 1, 2]]), "a.idx", "round the large integers"),
        (np.eye(2), "a.fasta", "letters only"),
        (["AC", "A"], "a.fasta", "differ in length"),
        (-np.eye(2), "a-ubyte", "from 0 to 1"),
        (np.zeros((1, 20_000)), "a.xlsx", "too large"),
        (pd.DataFrame({"a": ["\x01"]}), "a.xlsx", "cannot hold"),
        (pd.DataFrame({"a": [1, "x"]}), "a.parquet", "one type"),
    ],
)
def test_unsuited_data_leaves_the_previous_file(tmp_path, data, name, message):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        write(data, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_check_format(monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    check_format("a.csv.gz")
    causes = {"a.doc": "no known", "a.npy.gz": "compressed", "a.xlsx": r"boltzkit\[excel\]"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            check_format(name)


def test_an_archive_is_read_by_the_name_of_its_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("x.fasta", ">x\nAC\n")
        archive.writestr("__MACOSX/._x.fasta", "")
    assert read(path).tolist() == ["AC"]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("y.fasta", "")
    with pytest.raises(ValueError, match="holds 2 files"):
        read(path)


def test_importing_loads_nothing_heavy():
    script = "import sys, boltzkit.io.data_files; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
