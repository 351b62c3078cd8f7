import random

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boltzkit.io.data_files import delimited, read, write

TABLE = pd.DataFrame({"kind": ["x, y", "z", "z"], "size": [1.5, np.nan, 3], "n": [1, 2, 3]})
SAMPLES = {
    **dict.fromkeys([".csv", ".txt", ".csv.gz", ".csv.zip", ".xlsx", ".parquet"], TABLE),
    **dict.fromkeys([".data", ".npy", ".npz", ".mat", ".idx"], np.eye(3)),
    **dict.fromkeys([".fasta", ".a2m", ".sto"], ("AC-D", "ACWD")),
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, suffix):
    rng = random.Random(0)
    write(SAMPLES[suffix], path := tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(damaged) + 1)
            end = start + rng.choice([0, 1, 2, len(whole)])
            damaged[start:end] = rng.choices(b"\0\n\r\t ,;.\"'>#/-019aZ\xff", k=rng.randint(0, 2))
        path.write_bytes(damaged)
        try:
            assert len(read(path)) > 0
        except ValueError as error:
            assert "\n" not in str(error)
            assert str(error).endswith("."), "a library's own message came through"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".hapt"])
def test_awkward_text_comes_back(tmp_path, suffix):
    rng = random.Random(0)

    def word():
        return (
            "".join(rng.choices([*",;|\t \"'=+@\\é", "#\n"], k=rng.randint(0, 4))) + "w"
        ).strip()

    for _ in range(60):
        columns = {f"{word()}{i}": [word() for _ in range(4)] for i in range(rng.randint(1, 3))}
        frame = pd.DataFrame(columns).assign(n=[0.5, 1, 2, 3])
        write(frame, path := tmp_path / f"a{suffix}")
        assert_frame_equal(read(path), frame)


def outcome(path, **options):
    try:
        data = read(path, **options)
    except ValueError as error:
        return str(error)
    frame = pd.DataFrame(data)
    return type(data), list(frame.columns), list(map(str, frame.dtypes)), frame.to_csv()


KINDS = [
    ["0", "1"],
    ["0", "1", ""],
    ["-1", "+1", "10", "300", "NA"],
    ["0.5", "1.", "-2e-03", ".05", "0.1234567890123456789", "?"],
    ["1.500", "2.250"],
    ["wren", "Wren", "owl", "", "n/a", '"a, b"', '"say ""hi"""', "é"],
    ["TRUE", "FALSE", "true", ""],
    ["01234", "12345", '"02000"'],
    ["01/02/2020", "2020-01-02 09:30"],
    ['"1,5"', '"2,25"', "3"],
    ['"1"', '"2"', '""'],
]
ODD = [
    *("007", "-0", "-07", "00.5", "1e400", "9" * 19, "9" * 25, "1.234.567", "1.000", "1e5", "2.0"),
    *(
        "-",
        "",
        " ",
        "e",
        "1 ",
        " 1",
        " 01",
        "NA ",
        "NAN",
        "-nan",
        "INF",
        "inf",
        "True",
        "1_0",
        "0x1",
    ),
    *(
        '"',
        '"a"b',
        'a"b',
        '"a" ',
        ' "a"',
        '"a\nb"',
        "'=a",
        "Total",
        "a",
        "\u00a0",
        "\ufeff1",
        "\f1",
    ),
    *("\f01", "1d5", "\u0661", "#"),
]
NAMES = ["abcd", "abcd", "0123", "aabc", ["", *"bcd"], ["a", "", *"cd"], ['"a"', *"bcd"], ""]
OPTIONS = [
    *[{}] * 6,
    *({"ignore": [0]}, {"header": True}, {"header": False}, {"text": [0]}, {"skip_rows": 1}),
    *({"missing": ["1"]}, {"decimal": ","}, {"decimal": "."}),
]


def random_table(rng):
    width, mark = rng.randint(1, 4), rng.choice(",,,;\t |")
    pools = rng.choices(KINDS[: rng.randint(1, len(KINDS))], k=width)
    rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.choice([1, 3, 12, 200]))]
    names = rng.choice(NAMES)
    rows[:0] = [list(names[:width])] * bool(names)
    while rng.random() < 0.35:
        rng.choice(rows)[rng.randrange(width)] = rng.choice(ODD)
    while rng.random() < 0.2:
        strays = [], ["1"], ["a"], rows[0], [""] * width, ["1"] * (width + 1), ["# note"]
        rows.insert(rng.choice([0, rng.randrange(len(rows) + 1)]), rng.choice(strays))
    text = "\n".join(map(mark.join, rows)) + rng.choice(["", "\n", "\n\n"])
    return text, rng.choice(OPTIONS) | {"delimiter": mark}


@pytest.mark.filterwarnings("ignore:Line .* holds units")
def test_numbers_from_the_parser_equal_those_from_text(tmp_path, monkeypatch):
    rng, columns, results = random.Random(0), delimited._columns, []
    monkeypatch.setattr(delimited, "_TOP_CHARACTERS", 0)
    monkeypatch.setattr(delimited, "TOP_ROWS", 20)  # The longest tables go past their top.

    def watched(*arguments):
        results.append(columns(*arguments))
        return results[-1]

    for _ in range(1200):
        text, options = random_table(rng)
        (path := tmp_path / "a.txt").write_text(text, encoding="utf-8")
        monkeypatch.setattr(delimited, "_columns", watched)
        quick = outcome(path, **options)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_columns", lambda *_: None)
            patch.setattr(delimited, "_single_digits", lambda *_: None)
            assert quick == outcome(path, **options), (text, options)
    assert sum(result is not None for result in results) > 300


def test_plain_cells_are_written_as_pandas_writes_them(tmp_path):
    frame = pd.DataFrame({"a": [2**62, -1, 0], "b": [0.1, np.nan, -np.inf], "c": [1e22, 3.0, 1e-7]})
    frame["d"] = pd.array([2**62 + 1, None, 1], "Int64")
    frame["e"], frame["f"] = ["banana", None, "100%s"], pd.Categorical(["x", "y", None])
    for part in (frame, *(frame[[name]] for name in frame), frame[["a"]].astype(np.uint8)):
        write(part, path := tmp_path / "a.csv")
        assert path.read_text() == part.to_csv(index=False, na_rep="NA", lineterminator="\n")
